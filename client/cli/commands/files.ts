import { Option } from "commander";
import { MAX_URL_LIFETIME_MS } from "../../../protocol/limits.ts";
import { isPlace, parsePlace } from "../../../protocol/places.ts";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { Entry } from "../../../protocol/wire/files.ts";
import type { CopyOptions } from "../../library/files/copy.ts";
import type { ListOptions } from "../../library/files/places.ts";
import { type CliCommand, interruption } from "../command.ts";
import { checkedAsTyped, duration, nonEmpty, repeated } from "../flags.ts";
import { formatAmount, formatTime, table } from "../text.ts";
import { listVolumes } from "./volume.ts";

type Flags = CopyOptions & { ifMatch?: string };

const PLACE = "a local path, or vol://VOLUME/PATH";
const place = checkedAsTyped((text) => isPlace(nonEmpty(text)) && parsePlace(text));

const IF_ABSENT = "only if nothing is at the destination";

function ifMatchFlag(): Option {
  const meaning = "only if the destination is unchanged: it has this etag, from `ls --json`";
  return new Option("--if-match <etag>", meaning).conflicts("ifAbsent");
}

function entryRow(entry: Entry): string[] {
  if (entry.kind !== "file") return ["", "folder", entry.path];
  return [formatTime(entry.modifiedAt), formatSize(entry.size), entry.path];
}

export function addFiles(program: CliCommand): void {
  program
    .subcommand("ls", "list a folder, or with no place the volumes")
    .argument("[place]", PLACE, (text: string) => (/^vol:\/*$/.test(text) ? undefined : place(text)))
    .option("-r, --recursive", "list all the files below it")
    .withSearch("their path below it, at any depth")
    .run(async (call, typed: string | undefined, flags: ListOptions) => {
      if (typed === undefined) return listVolumes(call, flags);
      const entries = await call.client.list(typed, flags);
      call.print(entries, table(entries.map(entryRow)));
    });

  program
    .subcommand("cp", "copy files to, from or between volumes")
    .description("copy files to, from or between volumes, skipping what is unchanged")
    .argument("<from>", PLACE, place)
    .argument("<to>", `${PLACE}; a file goes into it if it is a folder or ends in a slash`, place)
    .option("--content-type <type>", "the type to store the files with (default: by each file's name)")
    .option("-r, --recursive", "copy what is in a folder")
    .option("--if-absent", IF_ABSENT)
    .addOption(ifMatchFlag())
    .withSelection()
    .run(async ({ client, view, print }, from: string, to: string, flags: Flags) => {
      const result = await client.copy(from, to, { ...flags, ...view, ifEtag: flags.ifMatch, signal: interruption() });
      const unchanged = result.unchanged > 0 ? `, ${counted(result.unchanged, "file")} unchanged` : "";
      const moved = `${formatSize(result.bytesTransferred)} transferred${unchanged}`;
      print(result, [`Copied ${formatAmount(result)} to ${to}: ${moved}.`]);
    });

  program
    .subcommand("mv", "move a file or a folder")
    .description("move a file or a folder; inside a global or network volume, atomically")
    .argument("<from>", PLACE, place)
    .argument("<to>", PLACE, place)
    .option("-r, --recursive", "has no effect, since a folder moves without it")
    .option("--if-absent", IF_ABSENT)
    .addOption(ifMatchFlag())
    .run(async ({ client, view, print }, from: string, to: string, { ifAbsent, ifMatch }: Flags) => {
      const result = await client.move(from, to, { ...view, ifAbsent, ifEtag: ifMatch, signal: interruption() });
      print(result, [`Moved ${formatAmount(result)} to ${to}.`]);
    });

  program
    .subcommand("rm", "delete files")
    .argument("<place...>", PLACE, repeated(place))
    .option("--if-match <etag>", "only if the file is unchanged: it has this etag")
    .option("-r, --recursive", "delete a folder with all that is in it")
    .run(async ({ client, print }, places: string[], { recursive, ifMatch }: Flags) => {
      const total = { files: 0, bytes: 0 };
      for (const typed of places) {
        const { files, bytes } = await client.remove(typed, { recursive, ifEtag: ifMatch });
        total.files += files;
        total.bytes += bytes;
      }
      print(total, [`Deleted ${formatAmount(total)}.`]);
    });

  program
    .subcommand("url", "print an expiring link to a file")
    .description("print an expiring link to a file, which needs no key and ends when the file changes or your key ends")
    .argument("<place>", "vol://VOLUME/PATH", checkedAsTyped(parsePlace))
    .option("--expires <duration>", "how long it works, up to 7d (default: the service's url_lifetime)", duration)
    .run(async (call, typed: string, { expires }: { expires?: number }) => {
      if (expires !== undefined && (expires < 1000 || expires > MAX_URL_LIFETIME_MS))
        call.command.error("--expires must be from 1s to 7d.");
      const link = await call.client.link(typed, { expiresInMs: expires && Math.round(expires) });
      call.print(link, [link.url]);
    });
}
