import { and, eq, like, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkTag, checkVersion, type ModelRef, shortVersion } from "../../../protocol/names.ts";
import type { TagMove, TagRequest } from "../../../protocol/wire/models.ts";
import { type ModelRow, tags, type VersionRow } from "../../../schema/models.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { requireMovable } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { requireVersion, taggedVersion } from "../models/lookup.ts";
import { applyRetentionAfter } from "../models/retention.ts";
import { addModelRecord } from "../records/outbox.ts";
import { onceRecorded } from "../records/writing.ts";
import { followersBehind, rollOutToFollowers } from "./rollouts.ts";
import { checkWeightsKept } from "./weights-kept.ts";

/** Points a tag at a version, and starts a rollout on each endpoint that follows it. Needs the account's lock. */
export async function setTag(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  model: ModelRow,
  tag: string,
  version: VersionRow,
  { force }: { force?: boolean },
): Promise<TagMove> {
  await requireMovable(tx, caller, model.name, tag);
  const replaced = await taggedVersion(tx, model.id, tag);
  const previous = replaced?.hash;
  const hasMoved = previous !== version.hash;
  if (hasMoved) {
    if (replaced && !force) await checkWeightsKept(tx, model, tag, replaced, version);
    await tx
      .insert(tags)
      .values({ modelId: model.id, name: tag, versionId: version.id })
      .onConflictDoUpdate({
        target: [tags.modelId, tags.name],
        set: { versionId: version.id, movedAt: sql`now()`, movedFrom: previous },
      });
  }
  const rollouts = hasMoved
    ? await rollOutToFollowers(ctx, tx, model, tag)
    : await followersBehind(tx, model, tag, version.hash);
  if (hasMoved) {
    const details = {
      version: version.hash,
      previous,
      rollouts: rollouts.map((each) => `${each.endpoint}/${each.release}`),
    };
    await logChange(tx, caller, "tag.move", `${model.name}:${tag}`, details);
  }
  return { model: model.name, tag, version: version.hash, previous, rollouts };
}

/** Whether the tag's last move was from that version to this one, as a retry finds it if its first try succeeded. */
async function wasLastMove(tx: Transaction, to: VersionRow, tag: string, from: string): Promise<boolean> {
  return (
    (await tx.$count(tags, and(eq(tags.versionId, to.id), eq(tags.name, tag), like(tags.movedFrom, `${from}%`)))) > 0
  );
}

export async function moveTag(ctx: Context, caller: Caller, ref: ModelRef, request: TagRequest): Promise<TagMove> {
  const { accountId } = caller;
  const tag = checkTag(request.tag);
  const expected = request.ifVersion === undefined ? undefined : checkVersion(request.ifVersion);
  const answer = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const { model, version } = await requireVersion(tx, accountId, ref);
    const current = (await taggedVersion(tx, model.id, tag))?.hash;
    if (expected !== undefined && !current?.startsWith(expected) && !(await wasLastMove(tx, version, tag, expected))) {
      const now = current ? `names ${shortVersion(current)}` : "does not exist";
      throw new WarmstartError(
        "tag_moved",
        `${model.name}:${tag} ${now}, not ${shortVersion(expected)}, so it was not moved.`,
      );
    }
    const move = await setTag(ctx, tx, caller, model, tag, version, request);
    if (move.previous !== move.version) await addModelRecord(ctx, tx, model, { tags: [tag] });
    await applyRetentionAfter(ctx, tx, caller, model);
    return move;
  });
  return onceRecorded(ctx, accountId, answer);
}
