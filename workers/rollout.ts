import { eq, sql } from "drizzle-orm";
import { lockAccount } from "../core/access/accounts.ts";
import { recordChange, theService } from "../core/audit/record.ts";
import { type Database, rows } from "../core/database.ts";
import { attachedVolumes, currentReleases } from "../core/endpoints/lookup.ts";
import { switchTo } from "../core/endpoints/releases.ts";
import { endWarmUp } from "../core/endpoints/warm-up.ts";
import { coldBlobs } from "../core/endpoints/warmth.ts";
import { enqueue, newJob, type Subjects } from "../core/jobs/queue.ts";
import { unpinnedRoom } from "../core/volumes/capacity.ts";
import { hasTurn } from "../core/volumes/demand.ts";
import { endpoints, type ReleaseRow } from "../schema/endpoints.ts";
import type { VolumeRow } from "../schema/volumes.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step } from "./runner/step.ts";

const FILLS_PER_STEP = 5000;

/** Has fills made for all that an endpoint keeps warm, and switches to its warming release once that is everywhere. */
export async function rollout(step: Step<Subjects["rollout"]>): Promise<Outcome> {
  const { db } = step.ctx;
  const [endpoint] = await db.select().from(endpoints).where(eq(endpoints.id, step.subject.endpointId));
  if (!endpoint) return "done";
  const { live, warming } = await currentReleases(db, endpoint.id);
  if (warming && (await isWarm(db, warming))) {
    await step.commit(async (tx) => {
      // A deploy, a tag or a rollback may have come in between.
      await lockAccount(tx, endpoint.accountId);
      const current = await currentReleases(tx, endpoint.id);
      if (current.warming?.id !== warming.id || !(await isWarm(tx, warming))) return;
      await switchTo(step.ctx, tx, warming);
      const models = current.warming.models.map(({ model, version }) => `${model}@${version}`);
      const details = { release: warming.id, from: current.live?.id, models };
      await recordChange(tx, theService(endpoint.accountId), "endpoint.switch", endpoint.name, details);
    });
    return AT_ONCE;
  }
  if (!warming && (!live || (await isWarm(db, live)))) {
    if (endpoint.warmUp) await step.commit((tx) => endWarmUp(step.ctx, tx, endpoint));
    return "done";
  }

  for (const volume of await attachedVolumes(db, endpoint.id)) {
    if (live) await startFills(step, live, volume);
    // Part of a release that cannot fit would only push out what is of use.
    if (warming && (await hasTurn(db, volume, warming.id))) await startFills(step, warming, volume);
  }
  return lookAgain(step);
}

async function isWarm(db: Database, release: ReleaseRow): Promise<boolean> {
  for (const volume of await attachedVolumes(db, release.endpointId)) {
    if ((await rows(db, sql`${coldBlobs(release.id, volume.id)} limit 1`)).length > 0) return false;
  }
  return true;
}

async function startFills(step: Step<unknown>, release: ReleaseRow, volume: VolumeRow): Promise<void> {
  const unstarted = await rows<{ blobId: string }>(
    step.ctx.db,
    sql`
      select blob_id as "blobId" from (${coldBlobs(release.id, volume.id)}) cold
      where not exists (select from copies where blob_id = cold.blob_id and volume_id = ${volume.id} and (state in ('checking', 'ready') or state = 'writing' and role = 'replica') offset 0)
        and not exists (select from jobs where key = 'fill:' || cold.blob_id || ':' || ${volume.id} offset 0)
        and (select size from blobs where id = cold.blob_id) <= ${await unpinnedRoom(step.ctx.db, volume)}::bigint
      limit ${FILLS_PER_STEP}`,
  );
  const fills = unstarted.map(({ blobId }) =>
    newJob("fill", { volumeId: volume.id, blobId, onlyIfPinned: true }, volume),
  );
  if (fills.length > 0) await step.commit((tx) => enqueue(tx, fills));
}
