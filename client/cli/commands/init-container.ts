// The entry point of a Kubernetes init container. It takes its arguments as KServe gives them.

import { chmodSync, lstatSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { checkName, parseRef, refuseAs } from "../../../protocol/names.ts";
import { STATE_FOLDER } from "../../../protocol/paths.ts";
import { exitOnSignals } from "../../library/local/exit.ts";
import type { PullResult } from "../../library/pull/options.ts";
import type { ResolveTarget } from "../../library/pull/plans.ts";
import type { CliCommand } from "../command.ts";
import { nonEmpty, reading } from "../flags.ts";
import { describePull } from "./pull.ts";

const URI_FORMS = "warmstart://endpoints/NAME or warmstart://models/REF";

function parseUri(text: string): ResolveTarget {
  const [, kind, name = ""] = /^warmstart:\/\/(endpoints|models)\/(.+?)\/*$/.exec(text.trim()) ?? [];
  if (kind === undefined) refuseAs(text, "Warmstart URI", `Write it like ${URI_FORMS}.`);
  if (kind === "endpoints") return { endpoint: checkName(name, "endpoint") };
  parseRef(name);
  return { model: name };
}

interface Download {
  target: ResolveTarget;
  dir: string;
}

/** Adds the next word of `URI DIR URI DIR…`. A URI's `dir` is empty until its folder has been read. */
function addWord(word: string, before: Download[] = []): Download[] {
  const last = before.at(-1);
  if (last?.dir === "") return [...before.slice(0, -1), { ...last, dir: nonEmpty(word) }];
  return [...before, { target: reading(parseUri)(word), dir: "" }];
}

/** The pod's other containers run as other users, and a pack brings the modes that its files were published with. */
function makeReadable(folder: string): void {
  for (const name of readdirSync(folder).filter((each) => each !== STATE_FOLDER)) {
    const location = join(folder, name);
    const stats = lstatSync(location);
    // A volume may hold what others have put there, such as lost+found.
    if (stats.isSymbolicLink() || stats.uid !== process.geteuid?.()) continue;
    const needed = stats.mode & 0o100 ? 0o555 : 0o444;
    if ((stats.mode & needed) !== needed) chmodSync(location, (stats.mode & 0o7777) | needed);
    if (stats.isDirectory()) makeReadable(location);
  }
}

export function addInitContainer(program: CliCommand): void {
  program
    .subcommand("init-container", "pull for a Kubernetes pod, as KServe asks")
    .description("pull each URI into its folder, and make the files readable by every user of the pod")
    .argument("<uri-and-dir...>", `a URI, ${URI_FORMS}, and then its folder; may be repeated`, addWord)
    .run(async ({ client, command, view, print }, downloads: Download[]) => {
      if (downloads.at(-1)?.dir === "") command.error("Give a folder after each URI.");
      exitOnSignals();
      process.umask(0o022);
      const results: PullResult[] = [];
      const lines: string[] = [];
      for (const { target, dir } of downloads) {
        const result = await client.pull(dir, { ...target, ...view });
        makeReadable(dir);
        results.push(result);
        lines.push(describePull(dir, target, result));
      }
      print(results, lines);
    });
}
