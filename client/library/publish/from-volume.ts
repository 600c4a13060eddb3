import { inPages, inParallel } from "../../../protocol/batches.ts";
import type { Listed, Starts } from "../../../protocol/formats/inspect.ts";
import { REMOTE_STARTS } from "../../../protocol/formats/inspect.ts";
import type { Selection } from "../../../protocol/globs.ts";
import { selector } from "../../../protocol/globs.ts";
import {
  clutterAt,
  credentialFinder,
  isKeySuspect,
  isPrivateKey,
  KEY_HEADER_BYTES,
} from "../../../protocol/left-out.ts";
import type { Connections } from "../../../protocol/net/connections.ts";
import { asFolder, checkPath, comparePaths, isKey, withoutFilledFolders } from "../../../protocol/paths.ts";
import type { Place } from "../../../protocol/places.ts";
import { formatPlace } from "../../../protocol/places.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { HeldFile } from "../../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { filesAtPlace, signedFiles } from "../files/places.ts";
import type { Scan } from "../local/scan.ts";
import { checkNotEmpty, emptyScan } from "../local/scan.ts";
import { readRange } from "./ranges.ts";

const READS_AT_ONCE = 16;
/** Few enough that the last is read long before its URL expires. */
const SIGNED_AT_ONCE = 250;

export interface HeldSource extends HeldFile, Listed {}

/** Lists what a publish takes from a folder or a file on a volume, going by the names. */
export async function scanPlace(api: Api, place: Place, selection: Selection): Promise<Scan<HeldSource>> {
  const found = emptyScan<HeldSource>();
  const isSelected = selector(selection);
  const { files, markers } = await filesAtPlace(api, place);
  const marked = markers.map((path) => ({
    path: path.slice(asFolder(place.path).length, -1),
    kind: "folder" as const,
  }));
  const entries = withoutFilledFolders<{ path: string; kind?: "folder" }>([
    ...files.map(({ name }) => ({ path: name })),
    // A bucket may mark the place itself, or a folder with no name.
    ...marked.filter(({ path }) => isKey(`${path}/`)),
  ]);
  found.unmatched = describeUnmatched(
    selection.include,
    entries.map(({ path }) => path),
  );
  const credentialOf = credentialFinder(
    files.map(({ name }) => name),
    selection,
  );
  for (const { name: path, path: from, size, etag } of files) {
    const clutter = clutterAt(path);
    const credential = credentialOf(path);
    if (clutter !== undefined) found.leftOut.push(clutter);
    else if (!isSelected(path)) found.deselected.push(path);
    else if (credential !== undefined) found.credentials.push(credential);
    else {
      checkPath(path);
      found.files.push({ path, from, size, etag, location: formatPlace({ ...place, path: from }) });
    }
  }
  const isTaken = (path: string): boolean => isSelected(path) && !clutterAt(path) && !credentialOf(`${path}/`);
  found.emptyFolders = entries.flatMap(({ path, kind }) => (kind === "folder" && isTaken(path) ? [path] : []));
  checkNotEmpty(found, formatPlace(place), selection);
  return { ...found, leftOut: [...new Set(found.leftOut)], credentials: [...new Set(found.credentials)] };
}

/** Reads the starts of a volume's files, and as little of them as will do. */
export function startsOn(api: Api, volume: string, connections: Connections): Starts<HeldSource> {
  return {
    ...REMOTE_STARTS,
    async read({ from, size }, length, offset) {
      if (length === 0) return Buffer.alloc(0);
      return readRange(connections, (await signedFiles(api, volume, [from]))[0], size, length, offset);
    },
  };
}

/** Leaves out the files that start as a private key does, whatever their names. */
export async function withoutPrivateKeys(
  api: Api,
  place: Place,
  connections: Connections,
  found: Scan<HeldSource>,
  selection: Selection,
): Promise<Scan<HeldSource>> {
  const keys = new Set<string>();
  for (const page of inPages(
    found.files.filter((file) => isKeySuspect(file, selection)),
    SIGNED_AT_ONCE,
  )) {
    const signed = await signedFiles(
      api,
      place.volume,
      page.map(({ from }) => from),
    );
    const byPath = new Map(signed.map((file) => [file.path, file]));
    await inParallel(page, READS_AT_ONCE, async ({ path, from, size }) => {
      const read = (): Promise<Buffer> =>
        readRange(connections, byPath.get(from), size, Math.min(size, KEY_HEADER_BYTES));
      if (isPrivateKey(await read().catch(read).catch(read))) keys.add(path);
    });
  }
  const files = found.files.filter(({ path }) => !keys.has(path));
  const rest = { ...found, files, credentials: [...found.credentials, ...keys].sort(comparePaths) };
  checkNotEmpty(rest, formatPlace(place), selection);
  return rest;
}
