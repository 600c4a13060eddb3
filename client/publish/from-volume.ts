import { posix } from "node:path";
import type { Connections } from "../../net/connections.ts";
import type { Head } from "../../net/reply-parser.ts";
import { inPages, inParallel } from "../../protocol/batches.ts";
import { credentialFinder, isKeySuspect, isPrivateKey, KEY_HEADER_BYTES } from "../../protocol/credentials.ts";
import type { Listed, Starts } from "../../protocol/formats/inspect.ts";
import { REMOTE_STARTS } from "../../protocol/formats/inspect.ts";
import type { Selection } from "../../protocol/globs.ts";
import { selector } from "../../protocol/globs.ts";
import { checkPath, comparePaths, foldersOf } from "../../protocol/paths.ts";
import type { Place } from "../../protocol/places.ts";
import { formatPlace } from "../../protocol/places.ts";
import type { SignedFile } from "../../protocol/wire/files.ts";
import type { HeldFile } from "../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { checkHead } from "../download/faults.ts";
import { filesAtPlace, signedFiles } from "../files/places.ts";
import type { Scan } from "../local/scan.ts";
import { CLUTTER, checkNotEmpty } from "../local/scan.ts";

const READ_MS = 30_000;
const READS_AT_ONCE = 16;
/** Few enough that the last is read long before its URL expires. */
const SIGNED_AT_ONCE = 250;

export interface HeldSource extends HeldFile, Listed {}

/** Lists what a publish takes from a folder or a file on a volume, going by the names. */
export async function scanPlace(api: Api, place: Place, selection: Selection): Promise<Scan<HeldSource>> {
  const found: Scan<HeldSource> = { files: [], packs: [], leftOut: [], credentials: [], deselected: [] };
  const isSelected = selector(selection);
  const { files } = await filesAtPlace(api, place);
  const credentialOf = credentialFinder(
    files.map(({ name }) => name),
    selection,
  );
  for (const { name: path, path: from, size, etag } of files) {
    const clutter = [...foldersOf(path), path].find((each) => CLUTTER.has(posix.basename(each)));
    const credential = credentialOf(path);
    if (clutter !== undefined) found.leftOut.push(clutter);
    else if (!isSelected(path)) found.deselected.push(path);
    else if (credential !== undefined) found.credentials.push(credential);
    else {
      checkPath(path);
      found.files.push({ path, from, size, etag, location: formatPlace({ ...place, path: from }) });
    }
  }
  checkNotEmpty(found, formatPlace(place), selection);
  return { ...found, leftOut: [...new Set(found.leftOut)], credentials: [...new Set(found.credentials)] };
}

async function readStart(
  connections: Connections,
  file: SignedFile | undefined,
  size: number,
  length: number,
): Promise<Buffer> {
  const [source] = file?.sources ?? [];
  const pieces: Buffer[] = [];
  const receiver = {
    head: (head: Head) => checkHead(head, 0, length - 1, size),
    body: (bytes: Buffer) => pieces.push(Buffer.from(bytes)),
  };
  const headers = { ...source?.headers, range: `bytes=0-${length - 1}` };
  await connections.get(new URL(source?.url ?? ""), headers, receiver, AbortSignal.timeout(READ_MS));
  return Buffer.concat(pieces);
}

/** Reads the starts of a volume's files, and as little of them as will do. */
export function startsOn(api: Api, volume: string, connections: Connections): Starts<HeldSource> {
  return {
    ...REMOTE_STARTS,
    async read({ from, size }, length) {
      if (length === 0) return Buffer.alloc(0);
      return readStart(connections, (await signedFiles(api, volume, [from]))[0], size, length);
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
        readStart(connections, byPath.get(from), size, Math.min(size, KEY_HEADER_BYTES));
      if (isPrivateKey(await read().catch(read).catch(read))) keys.add(path);
    });
  }
  const files = found.files.filter(({ path }) => !keys.has(path));
  const rest = { ...found, files, credentials: [...found.credentials, ...keys].sort(comparePaths) };
  checkNotEmpty(rest, formatPlace(place), selection);
  return rest;
}
