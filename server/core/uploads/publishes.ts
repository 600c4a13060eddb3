// A publish with `from` begins with the files of another version, its base. Its own files then add to those, or replace them.

import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkModelName, checkTag, DEFAULT_TAG, parseRef } from "../../../protocol/names.ts";
import type { OpenPublish, PublishRequest } from "../../../protocol/wire/publishes.ts";
import type { ModelRow, VersionRow } from "../../../schema/models.ts";
import { type HubImport, uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { requireMovable } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { requireVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { type Transaction, transact } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { checkNameIsFree, findModel, requireVersion, taggedVersion } from "../models/lookup.ts";

/** Needs the account's lock, under which the base was found, so that it is not deleted meanwhile. */
export async function inheritFiles(tx: Transaction, publishId: string, base: VersionRow): Promise<void> {
  await lockBlobs(tx, sql`select blob_id from version_files where version_id = ${base.id}`, "keep");
  await tx.execute(sql`
    insert into upload_files (upload_id, path, kind, blob_id, is_inherited)
    select ${publishId}::uuid, path, kind, blob_id, true from version_files where version_id = ${base.id}`);
}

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
