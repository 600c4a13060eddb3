import { inPages, inParallel } from "../../../protocol/batches.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { inspect, type Listed, REMOTE_STARTS } from "../../../protocol/formats/inspect.ts";
import { type Selection, selector } from "../../../protocol/globs.ts";
import {
  clutterAt,
  credentialFinder,
  isKeySuspect,
  isPrivateKey,
  KEY_HEADER_BYTES,
} from "../../../protocol/left-out.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, checkPath, comparePaths, isKey, withoutFilledFolders } from "../../../protocol/paths.ts";
import { formatPlace, type Place, parsePlace } from "../../../protocol/places.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { HeldFile } from "../../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { readRange } from "../download/faults.ts";
import { filesAtPlace, signedFiles } from "../files/places.ts";
import { checkNotEmpty, emptyScan, type Scan } from "../local/scan.ts";
import { deliver } from "../upload/deliver.ts";
import { addEmptyFolders, type Draft, type Published, unreadable } from "./draft.ts";
import { hintsFor } from "./hints.ts";

const READS_AT_ONCE = 16;
/** Few enough that the last is read long before its URL expires. */
const SIGNED_AT_ONCE = 250;

interface HeldSource extends HeldFile, Listed {}

/** Lists what a publish takes from a folder or a file on a volume, going by the names. */
export async function scanPlace(api: Api, typed: string, selection: Selection): Promise<Scan<HeldSource>> {
  const found = emptyScan<HeldSource>();
  const isSelected = selector(selection);
  const place = parsePlace(typed);
  const { files, markers } = await filesAtPlace(api, typed);
  const names = files.map(({ name }) => name);
  const folders = markers
    .map((marker) => marker.slice(asFolder(place.path).length, -1))
    // A bucket may mark the place itself, or a folder with no name.
    .filter((path) => isKey(`${path}/`))
    .map((path) => ({ path, kind: "folder" as const }));
  const entries = withoutFilledFolders([...names.map((path) => ({ path, kind: "file" as const })), ...folders]);
  const paths = entries.map(({ path }) => path);
  found.unmatched = describeUnmatched(selection.include, paths);
  const credentialOf = credentialFinder(names, selection);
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

/** Has the service make a version of files that are on a volume already. */
export async function sendPlace(draft: Draft, place: Place, listed: Scan<HeldSource>): Promise<Published> {
  const { api, route, options } = draft;
  const found = await inspectPlace(draft, place, listed).catch((error: unknown) => {
    if (error instanceof WarmstartError) throw error;
    const problem = `The files could not be read from here, to look for damage and private keys: ${messageOf(error)}.`;
    if (!options.force) throw unreadable(problem);
    options.onNote?.(problem);
    return listed;
  });
  for (const hint of hintsFor(found)) options.onNote?.(hint);
  for (const page of inPages(found.files, PAGE_FILES)) {
    const files = page.map(({ location: _, ...file }) => file);
    await api.call("POST", `${route}/snapshot`, { body: { files }, signal: options.signal });
  }
  await addEmptyFolders(draft, found.emptyFolders);
  return deliver<Published>(api, { route, heldBytes: totalSize(found.files) }, options);
}

/** Refuses damaged files, and gives the list without those that start as a private key does, whatever their names. */
async function inspectPlace(draft: Draft, place: Place, listed: Scan<HeldSource>): Promise<Scan<HeldSource>> {
  const { api, base, options } = draft;
  const suspects = listed.files.filter((file) => isKeySuspect(file, options));
  const keys = await privateKeysAmong(api, place.volume, suspects);
  const files = listed.files.filter(({ path }) => !keys.has(path));
  const found = { ...listed, files, credentials: [...listed.credentials, ...keys].sort(comparePaths) };
  checkNotEmpty(found, formatPlace(place), options);

  const read = async (file: HeldSource, length: number, offset = 0): Promise<Buffer> => {
    if (length === 0) return Buffer.alloc(0);
    const [signed] = await signedFiles(api, place.volume, [file.from]);
    return readRange(api.connections, { ...signed, size: file.size }, { offset, length });
  };
  const { force, onNote = () => {} } = options;
  if (!force) await inspect({ files, selection: options, inherited: base }, { ...REMOTE_STARTS, read }, onNote);
  return found;
}

async function privateKeysAmong(api: Api, volume: string, files: HeldSource[]): Promise<Set<string>> {
  const keys = new Set<string>();
  for (const page of inPages(files, SIGNED_AT_ONCE)) {
    const paths = page.map(({ from }) => from);
    const signed = new Map((await signedFiles(api, volume, paths)).map((file) => [file.path, file]));
    await inParallel(page, READS_AT_ONCE, async ({ path, from, size }) => {
      const start = { offset: 0, length: Math.min(size, KEY_HEADER_BYTES) };
      const read = (): Promise<Buffer> => readRange(api.connections, { ...signed.get(from), size }, start);
      if (isPrivateKey(await read().catch(read).catch(read))) keys.add(path);
    });
  }
  return keys;
}
