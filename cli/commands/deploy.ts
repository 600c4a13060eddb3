import type { Command } from "commander";
import { checkName, parseMount, TIERS } from "../../protocol/names.ts";
import { parseSize } from "../../protocol/quantities.ts";
import type { DeployRequest } from "../../protocol/wire/endpoints.ts";
import { checkedBy, commaList, oneOf, reading, repeated, type WaitFlags, withWait } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { followRollouts } from "../rollouts.ts";

type Flags = Omit<DeployRequest, "models"> & WaitFlags & { model?: string[] };

export function addDeployCommand(program: Command): void {
  const command = program
    .command("deploy")
    .description("create or update an endpoint; flags that are left out keep their values")
    .argument(
      "<endpoint>",
      "its name",
      checkedBy((name) => checkName(name, "endpoint")),
    )
    .option(
      "--model <ref[=subdir]>",
      "what its workers get; may be repeated. A tag is followed",
      repeated(checkedBy(parseMount)),
    )
    .option("--regions <r,r>", "where it is kept warm", commaList)
    .option(
      "--volume-size <size>",
      "of each region's network volume (default: 3x the release, 10GB or more)",
      reading(parseSize),
    )
    .option("--tier <tier>", TIERS.join(" or "), oneOf(TIERS, "tiers"))
    .option("--lazy", "switch at once, and fill each file when a worker first asks for it")
    .option("--no-lazy", "keep the whole release warm (default)");
  withWait(command, "the release is live and, unless lazy, warm").action(async (name: string, flags: Flags) => {
    const invocation = invocationOf(command);
    const { client, view, print } = invocation;
    const { model: models, wait, timeout: _, ...request } = flags;
    const deployment = await client.deploy(name, { ...request, models });
    for (const note of deployment.notes) view.onNote(note);
    const lines = await followRollouts(invocation, [{ endpoint: name, release: deployment.release }], flags);
    const endpoint = wait ? await client.status(name) : deployment.endpoint;
    print({ ...deployment, endpoint }, deployment.changed ? lines : ["Nothing changed.", ...lines]);
  });
}
