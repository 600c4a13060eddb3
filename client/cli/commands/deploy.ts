import { Option } from "commander";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkName, parseMount, TIERS } from "../../../protocol/names.ts";
import type { DeployRequest, Endpoint } from "../../../protocol/wire/endpoints.ts";
import { keptOut, rolloutFailure } from "../../library/wait.ts";
import type { CliCommand, Invocation, WaitFlags } from "../command.ts";
import { checkedBy, commaList, globList, percentage, size } from "../flags.ts";
import { describeEndpoint, followRollouts, ROLLBACK_HOLDS } from "../rollouts.ts";

type Flags = Omit<DeployRequest, "models"> & WaitFlags & { model?: string[] };

const endpointName = checkedBy((name) => checkName(name, "endpoint"));

/** A release that cannot fit will not get warm by waiting, so a pipeline should hear of it now. */
function checkFits({ name, live, next, regions }: Endpoint, isDryRun: boolean | undefined): void {
  const tight = regions
    .map((region) => ({ region: region.region, ...(region.next ?? region.live) }))
    .filter(({ neededBytes }) => neededBytes);
  const [worst] = tight.sort((a, b) => (b.neededBytes ?? 0) - (a.neededBytes ?? 0));
  if (!worst) return;
  const meanwhile = next
    ? `The rollout is held until then, and ${live.id} keeps serving.`
    : "Until then, workers read what does not fit from the home volume.";
  const message = `"${name}" does not fit in ${tight.map(({ region }) => region).join(", ")}. ${worst.problem}`;
  if (isDryRun) throw new WarmstartError("rollout_failed", message, "Nothing was changed.");
  throw rolloutFailure("held", message, meanwhile);
}

async function deploy(call: Invocation, name: string, flags: Flags): Promise<void> {
  const { client, view, print } = call;
  const { model: models, wait, timeout: _, ...request } = flags;
  const deployment = await client.deploy(name, { ...request, models });
  if (!flags.dryRun) call.done = { endpoint: name, release: deployment.release, changed: deployment.changed };
  for (const note of deployment.notes) view.onNote(note);
  checkFits(deployment.endpoint, flags.dryRun);
  if (flags.dryRun) {
    const heading = deployment.changed ? "It would become:" : "Nothing would change:";
    return print(deployment, [heading, ...describeEndpoint(deployment.endpoint)]);
  }
  const lines = await followRollouts(call, [{ endpoint: name, release: deployment.release }], flags);
  const endpoint = wait ? await client.status(name) : deployment.endpoint;
  if (wait && models && endpoint.rolledBack)
    throw keptOut(name, `a version that ${endpoint.models.join(" or ")} names`);
  print({ ...deployment, endpoint }, [
    !deployment.changed && "Nothing changed.",
    ...lines,
    endpoint.rolledBack && ROLLBACK_HOLDS,
  ]);
}

export function addDeploy(program: CliCommand): void {
  program
    .subcommand("deploy", "create or update an endpoint")
    .description("create or update an endpoint; flags that are left out keep their values")
    .argument("<endpoint>", "the endpoint's name", endpointName)
    .repeatable(
      "--model <ref[=subdir]>",
      "a model that its workers get, in SUBDIR if given; a tag is followed",
      checkedBy(parseMount),
    )
    .addOption(
      new Option("--from <endpoint>", "in place of --model: exactly the versions that this endpoint has live")
        .argParser(endpointName)
        .conflicts("model"),
    )
    .option(
      "--canary <percent>",
      "give each new release to this share of the workers, until promote or rollback; 0 turns that off (default)",
      percentage,
    )
    .option("--regions <region,...>", "the regions that it is kept warm in", commaList)
    .option(
      "--volume-size <size>",
      "the size of each region's network volume (default: three times the release, and 10GB at least)",
      size,
    )
    .choice("--tier <tier>", `the tier of those volumes: ${TIERS.join(" or ")}`, TIERS)
    .option("--lazy", "switch at once, and fill each file when a worker first asks for it")
    .option("--no-lazy", "keep the whole release warm (default)")
    .option("--compact", "also keep weights in a compact form, which pulls faster (default)")
    .option("--no-compact", "keep and serve only the plain files")
    .option("--compile-cache", "let its workers save what they compile, for its later workers to run")
    .option("--no-compile-cache", "keep no compile caches, and delete those that it has (default)")
    .option("--pin <glob>", "with --lazy, files that are kept warm; may be repeated, and '' clears the list", globList)
    .option(
      "--allow <model-glob>",
      "other models that its workers may pull on demand; may be repeated, and '' clears the list",
      globList,
    )
    .option("--now", "switch, or start the canary, first, and fill afterwards")
    .option("--dry-run", "say what would happen, and whether it fits")
    .withWait("the release is live and, unless lazy, warm and in compact form; or until it is a warm canary")
    .run(deploy);
}
