import { sql } from "drizzle-orm";
import { checkVersion, DEFAULT_TAG, formatRef, type ModelRef } from "../../protocol/names.ts";
import type { MountedVersion, Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { type Caller, hiddenFrom } from "../access/caller.ts";
import type { Context } from "../context.ts";
import { type Database, rows } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";
import { downStores } from "../volumes/stores.ts";
import { readCursor } from "./cursor.ts";
import { makePlan, type Target } from "./plan.ts";
import { IS_READABLE } from "./resolve-endpoint.ts";

/** The plan for one version of a model. Its `release` is the version's id. */
export async function resolveModel(
  ctx: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
  origin: string,
): Promise<Plan> {
  const { accountId } = caller;
  const { release } = readCursor(request);
  const bound = release === undefined ? asked : { model: asked.model, version: checkVersion(release) };
  const ref = caller.role === "worker" ? await asServed(ctx.db, caller, bound) : bound;
  const { model, version } = await requireVersion(ctx.db, accountId, ref);
  const target: Target = {
    accountId,
    release: version.hash,
    models: [{ model: model.name, version: version.hash, tag: asked.tag, subdir: "" }],
    files: sql`select path, kind, blob_id from version_files where version_id = ${version.id}`,
    caches: [],
    down: await downStores(ctx.db),
  };
  return (await makePlan(ctx, target, request, origin)).plan;
}

/** What a reference means to a worker key: a tag that its endpoint follows is the version in the live release. */
async function asServed(db: Database, worker: Caller, ref: ModelRef): Promise<ModelRef> {
  const readable = await rows<{ isLive: boolean; models: MountedVersion[] }>(
    db,
    sql`select state = 'live' as "isLive", models from releases r where endpoint_id = ${worker.endpointId} and ${IS_READABLE}`,
  );
  const served = readable
    .flatMap(({ isLive, models }) => (isLive || ref.tag === undefined ? models : []))
    .filter(({ model }) => model === ref.model);
  const found =
    ref.tag === undefined
      ? served.find(({ version }) => version.startsWith(ref.version))
      : (served.find(({ tag }) => tag === ref.tag) ?? (ref.tag === DEFAULT_TAG ? served[0] : undefined));
  if (!found) throw hiddenFrom(worker, `model ${formatRef(ref)}`);
  return { model: found.model, version: found.version };
}
