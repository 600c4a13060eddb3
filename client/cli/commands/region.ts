import type { Command } from "commander";
import { invocationOf } from "../invocation.ts";
import { table } from "../text.ts";

export function addRegionCommands(program: Command): void {
  const command = program
    .command("region")
    .description("list the regions")
    .command("list")
    .description("list the regions and their tiers");
  command.action(async () => {
    const { client, print } = invocationOf(command);
    const regions = await client.listRegions();
    const rows = regions.map(({ name, tiers, near }) => [name, tiers.join(",") || "-", near.join(",") || "-"]);
    print(
      regions,
      rows.length > 0 ? table([["REGION", "TIERS", "NEAR"], ...rows]) : ["The configuration has no regions."],
    );
  });
}
