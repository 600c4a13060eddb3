import { posix } from "node:path";
import type { Connections } from "../../net/connections.ts";
import type { Head } from "../../net/reply-parser.ts";
import type { Listed, Starts } from "../../protocol/formats/inspect.ts";
import { REMOTE_STARTS } from "../../protocol/formats/inspect.ts";
import type { Selection } from "../../protocol/globs.ts";
import { selector } from "../../protocol/globs.ts";
import { checkPath, foldersOf } from "../../protocol/paths.ts";
import type { Place } from "../../protocol/places.ts";
import { formatPlace } from "../../protocol/places.ts";
import type { HeldFile } from "../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { checkHead } from "../download/faults.ts";
import { filesAtPlace, signedFiles } from "../files/places.ts";
import type { Scan } from "../local/scan.ts";
import { CLUTTER, checkNotEmpty } from "../local/scan.ts";

const READ_MS = 30_000;

export interface HeldSource extends HeldFile, Listed {}

/** Lists what a publish takes from a folder or a file on a volume. */
export async function scanPlace(api: Api, place: Place, selection: Selection): Promise<Scan<HeldSource>> {
  const found: Scan<HeldSource> = { files: [], packs: [], leftOut: [], deselected: [] };
  const isSelected = selector(selection);
  for (const { name: path, path: from, size, etag } of (await filesAtPlace(api, place)).files) {
    const clutter = [...foldersOf(path), path].find((each) => CLUTTER.has(posix.basename(each)));
    if (clutter !== undefined) found.leftOut.push(clutter);
    else if (!isSelected(path)) found.deselected.push(path);
    else {
      checkPath(path);
      found.files.push({ path, from, size, etag, location: formatPlace({ ...place, path: from }) });
    }
  }
  checkNotEmpty(found, formatPlace(place), selection);
  return { ...found, leftOut: [...new Set(found.leftOut)] };
}

/** Reads the starts of a volume's files, and as little of them as will do. */
export function startsOn(api: Api, volume: string, connections: Connections): Starts<HeldSource> {
  return {
    ...REMOTE_STARTS,
    async read({ from, size }, length) {
      if (length === 0) return Buffer.alloc(0);
      const [source] = (await signedFiles(api, volume, [from]))[0]?.sources ?? [];
      const pieces: Buffer[] = [];
      const receiver = {
        head: (head: Head) => checkHead(head, 0, length - 1, size),
        body: (bytes: Buffer) => pieces.push(Buffer.from(bytes)),
      };
      const headers = { ...source?.headers, range: `bytes=0-${length - 1}` };
      await connections.get(new URL(source?.url ?? ""), headers, receiver, AbortSignal.timeout(READ_MS));
      return Buffer.concat(pieces);
    },
  };
}
