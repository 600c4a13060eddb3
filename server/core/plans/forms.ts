// The smaller forms that a plan offers beside a file's sources. A plan is whole without them, so one that cannot be signed is left out.

import { COMPACT_FORMAT, DELTA_FORMAT } from "../../../protocol/compact/block-index.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import type { Signing } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { FAR_SHARE } from "../copies/delta-demand.ts";
import { sourceOf } from "../copies/signing.ts";
import { type ListedCopy, locate } from "./files.ts";
import type { Routed } from "./route-files.ts";

function signBeside(ctx: Context, plain: ListedCopy, id: string, signing: Signing): Promise<Source | undefined> {
  return sourceOf(ctx, locate({ ...plain, id }), signing).catch(() => undefined);
}

/** The form beside a file's first source. */
export async function compactFormOf(
  ctx: Context,
  { usable: [first] }: Routed,
  signing: Signing,
): Promise<PlanFile["compact"]> {
  if (!first?.compact) return undefined;
  const source = await signBeside(ctx, first, first.compact.id, signing);
  return source && { format: COMPACT_FORMAT, index: first.compact.index, source };
}

/** The delta beside a file's first source or, if it is small, beside a further one whose store is up. */
export async function deltaOf(
  ctx: Context,
  file: Routed,
  down: string[],
  signing: Signing,
): Promise<PlanFile["delta"]> {
  const plain = file.usable.find(
    ({ delta, store }, nth) =>
      delta && (nth === 0 || (delta.size <= file.size * FAR_SHARE && !down.includes(store ?? ""))),
  );
  if (!plain?.delta) return undefined;
  const { id, index, baseMap } = plain.delta;
  const source = await signBeside(ctx, plain, id, signing);
  const bases = baseMap.bases.map(({ digest }) => digest);
  return source && { format: DELTA_FORMAT, index, source, bases, map: baseMap.map };
}
