import type { Endpoint, Rollout } from "../../protocol/wire/endpoints.ts";
import { keptOut } from "../library/wait.ts";
import type { WaitFlags } from "./flags.ts";
import type { Invocation } from "./invocation.ts";

const SWITCH_REACH = "Workers get it when they next resolve; those already running keep what they have.";

export const ROLLBACK_HOLDS =
  "It is rolled back. A version that it was rolled back from stays out until its tag moves on, or a deploy names it.";

/** Where an endpoint stands with a release, in a sentence or two. */
export function describeRollout({ name, live, regions, lazy }: Endpoint, release: string): string {
  const cold = regions
    .filter((region) => !(live.id === release ? region.live : region.next)?.warm)
    .map(({ region }) => region);
  if (live.id !== release) {
    return `${name}: warming ${release}${cold.length > 0 ? ` in ${cold.join(", ")}` : ""}. ${live.id} serves until that is done.`;
  }
  const all = regions.map(({ region }) => region).join(", ");
  const warmth =
    cold.length > 0 ? `, and warming in ${cold.join(", ")}` : `, and ${lazy ? "cached on demand" : "warm"} in ${all}`;
  return `${name}: ${release} is live${regions.length > 0 ? warmth : ""}. ${SWITCH_REACH}`;
}

/** Waits for the rollouts if the flags say so, and gives a line about each. */
export async function followRollouts(
  { client, view }: Invocation,
  rollouts: Rollout[],
  flags: WaitFlags,
): Promise<string[]> {
  const deadline = performance.now() + (flags.timeout ?? Number.POSITIVE_INFINITY);
  const lines: string[] = [];
  for (const rollout of rollouts) {
    view.finish();
    const endpoint = flags.wait
      ? await client.wait(rollout, { ...view, timeoutMs: deadline - performance.now() })
      : await client.status(rollout.endpoint);
    for (const { region, live, next } of endpoint.regions) {
      const { problem, waiting } = next ?? live;
      if (problem) view.onNote(`"${endpoint.name}" cannot be warmed in ${region}. ${problem}`);
      else if (waiting) view.onNote(`"${endpoint.name}" waits its turn in ${region}. ${waiting}`);
    }
    if (rollout.rolledBackFrom) view.onNote(keptOut(endpoint.name, rollout.rolledBackFrom).message);
    lines.push(describeRollout(endpoint, rollout.release));
  }
  return lines;
}
