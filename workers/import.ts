import { and, eq, isNull } from "drizzle-orm";
import { HubRepo } from "../core/imports/hub.ts";
import { addHubFiles } from "../core/imports/listing.ts";
import type { Subjects } from "../core/jobs/queue.ts";
import { makeVersion } from "../core/publishes/commit.ts";
import { checkPaths } from "../core/publishes/manifest.ts";
import { failPublish } from "../core/publishes/open.ts";
import { pendingIn } from "../core/publishes/pending.ts";
import { volumeById } from "../core/volumes/lookup.ts";
import { prepareRoom } from "../core/volumes/room.ts";
import { inPages } from "../protocol/batches.ts";
import { WarmstartError } from "../protocol/errors.ts";
import { describeSelection, isNarrowed, selector } from "../protocol/globs.ts";
import { PAGE_FILES } from "../protocol/limits.ts";
import { clamp, sum } from "../protocol/quantities.ts";
import type { HubImport, PublishRow } from "../schema/publishes.ts";
import { publishes } from "../schema/publishes.ts";
import type { Outcome, Step } from "./step.ts";
import { AT_ONCE } from "./step.ts";

/** It looks again after a twentieth of its age, as a rollout does. */
const LOOK_AGAIN = { share: 1 / 20, leastMs: 50, mostMs: 2000 };

/** Lists a repo on the Hub, waits for its downloads, and makes the version, whether or not the publisher is still there. */
export async function importRepo(step: Step<Subjects["import"]>): Promise<Outcome> {
  const { ctx, subject } = step;
  const [publish] = await ctx.db.select().from(publishes).where(eq(publishes.id, subject.publishId));
  if (!publish?.hub) return "done";
  return failingFor(step, publish.id, async () => {
    if (publish.hub && !publish.hub.commit) await list(step, publish, publish.hub);
    else if (!(await pendingIn(ctx.db, publish))) await step.commit((tx) => makeVersion(ctx, tx, publish));
    return { againInMs: clamp(step.ageMs * LOOK_AGAIN.share, LOOK_AGAIN.leastMs, LOOK_AGAIN.mostMs) };
  });
}

/** Ends the import if the work is refused for good. Other failures are the job's, and it tries again. */
export async function failingFor(
  step: Step<unknown>,
  publishId: string,
  work: () => Promise<Outcome>,
): Promise<Outcome> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof WarmstartError) || ["unavailable", "not_found"].includes(error.code)) throw error;
    await step.commit((tx) => failPublish(step.ctx, tx, publishId, error));
    return AT_ONCE;
  }
}

async function list({ ctx, commit }: Step<unknown>, publish: PublishRow, source: HubImport): Promise<void> {
  const repo = new HubRepo(ctx, publish.id, source);
  const pinned = await repo.pinCommit();
  const isSelected = selector(source);
  const files = (await repo.listFiles(pinned)).filter(({ path }) => isSelected(path));
  if (files.length === 0) {
    const which = isNarrowed(source) ? ` that matches ${describeSelection(source)}` : "";
    throw new WarmstartError("bad_source", `hf://${source.repo} has no file${which}.`);
  }
  checkPaths(files);
  const vouched = await prepareRoom(
    ctx,
    await volumeById(ctx.db, publish.homeId),
    sum(files, ({ size }) => size),
  );
  await commit(async (tx) => {
    const [open] = await tx
      .select()
      .from(publishes)
      .where(and(eq(publishes.id, publish.id), isNull(publishes.result)))
      .for("update");
    if (!open?.target) return;
    let bytes = 0;
    for (const page of inPages(files, PAGE_FILES)) bytes += await addHubFiles(ctx, tx, open, page, vouched);
    const target = { ...open.target, labels: { "hf.repo": source.repo, "hf.commit": pinned, ...open.target.labels } };
    await tx
      .update(publishes)
      .set({ target, hub: { ...source, commit: pinned, bytes } })
      .where(eq(publishes.id, open.id));
  });
}
