import { randomBytes } from "node:crypto";
import { and, eq, inArray, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { pathMatcher, selector } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import {
  attachments,
  type EndpointRow,
  type ReleaseRow,
  releaseFiles,
  releases,
  releaseVersions,
} from "../../../schema/endpoints.ts";
import { attachedVolumes } from "../accounts/endpoints.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, only, type Transaction } from "../database.ts";
import { notePins, pinnedIn } from "../volumes/pins.ts";
import type { Contents } from "./contents.ts";

// Everything here needs the account's lock.

export async function addRelease(tx: Transaction, endpoint: EndpointRow, contents: Contents): Promise<ReleaseRow> {
  const { models, files, bytes } = contents;
  const releaseId = `rel-${randomBytes(6).toString("hex")}`;
  const values = { id: releaseId, endpointId: endpoint.id, models, files: withoutFolders(files).length, bytes };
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
  endpointIds: string[],
  from: "warming" | "previous",
): Promise<{ id: string }[]> {
  return await tx
    .update(releases)
    .set({
      state: from === "warming" ? "cancelled" : "retired",
      expiresAt: fromNow(ctx.configuration.policy.deleteAfterMs),
    })
    .where(and(inArray(releases.endpointId, endpointIds), eq(releases.state, from)))
    .returning({ id: releases.id });
}

/** For releases of these endpoints whose state has changed. */
async function notePinsOf(tx: Transaction, endpointIds: string[], changed: { id: string }[]): Promise<void> {
  const [first] = endpointIds;
  if (!first || changed.length === 0) return;
  const volumes = await tx
    .selectDistinct({ id: attachments.volumeId })
    .from(attachments)
    .where(inArray(attachments.endpointId, endpointIds));
  await notePins(tx, first, volumes, pinnedIn(changed.map(({ id }) => id)));
}

export async function cancelWarming(ctx: Context, tx: Transaction, endpointId: string): Promise<void> {
  await notePinsOf(tx, [endpointId], await end(ctx, tx, [endpointId], "warming"));
}

/** Makes each release its endpoint's live one. A resolve reads one release's row, so it sees a switch whole or not at all. */
export async function switchTo(ctx: Context, tx: Transaction, ...next: ReleaseRow[]): Promise<void> {
  const endpointIds = next.map(({ endpointId }) => endpointId);
  const ids = next.map(({ id }) => id);
  const retired = await end(ctx, tx, endpointIds, "previous");
  const previous = await tx
    .update(releases)
    .set({ state: "previous" })
    .where(and(inArray(releases.endpointId, endpointIds), eq(releases.state, "live")))
    .returning({ id: releases.id });
  await tx.update(releases).set({ state: "live", expiresAt: null, isDropped: false }).where(inArray(releases.id, ids));
  await notePinsOf(tx, endpointIds, [...retired, ...previous, ...next]);
}
