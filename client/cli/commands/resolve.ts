import type { Command } from "commander";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { oneOf, WORKER_DEFAULTS } from "../flags.ts";
import { invocationOf } from "../invocation.ts";

const ADDRESSES = {
  s3: ({ model, version }: MountedVersion): string => `s3://models/${model}/${version}/`,
  hf: ({ model, version }: MountedVersion): string => `hf://${model}@${version}`,
};

export function addResolveCommand(program: Command): void {
  const command = program
    .command("resolve")
    .summary("print the live release as pinned addresses")
    .description("print an endpoint's live release as addresses that are pinned to versions, one for each model")
    .argument("[endpoint]", `the endpoint ${WORKER_DEFAULTS.endpoint}`)
    .option(
      "--format <format>",
      "the addresses' form: s3 or hf (default: NAME@VERSION)",
      oneOf(["s3", "hf"], "formats"),
    );
  command.action(async (endpoint: string | undefined, { format }: { format?: keyof typeof ADDRESSES }) => {
    const { client, print } = invocationOf(command);
    const { release, models } = await client.resolve({ endpoint, paths: [], purpose: "list" });
    const pinned = models.map((mount) => ({
      ...mount,
      address: format ? ADDRESSES[format](mount) : `${mount.model}@${mount.version}`,
    }));
    print(
      { release, models: pinned },
      pinned.map(({ address }) => address),
    );
  });
}
