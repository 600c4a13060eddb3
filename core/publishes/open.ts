import type { SQL } from "drizzle-orm";
import { and, eq, gt, isNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import { checkModelName, checkTag, DEFAULT_TAG } from "../../protocol/names.ts";
import type { OpenPublish, PublishRequest } from "../../protocol/wire/publishes.ts";
import type { ModelRow } from "../../schema/models.ts";
import type { PublishRow } from "../../schema/publishes.ts";
import { publishes, publishFiles } from "../../schema/publishes.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../access/accounts.ts";
import type { Caller } from "../access/caller.ts";
import { requireRole } from "../access/caller.ts";
import { endPublishes, loosen, PUBLISH_IDLE_MS } from "../collection/references.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { fromNow, only, transact } from "../database.ts";
import { checkNameIsFree, findModel, taggedVersion } from "../models/lookup.ts";
import { requireVolume } from "../volumes/lookup.ts";

export async function openPublish(
  { db }: Context,
  { accountId }: Caller,
  request: PublishRequest,
): Promise<OpenPublish> {
  const name = checkModelName(request.model);
  const tag = checkTag(request.tag ?? DEFAULT_TAG);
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
  const tagWas = model && (await taggedVersion(db, model.id, tag))?.hash;
  const target = { model: name, tag, tagWas, labels: request.labels ?? {} };
  return only(
    await db
      .insert(publishes)
      .values({ accountId, homeId: home.id, sourceId: source?.id, target })
      .returning({ id: publishes.id }),
  );
}

export function checkHome(model: ModelRow | undefined, home: VolumeRow): void {
  if (!model || model.homeId === home.id) return;
  const message = `The model "${model.name}" has had another home than "${home.name}" since its first publish.`;
  throw new WarmstartError("conflict", message, "Leave out --volume, or publish under another name.");
}

/** A worker key has only the writes that it began. */
function isOwnedBy(caller: Caller, id: string): SQL | undefined {
  if (caller.role !== "worker") requireRole(caller, "write");
  const isOwn = caller.role === "worker" ? eq(publishes.keyId, caller.keyId) : undefined;
  return and(eq(publishes.id, id), eq(publishes.accountId, caller.accountId), isOwn);
}

/** Marks a publish as active, and inside a transaction locks it. `open` refuses one that has been committed. */
export async function touchPublish(db: Database, caller: Caller, id: string, state?: "open"): Promise<PublishRow> {
  const [publish] = await db
    .update(publishes)
    .set({ touchedAt: sql`now()` })
    .where(
      and(isOwnedBy(caller, id), gt(publishes.touchedAt, fromNow(-PUBLISH_IDLE_MS)), state && isNull(publishes.result)),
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
export async function abandonPublish(ctx: Context, caller: Caller, id: string): Promise<Record<string, never>> {
  await transact(ctx, (tx) => endPublishes(ctx, tx, and(isOwnedBy(caller, id), isNull(publishes.result))));
  return {};
}

/** Keeps the answer to a commit for a retry, and lets go of the manifest. */
export async function closePublish<Result extends NonNullable<PublishRow["result"]>>(
  tx: Transaction,
  { id, sourceId, homeId }: PublishRow,
  result: Result,
): Promise<Result> {
  if (sourceId && sourceId !== homeId)
    await loosen(tx, sql`select blob_id from publish_files where publish_id = ${id}`);
  await tx.update(publishes).set({ result, terms: [] }).where(eq(publishes.id, id));
  await tx.delete(publishFiles).where(eq(publishFiles.publishId, id));
  return result;
}
