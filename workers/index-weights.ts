import { CHUNK_BYTES } from "../protocol/checksums.ts";
import type { Header } from "../protocol/formats/weight-files.ts";
import { MAX_INDEXED_HEADER_BYTES } from "../protocol/limits.ts";
import { indexWeights, SNIFFED_BYTES, sniffWeights } from "../server/core/blobs/weights.ts";
import type { Context } from "../server/core/context.ts";
import type { Placed } from "../server/core/copies/copies.ts";
import { readCopy } from "../server/core/copies/objects.ts";

/** Keeps the start of a blob as it is read, for as long as that may be the header of some weights. */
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
    const format = sniffWeights(Buffer.concat(this.#pieces, SNIFFED_BYTES));
    this.#readHeader = format?.readHeader;
    this.#wanted = format ? (format.headerBytes ?? CHUNK_BYTES) : 0;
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
    await indexWeights(ctx.db, [{ blobId, size, header }]);
  }
}
