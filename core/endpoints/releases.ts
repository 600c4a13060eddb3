import { randomBytes } from "node:crypto";
import { and, eq, sql } from "drizzle-orm";
import { inPages } from "../../protocol/batches.ts";
import { pathMatcher, selector } from "../../protocol/globs.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { type EndpointRow, type ReleaseRow, releaseFiles, releases, releaseVersions } from "../../schema/endpoints.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, only, type Transaction } from "../database.ts";
import { notePins, pinnedIn } from "../volumes/pins.ts";
import type { Contents } from "./contents.ts";
import { attachedVolumes } from "./lookup.ts";

// Everything here needs the account's lock.

export async function addRelease(tx: Transaction, endpoint: EndpointRow, contents: Contents): Promise<ReleaseRow> {
  const { models, files, bytes } = contents;
  const releaseId = `rel-${randomBytes(6).toString("hex")}`;
  const values = { id: releaseId, endpointId: endpoint.id, models, files: files.length, bytes };
  const release = only(
    await tx
      .insert(releases)
      .values({ ...values, state: "warming", createdAt: sql`clock_timestamp()` })
      .returning(),
  );
  await holdContents(tx, release.id, contents);
  await pinFiles(tx, endpoint, release.id);
  return release;
}

/** Gives a release the rows by which it references its versions and lists its files. */
export async function holdContents(tx: Transaction, releaseId: string, { versionIds, files }: Contents): Promise<void> {
  await tx.insert(releaseVersions).values([...new Set(versionIds)].map((versionId) => ({ releaseId, versionId })));
  for (const page of inPages(files, PAGE_FILES)) {
    await tx
      .insert(releaseFiles)
      .values(page.map(({ path, kind, blobId }) => ({ releaseId, path, kind, blobId, pinned: false })));
  }
}

/** Marks the files of a release that the endpoint keeps warm. */
export async function pinFiles(
  tx: Transaction,
  { id, lazy, pin, warmUp }: EndpointRow,
  releaseId: string,
): Promise<void> {
  const ofRelease = eq(releaseFiles.releaseId, releaseId);
  let pinned = sql`${!lazy}::boolean`;
  if (lazy && (pin.length > 0 || warmUp)) {
    const matchers = [pathMatcher(pin), ...(warmUp ?? []).map(selector)];
    const paths = (await tx.select({ path: releaseFiles.path }).from(releaseFiles).where(ofRelease)).map(
      ({ path }) => path,
    );
    pinned = sql`path in (select unnest(${arrayOf(
      paths.filter((path) => matchers.some((matches) => matches(path))),
      "text",
    )}))`;
  }
  await tx
    .update(releaseFiles)
    .set({ pinned })
    .where(and(ofRelease, sql`pinned <> (${pinned})`));
  await notePins(
    tx,
    id,
    await attachedVolumes(tx, id),
    sql`select blob_id from release_files where release_id = ${releaseId}`,
  );
}

/** An ended release answers renewals for a while longer, so that a slow pull can finish. */
async function end(
  ctx: Context,
  tx: Transaction,
  endpointId: string,
  from: "warming" | "previous",
): Promise<{ id: string }[]> {
  return await tx
    .update(releases)
    .set({
      state: from === "warming" ? "cancelled" : "retired",
      expiresAt: fromNow(ctx.configuration.policy.deleteAfterMs),
    })
    .where(and(eq(releases.endpointId, endpointId), eq(releases.state, from)))
    .returning({ id: releases.id });
}

/** For releases whose state has changed. */
async function notePinsOf(tx: Transaction, endpointId: string, changed: { id: string }[]): Promise<void> {
  if (changed.length > 0)
    await notePins(tx, endpointId, await attachedVolumes(tx, endpointId), pinnedIn(changed.map(({ id }) => id)));
}

export async function cancelWarming(ctx: Context, tx: Transaction, endpointId: string): Promise<void> {
  await notePinsOf(tx, endpointId, await end(ctx, tx, endpointId, "warming"));
}

/** Makes a release the live one. A resolve reads one release's row, so it sees the switch whole or not at all. */
export async function switchTo(ctx: Context, tx: Transaction, { id, endpointId }: ReleaseRow): Promise<void> {
  const retired = await end(ctx, tx, endpointId, "previous");
  const previous = await tx
    .update(releases)
    .set({ state: "previous" })
    .where(and(eq(releases.endpointId, endpointId), eq(releases.state, "live")))
    .returning({ id: releases.id });
  await tx.update(releases).set({ state: "live", expiresAt: null, isDropped: false }).where(eq(releases.id, id));
  await notePinsOf(tx, endpointId, [...retired, ...previous, { id }]);
}
