// Moves the parts of a new copy from its sources into its store, checking each block on the way.

import { BLOCK_BYTES, BlockCheck, type ByteRange, blocksFrom, partOf } from "../protocol/checksums.ts";
import { type Segment, segmentsIn } from "../protocol/compact/base-map.ts";
import { WarmstartError } from "../protocol/errors.ts";
import type { Context } from "../server/core/context.ts";
import type { Placed } from "../server/core/copies/copies.ts";
import { storedRange } from "../server/core/copies/decoding.ts";
import { sourcesFor } from "../server/core/copies/making.ts";
import { readCopy, type Watch } from "../server/core/copies/objects.ts";
import { copyPartWithinStore } from "../server/core/copies/parts.ts";
import { type Pulse, pulseOf } from "../server/core/copies/pulse.ts";
import { requestRecheck } from "../server/core/copies/repair.ts";
import { plannedRead } from "../server/core/memory/tally.ts";
import { storeNamed } from "../server/core/stores.ts";
import type { ByteStream, Store, UploadRef } from "../server/stores/store.ts";

/** Lasts for one step. */
export class PartSender {
  readonly pulse: Pulse;
  readonly #store: Store;
  /** By part: how many of the blob's bytes have come for it, over all tries. */
  readonly #crossed = new Map<number, number>();

  private constructor(
    private readonly ctx: Context,
    readonly target: Placed,
    private readonly sources: Placed[],
    private readonly onBytes?: (count: number) => void,
  ) {
    this.pulse = pulseOf(ctx, target);
    this.#store = storeNamed(ctx, target.volume.store);
  }

  /** `onBytes` hears of the bytes that arrive from a source. */
  static async to(ctx: Context, target: Placed, onBytes?: (count: number) => void): Promise<PartSender> {
    return new PartSender(ctx, target, await sourcesFor(ctx, target), onBytes);
  }

  sendToUpload(upload: UploadRef, part: number): Promise<void> {
    return this.#send(part, (body, length) => this.#store.putPart(upload, part, body, length));
  }

  async sendToPiece(key: string, part: number): Promise<void> {
    await this.#send(part, (body, length) => this.#store.putObject(key, body, length));
    this.ctx.memory.tally.use(this.target.volume.id, { writes: 1 });
  }

  /** Makes a part from its piece, through this process where the store cannot copy. False if the piece is of no use. */
  async joinPiece(upload: UploadRef, part: number, key: string): Promise<boolean> {
    if (await copyPartWithinStore(this.ctx, this.target, upload, part, { key, offset: 0 })) return true;
    const { length } = partOf(this.target.blob.size, part);
    const sent = this.#store.putPart(upload, part, this.#store.read(key, { offset: 0, length }, "borrowed"), length);
    return sent.then(() => true).catch(() => false);
  }

  /** Streams one part from the first source that works. One that fails moves to the end, for later parts. */
  async #send(part: number, put: (body: ByteStream, length: number) => Promise<unknown>): Promise<void> {
    const { ctx, sources } = this;
    const { blob } = this.target;
    const bytes = partOf(blob.size, part);
    let failure: unknown = new WarmstartError(
      "no_good_copy",
      `No good copy of the blob ${blob.digest} is within reach.`,
    );
    for (const source of [...sources]) {
      try {
        const { length } = storedRange(source, bytes);
        // Few of a delta's bytes cross, or none, so it moves at the pace of its decoding.
        const body = source.copy.baseMap
          ? this.#watch(checkedRead(ctx, source, bytes), part, 1)
          : checkedRead(ctx, source, bytes, (stored) => this.#watch(stored, part, bytes.length / length));
        await put(body, bytes.length);
        await this.pulse();
        return ctx.memory.tally.use(source.volume.id, plannedRead(length));
      } catch (error) {
        failure = error;
        sources.push(...sources.splice(sources.indexOf(source), 1));
      }
    }
    throw failure;
  }

  /** Each stored byte stands for `ratio` of the blob's. */
  async *#watch(stored: ByteStream, part: number, ratio: number): ByteStream {
    const { length } = partOf(this.target.blob.size, part);
    for await (const bytes of stored) {
      this.onBytes?.(bytes.length);
      const before = this.#crossed.get(part) ?? 0;
      this.#crossed.set(part, before + bytes.length * ratio);
      // A part that crosses again and again, as to a store that keeps failing, is nothing for readers to wait for.
      if (before < length) await this.pulse(bytes.length * ratio);
      yield bytes;
    }
  }
}

/** A source's bytes. Those that end a wrong block are held back, so a bad part is never stored. */
export async function* checkedRead(ctx: Context, source: Placed, bytes: ByteRange, watch?: Watch): ByteStream {
  const { blob, volume } = source;
  const check = new BlockCheck(blocksFrom(blob.size, blob.blockSums, bytes.offset), ctx.crc32);
  const ifWrong = `The copy of the blob ${blob.digest} on "${volume.name}" gave wrong bytes.`;
  try {
    for await (const piece of readCopy(ctx, source, bytes, "borrowed", watch)) {
      if (!check.update(piece)) throw new WarmstartError("no_good_copy", ifWrong);
      yield piece;
    }
  } catch (error) {
    await suspect(ctx, source, Math.min(check.passed, blob.size - 1));
    throw error;
  }
}

/** Has a copy checked at a block that it failed to give. For a delta the fault may be in a base, so those are too. */
async function suspect(ctx: Context, source: Placed, byte: number): Promise<void> {
  await requestRecheck(ctx, source, byte);
  await suspectBases(ctx, source.copy.baseMap?.map ?? [], source.bases ?? [], { offset: byte, length: BLOCK_BYTES });
}

/** Has the chunks checked that the reference of a range comes from. */
export async function suspectBases(ctx: Context, map: Segment[], bases: Placed[], range: ByteRange): Promise<void> {
  for (const { base, baseOffset, length } of segmentsIn(map, range))
    for (const copy of bases.slice(base, base + 1))
      for (const byte of [baseOffset, baseOffset + length - 1]) await requestRecheck(ctx, copy, byte);
}
