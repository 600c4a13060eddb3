// Which reads are stopped before their end, so that another connection, source or form takes over.

import { Fault } from "./faults.ts";
import type { Following } from "./following.ts";
import type { Pacing } from "./pacing.ts";
import type { RangeRead } from "./range-read.ts";
import { identityOf } from "./sources.ts";
import type { Targets } from "./targets.ts";
import { isWorthTakingOver } from "./tuning.ts";

/** A read that is silent for this long has failed. Most are taken over well before. */
const STALL_MS = 10_000;
/** If fresh connections get no further with a span, it is not the connection that is slow. */
const MAX_TAKEOVERS = 2;
export const WRONG_FORM = new Fault("superseded", "a plain read takes over");

interface Surroundings {
  /** Of the read's lane. */
  pacing: Pacing;
  /** Some of that lane's connections have nothing to do. */
  hasIdle: boolean;
  targets: Targets;
  following: Following;
  now: number;
}

/** A far store's connections are dear to open, so its reads end in the form in which they began. */
export function isInWrongForm({ span, target: { source, index, delta } }: RangeRead, { form, isFar }: Pacing): boolean {
  return (
    index !== undefined && ((form === "plain" && !isFar && !delta) || span.item.distrusted.has(identityOf(source)))
  );
}

export function reasonToStop(
  read: RangeRead,
  { pacing, hasIdle, targets, following, now }: Surroundings,
): Fault | undefined {
  const { span, target, silentMs, progress, beganWhileFilling } = read;
  if (silentMs > STALL_MS) return new Fault("stalled", `it sent next to nothing for ${STALL_MS / 1000} s`);
  const isReplicaReady = beganWhileFilling && !span.item.file.filling && !target.delta;
  if (isReplicaReady && !targets.isBest(span, target.source, now))
    return new Fault("superseded", "the replica is ready");
  if (isInWrongForm(read, pacing)) return WRONG_FORM;
  if (!target.piece && following.willBring(span.item, read.next)) return new Fault("superseded", "the fill brings it");
  // Its reply may have crossed the link already, and only be waiting for the disk.
  if (target.delta?.isLight(span)) return undefined;
  const mayMove = (hasIdle || pacing.isLagging(read)) && span.takeovers < MAX_TAKEOVERS;
  return mayMove && isWorthTakingOver(progress, pacing.usual) ? new Fault("slow", "it is slow") : undefined;
}
