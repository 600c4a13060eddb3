import { posix } from "node:path";
import type { Listed } from "../../../protocol/formats/inspect.ts";
import { speedHints } from "../../../protocol/hints.ts";
import { describeCredentials, describeLeftOut } from "../../../protocol/left-out.ts";
import { asFolder } from "../../../protocol/paths.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { Pack, Scan } from "../local/scan.ts";

/** What a publisher would want to know about a folder, though none of it stops the publish. */
export function hintsFor({ files, packs, leftOut, credentials, unmatched }: Scan<Listed>): string[] {
  return [
    ...unmatched,
    ...describeLeftOut(leftOut),
    ...describeCredentials(credentials),
    ...speedHints(files),
    ...packs.flatMap(linksOut),
  ];
}

function linksOut({ path: top, entries }: Pack): string[] {
  const leaving = entries.filter(({ path, target }) => {
    const inside = posix.join(posix.dirname(path.slice(asFolder(top).length)), target ?? "");
    return target?.startsWith("/") || /^\.\.(\/|$)/.test(inside);
  });
  if (!leaving[0]) return [];
  return [
    `${leaving[0].path} is a link that leads out of its pack (${counted(leaving.length, "link")} in all). Workers get the link, and not its target.`,
  ];
}
