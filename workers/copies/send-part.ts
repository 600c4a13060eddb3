import { BLOCK_BYTES, type ByteRange, CRC_BYTES, partOf } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { findRegion, regionOfStore } from "../../server/core/configuration/configuration.ts";
import type { Context } from "../../server/core/context.ts";
import { type Placed, readyCopies } from "../../server/core/copies/copies.ts";
import { readCopy } from "../../server/core/copies/objects.ts";
import { requestRecheck } from "../../server/core/copies/repair.ts";
import { orderSources } from "../../server/core/copies/routing.ts";
import { plannedRead } from "../../server/core/memory/tally.ts";
import { downStores, storeNamed } from "../../server/core/stores.ts";
import type { ByteStream, UploadRef } from "../../server/stores/store.ts";
import { BlockSums } from "./block-sums.ts";

/** Makes the function that streams one part of a fill from the nearest good copy, or else from the next. */
export async function partSender(
  ctx: Context,
  target: Placed,
  upload: UploadRef,
): Promise<(part: number) => Promise<void>> {
  const destination = storeNamed(ctx, target.volume.store);
  let sources = await sourcesFor(ctx, target);
  return async (part) => {
    const bytes = partOf(target.blob.size, part);
    let failure: unknown = new WarmstartError(
      "no_good_copy",
      `No good copy of the blob ${target.blob.digest} is within reach.`,
    );
    for (const source of sources) {
      try {
        await destination.putPart(upload, part, checked(ctx, source, bytes), bytes.length);
        return ctx.memory.tally.use(source.volume.id, plannedRead(bytes.length));
      } catch (error) {
        failure = error;
        sources = [...sources.filter((other) => other !== source), source];
      }
    }
    throw failure;
  };
}

async function sourcesFor(ctx: Context, { copy, volume }: Placed): Promise<Placed[]> {
  const { configuration, db } = ctx;
  const ready = await readyCopies(db, copy.blobId);
  // A home copy is worth restoring from anywhere.
  if (copy.role === "home") return ready;
  const region = findRegion(configuration.regions, regionOfStore(configuration, volume.store) ?? "");
  const candidates = ready.map((placed) => ({
    ...placed,
    store: placed.volume.store,
    isAtHome: placed.copy.role === "home",
  }));
  return orderSources(configuration, region, await downStores(db), candidates);
}

/** A source's bytes. The last piece is held back unless all blocks were right, so a bad part is never stored. */
async function* checked(ctx: Context, source: Placed, bytes: ByteRange): ByteStream {
  const { blob, volume } = source;
  const blocks = new BlockSums(bytes.length, ctx.crc32);
  const expected = blob.blockSums.subarray((bytes.offset / BLOCK_BYTES) * CRC_BYTES);
  let wrongAt = 0;
  try {
    for await (const piece of readCopy(ctx, source, bytes, "borrowed")) {
      blocks.update(piece);
      wrongAt = blocks.isComplete ? blocks.sums.findIndex((byte, at) => byte !== expected[at]) : -1;
      if (wrongAt >= 0)
        throw new WarmstartError(
          "no_good_copy",
          `The copy of the blob ${blob.digest} on "${volume.name}" gave wrong bytes.`,
        );
      yield piece;
    }
  } catch (error) {
    await requestRecheck(ctx, source, bytes.offset / BLOCK_BYTES + Math.max(0, Math.floor(wrongAt / CRC_BYTES)));
    throw error;
  }
}
