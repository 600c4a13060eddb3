import { eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { shortVersion } from "../../../protocol/names.ts";
import type { Commit, Pending } from "../../../protocol/wire/publishes.ts";
import type { VersionRow } from "../../../schema/models.ts";
import { type UploadRow, uploads, type VersionTarget } from "../../../schema/uploads.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { type Transaction, transact } from "../database.ts";
import { taggedVersion } from "../models/lookup.ts";
import { applyRetentionAfter } from "../models/retention.ts";
import { addModelRecord } from "../records/outbox.ts";
import { awaitRecords } from "../records/writing.ts";
import { closeUpload, touchUpload } from "../uploads/lifecycle.ts";
import { pendingIn, poll } from "../uploads/pending.ts";
import { addPublish, addVersion, modelFor } from "../uploads/versions.ts";
import { setTag } from "./tag-moves.ts";

/**
 * Makes the version visible and moves its tag, in one transaction, once every blob has a ready home copy
 * (invariant 2). Until then it says what is left.
 */
export async function commitPublish(ctx: Context, caller: Caller, id: string, expected?: string): Promise<Commit> {
  const early = await poll(ctx, caller, id);
  if (early) return early;

  const publish = await touchUpload(ctx.db, caller, id);
  const outcome = await transact(ctx, (tx) => makeVersion(ctx, tx, caller, publish, expected));
  if (publish.target) await awaitRecords(ctx, publish.accountId, publish.target.model);
  if (outcome?.state === "failed") throw new WarmstartError(outcome.code, outcome.detail, outcome.hint);
  if (!outcome || outcome.state === "written") throw new WarmstartError("not_found", `There is no publish ${id}.`);
  return outcome;
}

/** Gives the publish's result, or what it still waits for. */
export async function makeVersion(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  { id, accountId }: UploadRow,
  expected?: string,
): Promise<UploadRow["result"] | Pending> {
  await lockAccount(tx, accountId);
  const [publish] = await tx.select().from(uploads).where(eq(uploads.id, id)).for("no key update");
  if (!publish?.target || publish.result) return publish?.result ?? null;
  const { target } = publish;
  await lockBlobs(tx, sql`select blob_id from upload_files where upload_id = ${id}`, "keep");
  const late = await pendingIn(tx, publish);
  if (late) return late;

  const model = await modelFor(tx, publish, target.model);
  const version = await addVersion(tx, caller, id, model, target, expected);
  const touched = { published: version, publish: await addPublish(tx, caller, version.id, id, target) };
  const facts = {
    version: version.hash,
    files: version.files,
    bytes: version.bytes,
    base: target.base,
    from: publish.hub ? `hf://${publish.hub.repo}` : undefined,
  };
  await logChange(tx, caller, "version.publish", model.name, facts);
  const current = (await taggedVersion(tx, model.id, target.tag))?.hash ?? null;
  if (current !== null && current !== target.tagWas && current !== version.hash) {
    await addModelRecord(ctx, tx, model, touched);
    // Not thrown, so that the version stays.
    return closeUpload(tx, publish, { state: "failed", ...lostRace(target, current, version).toProblem() });
  }
  const { rollouts } = await setTag(ctx, tx, caller, model, target.tag, version, target);
  await addModelRecord(ctx, tx, model, { ...touched, tags: [target.tag] });
  await applyRetentionAfter(ctx, tx, caller, model);
  const { hash, files, bytes } = version;
  const published = {
    model: model.name,
    tag: target.tag,
    version: hash,
    files,
    bytes,
    rollouts,
    bytesImported: publish.hub?.bytes,
    credentials: publish.hub?.credentials,
    warnings: publish.hub?.warnings,
  };
  return closeUpload(tx, publish, { state: "published", ...published });
}

function lostRace({ model, tag, base }: VersionTarget, current: string, version: VersionRow): WarmstartError {
  const ours = `${model}@${shortVersion(version.hash)}`;
  return new WarmstartError(
    "tag_moved",
    `${model}:${tag} moved to ${shortVersion(current)} during this publish, so it was left there. The new version is kept as ${ours}.`,
    base
      ? `It lacks that change. To keep both, publish again with --from ${model}:${tag}.`
      : `To move the tag anyway: warmstart model tag ${ours} ${tag}`,
  );
}
