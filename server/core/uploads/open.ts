import { randomUUID } from "node:crypto";
import { and, eq, gt, isNull, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkModelName, checkTag, DEFAULT_TAG, parseRef } from "../../../protocol/names.ts";
import type { OpenPublish, PublishRequest } from "../../../protocol/wire/publishes.ts";
import type { ModelRow } from "../../../schema/models.ts";
import { type HubImport, type UploadRow, uploadFiles, uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { requireMovable } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { requireVolume } from "../accounts/volumes.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { endPublishes, PUBLISH_IDLE_MS } from "../copies/expiry.ts";
import { markForCollection, releaseBlobs } from "../copies/references.ts";
import { type Database, fromNow, type Transaction, transact } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { checkNameIsFree, findModel, requireVersion, taggedVersion } from "../models/lookup.ts";
import { inheritFiles } from "./inheritance.ts";

export async function openPublish(ctx: Context, caller: Caller, request: PublishRequest): Promise<OpenPublish> {
  const { db } = ctx;
  const { accountId, keyId } = caller;
  if (request.hub && request.source) throw new WarmstartError("invalid", "A publish has one source.");
  if (request.hub) checkAddress(ctx.configuration.policy, new URL(ctx.configuration.policy.hubUrl));
  const name = checkModelName(request.model);
  const tag = checkTag(request.tag ?? DEFAULT_TAG);
  // The commit decides. This only saves the upload.
  await requireMovable(db, caller, name, tag);
  const model = await findModel(db, accountId, name);
  if (!model) await checkNameIsFree(db, accountId, name);
  const source = request.source === undefined ? undefined : await requireVolume(db, accountId, request.source);
  const home = await requireVolume(db, accountId, request.volume ?? model?.homeId ?? source?.id ?? GLOBAL_VOLUME);
  checkHome(model, home);
  if (home.kind === "external" && home.id !== source?.id) {
    throw new WarmstartError(
      "invalid",
      `The model's home "${home.name}" is an external volume, and a publish writes nothing to a user's bucket.`,
      `Put the files there with \`warmstart cp -r\`, and publish vol://${home.name}/FOLDER.`,
    );
  }
  const from = request.from === undefined ? undefined : parseRef(request.from);
  const id = randomUUID();
  return transact(ctx, async (tx) => {
    // The base and the tag are read under one lock. Otherwise a publish between the two reads would be undone unnoticed.
    if (from) await lockAccount(tx, accountId);
    const base = from && (await requireVersion(tx, accountId, from));
    if (base && home.kind === "external" && base.model.homeId !== home.id) {
      throw new WarmstartError(
        "invalid",
        `The files of ${request.from} are not on the external volume "${home.name}", and a publish writes nothing to a user's bucket.`,
        "Publish under a new name, with --volume naming another home.",
      );
    }
    const known = model ?? (base?.model.name === name ? base.model : undefined);
    const target = {
      model: name,
      tag,
      tagWas: known && (await taggedVersion(tx, known.id, tag))?.hash,
      labels: request.labels ?? {},
      force: request.force || request.hub?.force,
      base: base && `${base.model.name}@${base.version.hash}`,
    };
    const kind = request.hub ? "import" : source ? "snapshot" : "publish";
    const hub = request.hub && (await importOf(ctx, tx, id, request.hub));
    await tx.insert(uploads).values({
      id,
      kind,
      accountId,
      keyId,
      homeId: home.id,
      sourceId: source?.id,
      target,
      hub,
      files: base?.version.files,
    });
    if (base) await inheritFiles(tx, id, base.version);
    if (hub) await enqueue(tx, [newJob("import", { publishId: id }, { accountId })]);
    return { id, from: target.base };
  });
}

async function importOf(
  ctx: Context,
  tx: Transaction,
  publishId: string,
  { token, force: _, ...from }: NonNullable<PublishRequest["hub"]>,
): Promise<HubImport> {
  return { ...from, isInspected: false, sealedToken: token && (await seal(ctx, tx, publishId, token)) };
}

export function checkHome(model: ModelRow | undefined, home: VolumeRow): void {
  if (!model || model.homeId === home.id) return;
  const message = `The model "${model.name}" has had another home than "${home.name}" since its first publish.`;
  throw new WarmstartError("conflict", message, "Leave out --volume, or publish under another name.");
}

export function checkTakesUploads({ sourceId, hub, streamed }: UploadRow): void {
  if (sourceId || hub || streamed)
    throw new WarmstartError("invalid", "This publish gets its files in another way, so there is nothing to send.");
}

/** A worker key or a scoped key has only what it began, or it could put its files into another's version. */
export function isBegunBy({ role, scope, keyId }: Caller): SQL | undefined {
  return role === "worker" || scope ? eq(uploads.keyId, keyId) : undefined;
}

function isOwnedBy(caller: Caller, id: string): SQL | undefined {
  if (caller.role !== "worker") requireRole(caller, "write");
  return and(eq(uploads.id, id), eq(uploads.accountId, caller.accountId), isBegunBy(caller));
}

/** Marks a publish as active, and inside a transaction locks it. `open` refuses one that has been committed. */
export async function touchUpload(db: Database, caller: Caller, id: string, state?: "open"): Promise<UploadRow> {
  const [publish] = await db
    .update(uploads)
    .set({ touchedAt: sql`now()` })
    .where(
      and(isOwnedBy(caller, id), gt(uploads.touchedAt, fromNow(-PUBLISH_IDLE_MS)), state && isNull(uploads.result)),
    )
    .returning();
  if (publish) return publish;
  throw new WarmstartError(
    "not_found",
    `There is no open publish or write ${id}.`,
    "It has ended or expired. Run the command again.",
  );
}

/** Gives up a publish that cannot succeed, so that the room which it holds is free at once. */
export async function abandonUpload(ctx: Context, caller: Caller, id: string): Promise<Record<string, never>> {
  await transact(ctx, (tx) => endPublishes(ctx, tx, and(isOwnedBy(caller, id), isNull(uploads.result))));
  return {};
}

/** Keeps the answer to a commit for a retry, and lets go of the manifest. */
export async function closeUpload<Result extends NonNullable<UploadRow["result"]>>(
  tx: Transaction,
  { id, sourceId, homeId }: UploadRow,
  result: Result,
): Promise<Result> {
  if (sourceId && sourceId !== homeId)
    await markForCollection(tx, sql`select blob_id from upload_files where upload_id = ${id}`);
  await tx.update(uploads).set({ result, terms: [], hub: null }).where(eq(uploads.id, id));
  await tx.delete(uploadFiles).where(eq(uploadFiles.uploadId, id));
  return result;
}

/** Ends a publish with an error, which its commit then gives. */
export async function failPublish(ctx: Context, tx: Transaction, id: string, error: WarmstartError): Promise<void> {
  const result = { state: "failed" as const, ...error.toProblem() };
  await tx
    .update(uploads)
    .set({ result, hub: null })
    .where(and(eq(uploads.id, id), isNull(uploads.result)));
  const files = await tx.delete(uploadFiles).where(eq(uploadFiles.uploadId, id)).returning();
  await releaseBlobs(
    ctx,
    tx,
    files.map(({ blobId }) => blobId),
  );
}
