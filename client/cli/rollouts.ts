// How the commands tell of endpoints and their rollouts.

import { counted, formatSize, percent } from "../../protocol/quantities.ts";
import type { Endpoint, Rollout, Warmth } from "../../protocol/wire/endpoints.ts";
import { keptOut } from "../library/wait.ts";
import type { Invocation, WaitFlags } from "./command.ts";
import { formatFiles, formatModels, indented, joined, table } from "./text.ts";

export const NO_ENDPOINTS = "There are no endpoints yet. `warmstart deploy` makes one.";
const WHO_GETS_IT =
  "Workers get it when they next resolve; those already running keep what they have, unless they follow it.";
export const ROLLBACK_HOLDS =
  "It is rolled back. A version that it was rolled back from stays out until its tag moves on, or a deploy names it.";

/** Where an endpoint stands with a release, in a sentence or two. */
export function describeRollout({ name, live, next, canary, regions, lazy }: Endpoint, release: string): string {
  const cold = regions
    .filter((region) => !(live.id === release ? region.live : region.next)?.warm)
    .map(({ region }) => region);
  if (next?.id === release && next.state === "canary") {
    const warmth = cold.length > 0 ? `, and warming in ${cold.join(", ")}` : "";
    const ends = `End it with: warmstart promote ${name} --release ${release}, or: warmstart rollback ${name}`;
    return `${name}: ${release} is the canary, for ${canary}% of the workers${warmth}. ${live.id} serves the others. ${ends}`;
  }
  if (live.id !== release) {
    const then = canary > 0 ? ` Then it is the canary, for ${canary}% of the workers.` : "";
    return `${name}: warming ${release}${cold.length > 0 ? ` in ${cold.join(", ")}` : ""}. ${live.id} serves until that is done.${then}`;
  }
  const all = regions.map(({ region }) => region).join(", ");
  const warmth =
    cold.length > 0 ? `, and warming in ${cold.join(", ")}` : `, and ${lazy ? "cached on demand" : "warm"} in ${all}`;
  return `${name}: ${release} is live${regions.length > 0 ? warmth : ""}. ${WHO_GETS_IT}`;
}

/** Waits for the rollouts if the flags say so, and gives a line about each. */
export async function followRollouts(call: Invocation, rollouts: Rollout[], flags: WaitFlags): Promise<string[]> {
  const { client, view } = call;
  call.done ??= { rollouts };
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

function releaseRows({ live, next, previous, recentPulls }: Endpoint): string[][] {
  const pullsOf = (id: string): string => `${counted(recentPulls[id] ?? 0, "pull")} in the last hour`;
  const current = [live, next, previous].flatMap((release) => release ?? []);
  const others = Object.keys(recentPulls).filter((id) => !current.some((release) => release.id === id));
  return [
    ...current.map((each) => [each.state, each.id, pullsOf(each.id), formatModels(each.models), formatFiles(each)]),
    ...others.map((id) => ["earlier", id, pullsOf(id)]),
  ];
}

function warmthCell({ warm, problem, waiting, readyBytes, bytes }: Warmth): string {
  const whyCold = problem ? "held" : waiting ? "waiting" : "warming";
  const word = warm ? (readyBytes === bytes ? "warm" : "on demand") : whyCold;
  return `${word} ${percent(readyBytes, bytes)}`;
}

function describeComparison({ comparison, canary }: Endpoint): string[] {
  if (!comparison) return [];
  const seconds = (value: number | undefined): string => (value === undefined ? "-" : `${value} s`);
  const sides = (["live", "canary"] as const).map((side) => {
    const { count, updates, failures, medianSeconds, p95Seconds } = comparison[side];
    const failed = failures > 0 ? `${failures} (${percent(failures, count + updates + failures)})` : "0";
    return [side, `${count}`, seconds(medianSeconds), seconds(p95Seconds), `${updates}`, failed];
  });
  return [
    `The canary takes ${canary}% of the workers. In the last ${comparison.span}:`,
    ...table([["SIDE", "COLD STARTS", "MEDIAN", "P95", "UPDATES", "FAILED"], ...sides]),
  ];
}

function describeForms({ compactForms = [] }: Endpoint): string[] {
  return compactForms.flatMap(({ volume, readyBytes, storedBytes, pendingBytes }) => {
    const parts = [
      readyBytes > 0 && `${formatSize(readyBytes)} in ${formatSize(storedBytes)} (${percent(storedBytes, readyBytes)})`,
      pendingBytes > 0 && `${formatSize(pendingBytes)} still to code`,
    ];
    return readyBytes + pendingBytes > 0 ? `Compact form on ${volume}: ${joined(parts, ", and ")}.` : [];
  });
}

function describeFollowers({ followers = {} }: Endpoint): string | undefined {
  const counts = Object.entries(followers).map(([release, count]) => `${count} on ${release}`);
  return counts.length > 0 ? `Workers that follow it: ${counts.join(", ")}.` : undefined;
}

function describeDeltas({ deltas = [] }: Endpoint): string[] {
  return deltas.map(
    ({ volume, readyBytes, storedBytes }) =>
      `Deltas on ${volume}: ${formatSize(readyBytes)} in ${formatSize(storedBytes)} (${percent(storedBytes, readyBytes)}).`,
  );
}

function describeCompileCaches({ compileCaches }: Endpoint): string | undefined {
  if (!compileCaches) return undefined;
  const { count, bytes } = compileCaches;
  return `Compile caches are on. The live release has ${count > 0 ? `${count}, in ${formatSize(bytes)}` : "none yet"}.`;
}

export function describeEndpoint(endpoint: Endpoint): string[] {
  const { name, models, lazy, pin, allow, next, regions } = endpoint;
  const grid = [
    ["REGION", "LIVE", ...(next ? ["NEXT"] : []), "VOLUME", "USED"],
    ...regions.map((region) => [
      region.region,
      warmthCell(region.live),
      ...(region.next ? [warmthCell(region.next)] : []),
      region.volume,
      `${formatSize(region.usedBytes)} of ${formatSize(region.size)}`,
      region.awaitingDeletionBytes > 0 ? `and ${formatSize(region.awaitingDeletionBytes)} awaiting deletion` : "",
    ]),
  ];
  const problems = regions.flatMap(({ region, live, next, storeProblem }) => {
    const problem = next?.problem ?? live.problem;
    if (storeProblem && !problem) return [`${region} is down, so its workers read from elsewhere: ${storeProblem}`];
    if (problem) return [`${region} is held: ${problem}`];
    return next?.waiting ? [`${region} waits its turn: ${next.waiting}`] : [];
  });
  const traits = [
    lazy && "is lazy",
    endpoint.canary > 0 && `gives new releases to ${endpoint.canary}% of its workers first`,
    endpoint.compact === false && "has the compact form off",
    lazy && pin.length > 0 && `pins ${pin.join(", ")}`,
    allow.length > 0 && `allows ${allow.join(", ")}`,
  ];
  const body = [
    ...table(releaseRows(endpoint)),
    ...describeComparison(endpoint),
    ...(regions.length > 0 ? table(grid) : ["It has no regions, so workers read from the home volume."]),
    describeFollowers(endpoint),
    ...describeForms(endpoint),
    ...describeDeltas(endpoint),
    describeCompileCaches(endpoint),
    ...problems,
    ...endpoint.warnings,
    endpoint.rolledBack && ROLLBACK_HOLDS,
  ];
  return [joined([`${name} mounts ${models.join(", ")}`, ...traits], "; "), ...indented(body)];
}
