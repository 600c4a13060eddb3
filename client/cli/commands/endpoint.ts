import { describeCause } from "../../../protocol/causes.ts";
import type {
  Placement,
  PromoteRequest,
  Release,
  RollbackRequest,
  WarmRequest,
} from "../../../protocol/wire/endpoints.ts";
import type { WorkerRun } from "../../../protocol/wire/workers.ts";
import type { SearchOptions } from "../../library/api.ts";
import type { CliCommand, WaitFlags } from "../command.ts";
import { commaList, nonEmpty } from "../flags.ts";
import { describeEndpoint, describeRollout, followRollouts, NO_ENDPOINTS, ROLLBACK_HOLDS } from "../rollouts.ts";
import { formatFiles, formatModels, formatTime, listing, noneFound, table } from "../text.ts";

function describePlacement({ anywhere, mayRunIn, warmIn }: Placement): string {
  const near = `only in ${mayRunIn.join(", ") || "no region"}, since a model's home is a network volume`;
  const warm = warmIn.length > 0 ? `in ${warmIn.join(", ")}` : "nowhere";
  return `  Its workers may run ${anywhere ? "in any region" : near}. They would start warm ${warm}.`;
}

function describeCauses({ cause, switchedBy }: Release): string {
  // A deploy with --now both makes a release and switches to it.
  const later = switchedBy && switchedBy.at !== cause?.at ? [switchedBy] : [];
  return [...(cause ? [cause] : []), ...later].map(describeCause).join("; ") || "-";
}

export function addEndpoint(program: CliCommand): void {
  program
    .subcommand("promote", "make the canary the live release")
    .description("make the canary the live release; a second promote changes nothing")
    .argument("<endpoint>", "the endpoint's name")
    .option("--release <release>", "only if the canary is this release, such as the one that was tested")
    .withWait("the release is warm, and in compact form")
    .run(async ({ client, view, print }, name: string, flags: WaitFlags & PromoteRequest) => {
      const result = await client.promote(name, { release: flags.release?.trim() });
      const { release, from, changed } = result;
      const endpoint = flags.wait
        ? await client.wait({ endpoint: name, release }, { ...view, timeoutMs: flags.timeout })
        : result.endpoint;
      print({ ...result, endpoint }, [
        changed ? `Switched from ${from} to ${formatModels(endpoint.live.models)}.` : "Nothing changed.",
        describeRollout(endpoint, release),
      ]);
    });

  program
    .subcommand("rollback", "end the canary, or go back one release")
    .description(
      "end the canary; or cancel any rollout, and switch to the previous release at once; a second rollback changes nothing",
    )
    .argument("<endpoint>", "the endpoint's name")
    .option("--to <release>", "switch to this release instead; naming the live one only cancels the rollout")
    .option(
      "--if-releases <release,...>",
      "only if these are the live release and, if there is one, the next",
      commaList,
    )
    .withWait("the release is warm, and in compact form")
    .run(
      async ({ client, view, print }, name: string, { to, ifReleases, wait, timeout }: WaitFlags & RollbackRequest) => {
        const result = await client.rollback(name, { to: to?.trim(), ifReleases });
        const { release, from, cancelled } = result;
        const endpoint = wait
          ? await client.wait({ endpoint: name, release }, { ...view, timeoutMs: timeout })
          : result.endpoint;
        print({ ...result, endpoint }, [
          cancelled && `Cancelled the rollout of ${cancelled}.`,
          release !== from && `Switched from ${from} to ${formatModels(endpoint.live.models)}.`,
          describeRollout(endpoint, release),
          endpoint.rolledBack && ROLLBACK_HOLDS,
          result.notInStandby,
        ]);
      },
    );

  program
    .subcommand("warm", "fill a lazy endpoint's regions ahead of a burst")
    .description("fill a lazy endpoint's regions now, ahead of a burst")
    .argument("<endpoint>", "the endpoint's name")
    .withSelection()
    .withWait("the files are in every region")
    .run(async (call, name: string, { include, exclude, ...flags }: WarmRequest & WaitFlags) => {
      const rollout = await call.client.warm(name, { include, exclude });
      for (const warning of rollout.warnings ?? []) call.view.onNote(warning);
      await followRollouts(call, [rollout], flags);
      const state = flags.wait ? "the files are warm." : `warming. Watch it with: warmstart status ${name}`;
      call.print(rollout, [`${name}: ${state}`]);
    });

  const group = program.subcommand("endpoint", "list, show and delete endpoints");

  group
    .subcommand("list", "list the endpoints")
    .withSearch("their name")
    .run(async ({ client, print }, flags: SearchOptions) => {
      const all = await client.listEndpoints(flags);
      const rows = all.map(({ name, live, next, models, regions }) => {
        const regionNames = regions.map(({ region }) => region).join(",");
        return [name, live.id, next?.id ?? "-", models.join(","), regionNames || "-"];
      });
      print(all, listing(["ENDPOINT", "LIVE", "NEXT", "MOUNTS", "REGIONS"], rows, noneFound(flags, NO_ENDPOINTS)));
    });

  group
    .subcommand("show", "show an endpoint, with its past releases")
    .argument("<endpoint>", "the endpoint's name")
    .run(async ({ client, print }, name: string) => {
      const [status, releases] = [await client.status(name), await client.listReleases(name)];
      const rows = releases.map((each) => [
        each.id,
        each.state,
        formatTime(each.createdAt),
        formatFiles(each),
        formatModels(each.models),
        each.liveAt ? formatTime(each.liveAt) : "-",
        describeCauses(each),
      ]);
      const history = table([["RELEASE", "STATE", "MADE", "SIZE", "MODELS", "WENT LIVE", "CAUSE"], ...rows]);
      print({ ...status, releases }, [
        ...describeEndpoint(status),
        describePlacement(status.placement),
        "",
        ...history,
      ]);
    });

  group
    .subcommand("workers", "show which release each worker ran and when, the latest first")
    .argument("<endpoint>", "the endpoint's name")
    .option("--worker <id>", "only this worker", nonEmpty)
    .option("--release <release>", "only this release", nonEmpty)
    .run(async ({ client, print }, name: string, filter: { worker?: string; release?: string }) => {
      const runs: WorkerRun[] = [];
      for await (const run of client.workers(name, filter)) runs.push(run);
      const rows = runs.map(({ worker, release, region = "-", since, lastSeen, following }) => {
        return [worker, release, region, formatTime(since), following ? "now, following" : formatTime(lastSeen)];
      });
      const none = `No ${filter.worker || filter.release ? "such " : ""}worker has pulled or followed it in the last 30 days.`;
      print(runs, listing(["WORKER", "RELEASE", "REGION", "SINCE", "LAST SEEN"], rows, none));
    });

  group
    .subcommand("delete", "delete an endpoint and its worker keys; models and volumes stay")
    .argument("<endpoint>", "the endpoint's name")
    .run(async ({ client, print }, name: string) => {
      const deleted = await client.deleteEndpoint(name);
      print(deleted, [`Deleted the endpoint "${name}" and its worker keys.`, deleted.notInStandby]);
    });
}
