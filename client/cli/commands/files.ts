import type { Command } from "commander";
import { Option } from "commander";
import { MAX_URL_LIFETIME_MS } from "../../../protocol/limits.ts";
import { isPlace, parsePlace } from "../../../protocol/places.ts";
import { counted, formatSize, parseDuration } from "../../../protocol/quantities.ts";
import type { FileCount } from "../../../protocol/wire/files.ts";
import type { CopyOptions } from "../../library/files/copy.ts";
import { checkedAsTyped, nonEmpty, reading, repeated, withSelection } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { formatTime, table } from "../text.ts";
import { stopSignal } from "./service.ts";
import { volumeTable } from "./volume.ts";

interface ConditionFlags {
  ifAbsent?: boolean;
  ifMatch?: string;
}

const PLACE = "a local path, or vol://VOLUME/PATH";
const place = checkedAsTyped((text) => isPlace(nonEmpty(text)) && parsePlace(text));

function withRecursion(command: Command, what: string): Command {
  return command.option("-r, --recursive", what);
}

function withConditions(command: Command): Command {
  return command
    .option("--if-absent", "only if nothing is at the destination")
    .addOption(
      new Option(
        "--if-match <etag>",
        "only if the destination is unchanged: it has this etag, from `ls --json`",
      ).conflicts("ifAbsent"),
    );
}

/** So that an interrupted transfer removes its drafts. */
function interruption(): AbortSignal {
  const interrupt = new AbortController();
  void stopSignal().then(() => interrupt.abort(new Error("It was interrupted.")));
  return interrupt.signal;
}

function amount({ files, bytes }: FileCount): string {
  return `${counted(files, "file")} (${formatSize(bytes)})`;
}

function addList(program: Command): void {
  const command = program
    .command("ls")
    .description("list a folder, or with no place the volumes")
    .argument("[place]", PLACE, (text: string) => (/^vol:\/*$/.test(text) ? undefined : place(text)));
  withRecursion(command, "list all the files below it").action(
    async (typed: string | undefined, flags: { recursive?: boolean }) => {
      const { client, print } = invocationOf(command);
      if (typed === undefined) {
        const volumes = await client.listVolumes();
        return print(volumes, volumeTable(volumes));
      }
      const entries = await client.list(typed, flags);
      const rows = entries.map((entry) =>
        entry.kind === "file"
          ? [formatTime(entry.modifiedAt), formatSize(entry.size), entry.path]
          : ["", "folder", entry.path],
      );
      print(entries, table(rows));
    },
  );
}

function addCopy(program: Command): void {
  const command = program
    .command("cp")
    .summary("copy files to, from or between volumes")
    .description("copy files to, from or between volumes, skipping what is unchanged")
    .argument("<from>", PLACE, place)
    .argument("<to>", `${PLACE}; a file goes into it if it is a folder or ends in a slash`, place)
    .option("--content-type <type>", "the type to store the files with (default: by each file's name)");
  withSelection(withConditions(withRecursion(command, "copy what is in a folder")));
  command.action(async (from: string, to: string, flags: CopyOptions & ConditionFlags) => {
    const { client, view, print } = invocationOf(command);
    const result = await client.copy(from, to, { ...flags, ...view, ifEtag: flags.ifMatch, signal: interruption() });
    const unchanged = result.unchanged > 0 ? `, ${counted(result.unchanged, "file")} unchanged` : "";
    print(result, [
      `Copied ${amount(result)} to ${to}: ${formatSize(result.bytesTransferred)} transferred${unchanged}.`,
    ]);
  });
}

function addMove(program: Command): void {
  const command = program
    .command("mv")
    .summary("move a file or a folder")
    .description("move a file or a folder; inside a global or network volume, atomically")
    .argument("<from>", PLACE, place)
    .argument("<to>", PLACE, place);
  withConditions(withRecursion(command, "has no effect, since a folder moves without it")).action(
    async (from: string, to: string, flags: ConditionFlags) => {
      const { client, view, print } = invocationOf(command);
      const result = await client.move(from, to, {
        ...view,
        ifAbsent: flags.ifAbsent,
        ifEtag: flags.ifMatch,
        signal: interruption(),
      });
      print(result, [`Moved ${amount(result)} to ${to}.`]);
    },
  );
}

function addRemove(program: Command): void {
  const command = program
    .command("rm")
    .description("delete files")
    .argument("<place...>", PLACE, repeated(place))
    .option("--if-match <etag>", "only if the file is unchanged: it has this etag");
  withRecursion(command, "delete a folder with all that is in it");
  command.action(async (places: string[], { recursive, ifMatch }: ConditionFlags & { recursive?: boolean }) => {
    const { client, print } = invocationOf(command);
    const total = { files: 0, bytes: 0 };
    for (const typed of places) {
      const { files, bytes } = await client.remove(typed, { recursive, ifEtag: ifMatch });
      total.files += files;
      total.bytes += bytes;
    }
    print(total, [`Deleted ${amount(total)}.`]);
  });
}

function addUrl(program: Command): void {
  const command = program
    .command("url")
    .summary("print an expiring link to a file")
    .description("print an expiring link to a file, which needs no key and ends when the file changes or your key ends")
    .argument("<place>", "vol://VOLUME/PATH", checkedAsTyped(parsePlace))
    .option(
      "--expires <duration>",
      "how long it works, up to 7d (default: the service's url_lifetime)",
      reading(parseDuration),
    );
  command.action(async (typed: string, { expires }: { expires?: number }) => {
    if (expires !== undefined && (expires < 1000 || expires > MAX_URL_LIFETIME_MS))
      command.error("--expires must be from 1s to 7d.");
    const { client, print } = invocationOf(command);
    const link = await client.link(typed, { expiresInMs: expires && Math.round(expires) });
    print(link, [link.url]);
  });
}

export function addFileCommands(program: Command): void {
  for (const add of [addList, addCopy, addMove, addRemove, addUrl]) add(program);
}
