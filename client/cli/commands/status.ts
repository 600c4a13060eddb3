import type { Command } from "commander";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { Endpoint, Warmth } from "../../../protocol/wire/endpoints.ts";
import { describeColdStarts, describeStuck } from "../health.ts";
import { type GlobalFlags, invocationOf } from "../invocation.ts";
import { ROLLBACK_HOLDS } from "../rollouts.ts";
import { formatModels, percent, table } from "../text.ts";

export const NO_ENDPOINTS = "There are no endpoints yet. `warmstart deploy` makes one.";

function releaseRows({ live, next, previous, recentPulls }: Endpoint): string[][] {
  const pullsOf = (id: string): string => `${counted(recentPulls[id] ?? 0, "pull")} in the last hour`;
  const current = [live, next, previous].flatMap((release) => release ?? []);
  const others = Object.keys(recentPulls).filter((id) => !current.some((release) => release.id === id));
  return [
    ...current.map(({ state, id, models, files, bytes }) => [
      state,
      id,
      pullsOf(id),
      formatModels(models),
      `${counted(files, "file")}, ${formatSize(bytes)}`,
    ]),
    ...others.map((id) => ["earlier", id, pullsOf(id)]),
  ];
}

function warmthCell({ warm, problem, waiting, readyBytes, bytes }: Warmth): string {
  const whyCold = problem ? "held" : waiting ? "waiting" : "warming";
  const word = warm ? (readyBytes === bytes ? "warm" : "on demand") : whyCold;
  return `${word} ${percent(readyBytes, bytes)}`;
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
  const problems = regions.flatMap(({ region, live, next }) => {
    const problem = next?.problem ?? live.problem;
    if (problem) return [`${region} is held: ${problem}`];
    return next?.waiting ? [`${region} waits its turn: ${next.waiting}`] : [];
  });
  const body = [
    ...table(releaseRows(endpoint)),
    ...(regions.length > 0 ? table(grid) : ["It has no regions, so workers read from the home volume."]),
    ...problems,
    ...endpoint.warnings,
    ...(endpoint.rolledBack ? [ROLLBACK_HOLDS] : []),
  ];
  const traits = [
    lazy && "is lazy",
    lazy && pin.length > 0 && `pins ${pin.join(", ")}`,
    allow.length > 0 && `allows ${allow.join(", ")}`,
  ];
  return [
    [`${name} mounts ${models.join(", ")}`, ...traits.filter(Boolean)].join("; "),
    ...body.map((line) => `  ${line}`),
  ];
}

export function addStatusCommand(program: Command): void {
  const command = program
    .command("status")
    .summary("show what is warm, and what is stuck")
    .description("show how warm each region is, how cold starts go, and what is stuck")
    .argument("[endpoint]", "only this endpoint (default: all of them)");
  command.action(async (name: string | undefined) => {
    const { client, print } = invocationOf(command);
    const endpoints = name === undefined ? await client.listEndpoints() : [await client.status(name.trim())];
    if (command.optsWithGlobals<GlobalFlags>().json) return print(name === undefined ? endpoints : endpoints[0], []);
    const [reported, stuck] = await Promise.all([client.coldStarts({ endpoint: name?.trim() }), client.stuck()]);
    const lines = endpoints.flatMap((endpoint) => {
      const figures = reported.endpoints.find((each) => each.endpoint === endpoint.name);
      return ["", ...describeEndpoint(endpoint), ...(figures ? [`  ${describeColdStarts(figures)}`] : [])];
    });
    print(undefined, [...(lines.length > 0 ? lines.slice(1) : [NO_ENDPOINTS]), ...describeStuck(stuck)]);
  });
}
