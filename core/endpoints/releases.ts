import { randomBytes } from "node:crypto";
import { and, eq, sql } from "drizzle-orm";
import { inPages } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { type EndpointRow, type ReleaseRow, releaseFiles, releases, releaseVersions } from "../../schema/endpoints.ts";
import { lockBlobs } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import { fromNow, only, type Transaction } from "../database.ts";
import type { Contents } from "./contents.ts";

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
  await tx
    .insert(releaseVersions)
    .values([...new Set(contents.versionIds)].map((versionId) => ({ releaseId, versionId })));
  for (const page of inPages(files, PAGE_FILES)) {
    await tx
      .insert(releaseFiles)
      .values(page.map(({ path, kind, blobId }) => ({ releaseId, path, kind, blobId, pinned: false })));
  }
  await pinFiles(tx, endpoint, releaseId);
  return release;
}

/** Marks the files of a release that the endpoint keeps warm. */
export async function pinFiles(tx: Transaction, { lazy }: EndpointRow, releaseId: string): Promise<void> {
  await lockBlobs(tx, sql`select blob_id from release_files where release_id = ${releaseId}`, "keep");
  await tx.update(releaseFiles).set({ pinned: !lazy }).where(eq(releaseFiles.releaseId, releaseId));
}

/** An ended release answers renewals for a while longer, so that a slow pull can finish. */
async function end(ctx: Context, tx: Transaction, endpointId: string, from: "warming" | "previous"): Promise<void> {
  await tx
    .update(releases)
    .set({
      state: from === "warming" ? "cancelled" : "retired",
      expiresAt: fromNow(ctx.configuration.policy.deleteAfterMs),
    })
    .where(and(eq(releases.endpointId, endpointId), eq(releases.state, from)));
}

export function cancelWarming(ctx: Context, tx: Transaction, endpointId: string): Promise<void> {
  return end(ctx, tx, endpointId, "warming");
}

/** Makes a release the live one. A resolve reads one release's row, so it sees the switch whole or not at all. */
export async function switchTo(ctx: Context, tx: Transaction, { id, endpointId }: ReleaseRow): Promise<void> {
  await end(ctx, tx, endpointId, "previous");
  await tx
    .update(releases)
    .set({ state: "previous" })
    .where(and(eq(releases.endpointId, endpointId), eq(releases.state, "live")));
  await tx.update(releases).set({ state: "live", expiresAt: null }).where(eq(releases.id, id));
}
