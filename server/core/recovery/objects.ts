// Compares the stores with the rows, both ways, once the records have been replayed.

import { and, eq, gt, sql } from "drizzle-orm";
import { inPages, inParallel } from "../../../protocol/batches.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { isUuid } from "../../../protocol/places.ts";
import type { Finding, Recovery } from "../../../protocol/wire/upkeep.ts";
import { copies, IS_PLAIN } from "../../../schema/blobs.ts";
import { strays } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { findCopiesInAnyForm, OBJECT_FOLDER, objectKey } from "../copies/copies.ts";
import { discardFoundPieces, PIECE_FOLDER } from "../copies/pieces.ts";
import { quarantine } from "../copies/repair.ts";
import { isAnyOf, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";

/** The keys of each store's copies and pieces. A store that cannot be listed from here has no entry. */
export type StoreListings = ReadonlyMap<string, ReadonlySet<string>>;

/** Lists every store. A regional one may be out of reach from here, and the records are then taken at their word. */
export async function listStores(ctx: Context, findings: Finding[]): Promise<StoreListings> {
  const listings = new Map<string, Set<string>>();
  for (const store of ctx.stores.values()) {
    try {
      const keys = new Set<string>();
      for (const folder of [OBJECT_FOLDER, PIECE_FOLDER])
        for await (const key of store.list(undefined, folder)) if (isUuid(key.slice(folder.length))) keys.add(key);
      listings.set(store.name, keys);
    } catch (error) {
      if (store.name === ctx.configuration.globalStore) throw error;
      const message = `${messageOf(error)}. Its objects were not compared: recover again where it can be reached.`;
      findings.push({ level: "warning", message });
    }
  }
  return listings;
}

/** Takes out of service the copies that were deleted after the backup, and gives the keys that no copy names. */
async function compareOne(ctx: Context, store: string, held: ReadonlySet<string>, report: Recovery): Promise<string[]> {
  const unnamed = new Set(held);
  for (let after: string | undefined; ; ) {
    const page = await ctx.db
      .select({ id: copies.id, state: copies.state })
      .from(copies)
      .innerJoin(volumes, eq(volumes.id, copies.volumeId))
      .where(and(eq(volumes.store, store), after === undefined ? undefined : gt(copies.id, after)))
      .orderBy(copies.id)
      .limit(PAGE_FILES);
    if (page.length === 0) return [...unnamed];
    after = page.at(-1)?.id;
    const absent = page.filter(({ id, state }) => !unnamed.delete(objectKey(id)) && state === "ready");
    await inParallel(
      await findCopiesInAnyForm(ctx.db, isAnyOf(copies.id, absent)),
      STORE_CALLS_AT_ONCE,
      async (placed) => {
        if ((await storeNamed(ctx, store).sizeOf(objectKey(placed.copy.id))) !== undefined) return;
        await transact(ctx, (tx) => quarantine(ctx, tx, placed, "its object is missing"));
        report.missingCopies++;
      },
    );
  }
}

export async function compareObjects(ctx: Context, listings: StoreListings, report: Recovery): Promise<void> {
  for (const [store, held] of listings) {
    const keys = await compareOne(ctx, store, held, report);
    const isPiece = (key: string): boolean => key.startsWith(PIECE_FOLDER);
    const unnamed = keys.filter((key) => !isPiece(key)).map((key) => ({ store, key }));
    for (const page of inPages(unnamed, PAGE_FILES)) await ctx.db.insert(strays).values(page).onConflictDoNothing();
    for (const page of inPages(keys.filter(isPiece), PAGE_FILES)) await discardFoundPieces(ctx, store, page);
  }
  report.strays = await ctx.db.$count(strays);
}

/** A deleted version whose content has gone cannot be restored, whatever time it had left. */
export async function forgetEmptiedVersions({ db }: Context): Promise<void> {
  await db.execute(sql`
    update versions v set delete_at = now() where v.delete_at > now() and exists (
      select from version_files f join blobs b on b.id = f.blob_id and b.size > 0
      where f.version_id = v.id
        and not exists (select from copies where blob_id = b.id and state = 'ready' and ${IS_PLAIN}))`);
}

/** Invariant 4 holds for these too: the lost database may have signed URLs for them until they were found. */
export async function discardStrays({ db, configuration }: Context): Promise<void> {
  const deleteAt = sql`created_at + ${configuration.policy.deleteAfterMs}::float8 * interval '1 millisecond'`;
  await db.update(strays).set({ deleteAt });
}
