import { shortVersion } from "../../../protocol/names.ts";
import type { Match } from "../../../protocol/wire/search.ts";
import type { CliCommand } from "../command.ts";
import { nonEmpty, wholeNumber } from "../flags.ts";
import { listing } from "../text.ts";

function matchRow({ kind, name, volume, model, version = "" }: Match): string[] {
  return [kind, volume ? `vol://${volume}/${name}` : name, model ? `in ${model}@${shortVersion(version)}` : ""];
}

export function addSearch(program: CliCommand): void {
  program
    .subcommand("search", "find models, endpoints, volumes and files")
    .argument("<text>", "a part of a name or a path, in any case", nonEmpty)
    .option("--limit <count>", "how many of each kind (default: 10)", wholeNumber(1, 100))
    .run(async ({ client, print }, text: string, flags: { limit?: number }) => {
      const matches = await client.search(text, flags);
      const lines = listing(["KIND", "NAME"], matches.items.map(matchRow), "Nothing has that in its name.");
      print(matches, [...lines, matches.more && "There may be more."]);
    });
}
