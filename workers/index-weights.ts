import { CHUNK_BYTES } from "../protocol/checksums.ts";
import { readGgufHeader } from "../protocol/formats/gguf.ts";
import { readSafetensorsHeader } from "../protocol/formats/safetensors.ts";
import type { Header } from "../protocol/formats/weight-files.ts";
import { MAX_INDEXED_HEADER_BYTES } from "../protocol/limits.ts";
import { weightIndexes } from "../schema/models.ts";
import type { Context } from "../server/core/context.ts";
import type { Placed } from "../server/core/copies/copies.ts";
import { readCopy } from "../server/core/copies/objects.ts";

const SNIFFED_BYTES = 9;

/** Keeps the start of a blob as it is read, for as long as that may be the header of some weights. A blob has no name to go by. */
export class WeightsHeader {
  readonly #pieces: Buffer[] = [];
  #bytes = 0;
  #wanted = CHUNK_BYTES;
  #readHeader: ((start: Buffer) => Header) | undefined;

  take(piece: Uint8Array): void {
    if (this.#bytes >= this.#wanted) return;
    const wasSniffed = this.#bytes >= SNIFFED_BYTES;
    this.#pieces.push(Buffer.from(piece));
    this.#bytes += piece.length;
    if (wasSniffed || this.#bytes < SNIFFED_BYTES) return;
    const first = Buffer.concat(this.#pieces, SNIFFED_BYTES);
    const length = Number(first.readBigUInt64LE()) + 8;
    if (first.toString("latin1", 0, 4) === "GGUF") this.#readHeader = readGgufHeader;
    else if (first.toString("latin1", 8) === "{" && length <= MAX_INDEXED_HEADER_BYTES)
      [this.#readHeader, this.#wanted] = [readSafetensorsHeader, length];
    else this.#wanted = 0;
  }

  /** Saves what the header says, if it is one and it fits the blob. */
  async index(ctx: Context, placed: Placed): Promise<void> {
    const { id: blobId, size } = placed.blob;
    let header = this.#readHeader?.(Buffer.concat(this.#pieces));
    if (header && "needsBytes" in header && size > this.#bytes) {
      const rest = { offset: this.#bytes, length: Math.min(size, MAX_INDEXED_HEADER_BYTES) - this.#bytes };
      for await (const piece of readCopy(ctx, placed, rest)) this.#pieces.push(Buffer.from(piece));
      header = this.#readHeader?.(Buffer.concat(this.#pieces));
    }
    if (!header || !("weights" in header) || !header.weights || header.fileBytes > size) return;
    const index = { summary: header.weights, tensors: header.tensors ? JSON.stringify(header.tensors) : null };
    await ctx.db
      .insert(weightIndexes)
      .values({ blobId, ...index })
      .onConflictDoUpdate({ target: weightIndexes.blobId, set: index });
  }
}
