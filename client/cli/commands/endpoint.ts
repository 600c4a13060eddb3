import type { Command } from "commander";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { Placement, WarmRequest } from "../../../protocol/wire/endpoints.ts";
import { type WaitFlags, withSelection, withWait } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { describeRollout, followRollouts, ROLLBACK_HOLDS } from "../rollouts.ts";
import { formatModels, formatTime, table } from "../text.ts";
import { describeEndpoint, NO_ENDPOINTS } from "./status.ts";

function addRollback(program: Command): void {
  const command = program
    .command("rollback")
    .summary("switch back to the previous release")
    .description("cancel any rollout, and switch to the previous release at once; a second rollback changes nothing")
    .argument("<endpoint>", "the endpoint's name")
    .option("--to <release>", "switch to this release instead; naming the live one only cancels the rollout");
  command.action(async (name: string, { to }: { to?: string }) => {
    const { client, print } = invocationOf(command);
    const result = await client.rollback(name, { to: to?.trim() });
    const { release, from, cancelled, endpoint } = result;
    print(result, [
      ...(cancelled ? [`Cancelled the rollout of ${cancelled}.`] : []),
      ...(release === from ? [] : [`Switched from ${from} to ${formatModels(endpoint.live.models)}.`]),
      describeRollout(endpoint, release),
      ...(endpoint.rolledBack ? [ROLLBACK_HOLDS] : []),
    ]);
  });
}

function addWarm(program: Command): void {
  const command = program
    .command("warm")
    .summary("fill a lazy endpoint's regions ahead of a burst")
    .description("fill a lazy endpoint's regions now, ahead of a burst")
    .argument("<endpoint>", "the endpoint's name");
  withWait(withSelection(command), "the files are in every region");
  command.action(async (name: string, { include, exclude, ...flags }: WarmRequest & WaitFlags) => {
    const invocation = invocationOf(command);
    const rollout = await invocation.client.warm(name, { include, exclude });
    for (const warning of rollout.warnings ?? []) invocation.view.onNote(warning);
    await followRollouts(invocation, [rollout], flags);
    invocation.print(rollout, [
      flags.wait ? `${name}: the files are warm.` : `${name}: warming. Watch it with: warmstart status ${name}`,
    ]);
  });
}

function addList(endpoint: Command): void {
  const command = endpoint.command("list").description("list the endpoints");
  command.action(async () => {
    const { client, print } = invocationOf(command);
    const all = await client.listEndpoints();
    const rows = all.map(({ name, live, next, models, regions }) => [
      name,
      live.id,
      next?.id ?? "-",
      models.join(","),
      regions.map(({ region }) => region).join(",") || "-",
    ]);
    print(
      all,
      rows.length > 0 ? table([["ENDPOINT", "LIVE", "WARMING", "MOUNTS", "REGIONS"], ...rows]) : [NO_ENDPOINTS],
    );
  });
}

function describePlacement({ anywhere, mayRunIn, warmIn }: Placement): string[] {
  const where = anywhere
    ? "in any region"
    : `only in ${mayRunIn.join(", ") || "no region"}, since a model's home is a network volume`;
  return [
    `  Its workers may run ${where}. They would start warm ${warmIn.length > 0 ? `in ${warmIn.join(", ")}` : "nowhere"}.`,
  ];
}

function addShow(endpoint: Command): void {
  const command = endpoint
    .command("show")
    .description("show an endpoint, with its past releases")
    .argument("<endpoint>", "the endpoint's name");
  command.action(async (name: string) => {
    const { client, print } = invocationOf(command);
    const [status, releases] = [await client.status(name), await client.listReleases(name)];
    const rows = releases.map(({ id, state, createdAt, models, files, bytes }) => [
      id,
      state,
      formatTime(createdAt),
      `${counted(files, "file")}, ${formatSize(bytes)}`,
      formatModels(models),
    ]);
    print({ ...status, releases }, [
      ...describeEndpoint(status),
      ...describePlacement(status.placement),
      "",
      ...table([["RELEASE", "STATE", "MADE", "SIZE", "MODELS"], ...rows]),
    ]);
  });
}

function addDelete(endpoint: Command): void {
  const command = endpoint
    .command("delete")
    .description("delete an endpoint and its worker keys; models and volumes stay")
    .argument("<endpoint>", "the endpoint's name");
  command.action(async (name: string) => {
    const { client, print } = invocationOf(command);
    await client.deleteEndpoint(name);
    print({ name }, [`Deleted the endpoint "${name}" and its worker keys.`]);
  });
}

export function addEndpointCommands(program: Command): void {
  addRollback(program);
  addWarm(program);
  const endpoint = program.command("endpoint").description("list, show and delete endpoints");
  for (const add of [addList, addShow, addDelete]) add(endpoint);
}
