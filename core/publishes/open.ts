import { and, eq, gt, isNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import { checkModelName, checkTag, DEFAULT_TAG } from "../../protocol/names.ts";
import type { OpenPublish, PublishRequest } from "../../protocol/wire/publishes.ts";
import type { ModelRow } from "../../schema/models.ts";
import { type PublishRow, publishes } from "../../schema/publishes.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../access/accounts.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, only } from "../database.ts";
import { checkNameIsFree, findModel, taggedVersion } from "../models/lookup.ts";
import { requireVolume, volumeById } from "../volumes/lookup.ts";

export const PUBLISH_IDLE_MS = 24 * 3600_000;

export async function openPublish(
  { db }: Context,
  { accountId }: Caller,
  request: PublishRequest,
): Promise<OpenPublish> {
  const name = checkModelName(request.model);
  const tag = checkTag(request.tag ?? DEFAULT_TAG);
  const model = await findModel(db, accountId, name);
  if (!model) await checkNameIsFree(db, accountId, name);
  const home =
    model && request.volume === undefined
      ? await volumeById(db, model.homeId)
      : await requireVolume(db, accountId, request.volume ?? GLOBAL_VOLUME);
  checkHome(model, home);
  const tagWas = model && (await taggedVersion(db, model.id, tag))?.hash;
  const values = { accountId, model: name, homeId: home.id, tag, tagWas, labels: request.labels ?? {} };
  return only(await db.insert(publishes).values(values).returning({ id: publishes.id }));
}

export function checkHome(model: ModelRow | undefined, home: VolumeRow): void {
  if (model && model.homeId !== home.id) {
    const message = `The model "${model.name}" has had another home than "${home.name}" since its first publish.`;
    throw new WarmstartError("conflict", message, "Leave out --volume, or publish under another name.");
  }
  if (home.kind !== "global") {
    throw new WarmstartError("invalid", `"${home.name}" is a ${home.kind} volume, and a model's home is a global one.`);
  }
}

/** Marks a publish as active, and inside a transaction locks it. `open` refuses one that has been committed. */
export async function touchPublish(db: Database, caller: Caller, id: string, state?: "open"): Promise<PublishRow> {
  const [publish] = await db
    .update(publishes)
    .set({ touchedAt: sql`now()` })
    .where(
      and(
        eq(publishes.id, id),
        eq(publishes.accountId, caller.accountId),
        gt(publishes.touchedAt, fromNow(-PUBLISH_IDLE_MS)),
        state && isNull(publishes.result),
      ),
    )
    .returning();
  if (publish) return publish;
  throw new WarmstartError("not_found", `There is no open publish ${id}.`, "It has ended or expired. Publish again.");
}
