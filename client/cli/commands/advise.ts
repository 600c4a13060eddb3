import { posix } from "node:path";
import { groupBy } from "../../../protocol/batches.ts";
import { isClutter } from "../../../protocol/left-out.ts";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import { quoted } from "../../../protocol/shell.ts";
import { type Advice, advise, CREDENTIALS } from "../../library/advice.ts";
import type { CliCommand } from "../command.ts";
import { nonEmpty } from "../flags.ts";
import { indented, table } from "../text.ts";

const HEADINGS: Record<Advice["place"], string> = {
  global: "Publish to a global volume:",
  pack: "Pack:",
  local: "Keep local:",
};
const MOST_LISTED = 10;

function describePlace(advice: Advice[]): string[] {
  return [...groupBy(advice, ({ reason }) => reason)].flatMap(([reason, all]) => {
    const rows = all.map(({ path, files, bytes }) => [path, counted(files, "file"), formatSize(bytes)]);
    const more = all.length > MOST_LISTED && `and ${all.length - MOST_LISTED} more`;
    return indented([...table(rows.slice(0, MOST_LISTED)), more, `  ${reason}`]);
  });
}

function publishLine(dir: string, advice: Advice[]): string {
  const flags = advice.flatMap(({ path, place, reason }) => {
    if (place === "pack") return [`--pack ${quoted(path)}`];
    const isLeftOut = isClutter(posix.basename(path)) || reason === CREDENTIALS;
    return place === "local" && !isLeftOut ? [`--exclude ${quoted(`./${path}`)}`] : [];
  });
  return [`warmstart publish ${quoted(dir)} MODEL`, ...flags].join(" ");
}

export function addAdvise(program: CliCommand): void {
  program
    .subcommand("advise", "say where the files of a folder belong")
    .description("say what in a folder belongs on a global volume, what to pack, and what to keep local")
    .argument("<dir>", "a folder on this machine", nonEmpty)
    .run(async ({ print }, dir: string) => {
      const advice = await advise(dir);
      const sections = Object.entries(HEADINGS).flatMap(([place, heading]) => {
        const lines = describePlace(advice.filter((each) => each.place === place));
        return lines.length > 0 ? [heading, ...lines, ""] : [];
      });
      const hasAny = advice.some(({ place }) => place !== "local");
      print(advice, [...sections, hasAny ? publishLine(dir, advice) : "There is nothing here to publish."]);
    });
}
