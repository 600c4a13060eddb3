import { join } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { digestOf, versionIdOf } from "../../../protocol/checksums.ts";
import { badSource, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { Listed, Starts } from "../../../protocol/formats/inspect.ts";
import { inspect } from "../../../protocol/formats/inspect.ts";
import { withoutKeys } from "../../../protocol/keys.ts";
import { describeCredentials } from "../../../protocol/left-out.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { parseRef } from "../../../protocol/names.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { withoutFilledFolders } from "../../../protocol/paths.ts";
import type { Place } from "../../../protocol/places.ts";
import { isHubAddress, isPlace, parseHubAddress, parsePlace } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Rollout } from "../../../protocol/wire/endpoints.ts";
import type {
  Commit,
  ManifestFile,
  Missing,
  OpenPublish,
  Pending,
  PublishRequest,
} from "../../../protocol/wire/publishes.ts";
import { type Api, at } from "../api.ts";
import { readAt, withFile, withTemporaryFolder } from "../local/disk.ts";
import type { Scan, SourceFile } from "../local/scan.ts";
import { scan } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import { writePack } from "../packs.ts";
import type { Delivery } from "../upload/deliver.ts";
import { deliver, hashFiles, manifestPages, orAbandon, toManifest } from "../upload/deliver.ts";
import { type Base, openBase } from "./base.ts";
import { type HeldSource, scanPlace, startsOn, withoutPrivateKeys } from "./from-volume.ts";
import { hintsFor } from "./hints.ts";

export interface PublishOptions extends Observer {
  /** The model's home volume, at its first publish. */
  volume?: string;
  /** `NAME`, `NAME:TAG` or `NAME@VERSION`. The version has its files, with the source's added or replacing them. */
  from?: string;
  include?: string[];
  exclude?: string[];
  /** Folders to store as one tar each, which a pull unpacks. `.` is the whole source. */
  pack?: string[];
  /** For a gated or private repo on the Hub. Else `HF_TOKEN`. */
  hubToken?: string;
  labels?: Record<string, string>;
  /** Publishes files that look damaged, or a version that drops all the weights of a followed tag. */
  force?: boolean;
}

export interface PublishResult {
  model: string;
  tag: string;
  version: string;
  files: number;
  bytes: number;
  bytesUploaded: number;
  /** What the service downloaded, for a source on the Hub. */
  bytesImported?: number;
  /** Those that the tag has started, on the endpoints that follow it. */
  rollouts: Rollout[];
}

const LOCAL_STARTS: Starts<Listed> = {
  read: ({ location }, length, offset) =>
    withFile(location, (file) => readAt(file, Buffer.allocUnsafe(length), offset)),
  firstBytes: 256 * 1024,
  mostPointerBytes: 1024,
};

/** `HF_TOKEN` also gives the Hub's clients a Warmstart key, which must not go to the Hub. */
export function hubTokenFor({ key }: Api, token: string | undefined): string | undefined {
  const bare = (text = ""): string => text.replace(/^(hf_)+/, "");
  const isOurs = token !== undefined && (withoutKeys(token) !== token || bare(token) === bare(key));
  return isOurs ? undefined : token;
}

type Published = Exclude<Commit, Pending>;

/** Opens the publish, has its files added to those of `from`, and delivers them. */
type Run = (
  origin: Pick<PublishRequest, "source" | "hub">,
  addFiles: (route: string, base: Base) => Promise<Omit<Delivery, "route">>,
) => Promise<PublishResult>;

/** Makes a version of a folder or a file, here, on a volume or on the Hub, and returns once it is visible and its tag has moved. */
export async function publish(
  api: Api,
  source: string,
  target: string,
  options: PublishOptions,
): Promise<PublishResult> {
  const { model, tag } = parseRef(target);
  if (tag === undefined)
    throw new WarmstartError(
      "invalid",
      `Cannot publish to ${target}: a version's id comes from its files.`,
      "Name MODEL or MODEL:TAG.",
    );
  const { volume, from, labels, force, signal } = options;
  const run: Run = async (origin, addFiles) => {
    // Before the hashing, so that a wrong key fails at once, and the tag is noted as it was at the start.
    const { id, from: pinned } = await api.call<OpenPublish>("POST", "/publishes", {
      body: { model, tag, volume, from, labels, force, ...origin },
      signal,
    });
    const route = at`/publishes/${id}`;
    const steps = async (): Promise<Published & { bytesUploaded: number }> => {
      const base = await openBase(api, origin.hub ? undefined : pinned);
      return deliver<Published>(api, { ...(await addFiles(route, base)), route }, options);
    };
    const { state: _, credentials = [], warnings = [], ...published } = await orAbandon(api, route, steps);
    for (const note of [...warnings, ...describeCredentials(credentials)]) options.onNote?.(note);
    return published;
  };
  if (options.pack?.length && (isPlace(source) || isHubAddress(source)))
    throw badSource("--pack needs a folder on this machine.");
  if (isHubAddress(source)) {
    const { hubToken: token, include, exclude } = options;
    return run({ hub: { ...parseHubAddress(source), token, include, exclude } }, async () => ({
      files: [],
      missing: [],
      task: "importing",
    }));
  }
  return isPlace(source)
    ? publishPlace(api, parsePlace(source), run, options)
    : publishLocal(api, source, run, options);
}

async function publishLocal(api: Api, source: string, run: Run, options: PublishOptions): Promise<PublishResult> {
  const { signal, onNote = () => {} } = options;
  const found = await scan(source, { ...options, isVersion: true });
  const packed = found.packs.flatMap(({ entries }) => entries.filter(({ type }) => type === "File"));
  const send = (tarFolder: string): Promise<PublishResult> =>
    run({}, async (route, base) => {
      const chosen = {
        files: [...found.files, ...packed],
        selection: options,
        inherited: base,
      };
      if (!options.force) await inspect(chosen, LOCAL_STARTS, onNote);
      for (const hint of hintsFor(found)) onNote(hint);
      const tars: SourceFile[] = [];
      for (const pack of found.packs) tars.push(await writePack(pack, join(tarFolder, `${tars.length}.tar`)));
      const files = await hashFiles([...found.files, ...tars], options);
      const missing: string[] = [];
      for (const page of manifestPages(files)) {
        missing.push(
          ...(await api.call<Missing>("POST", `${route}/files`, { body: { files: page.map(toManifest) }, signal }))
            .missing,
        );
      }
      const folders = await addEmptyFolders(api, route, found.emptyFolders, base, signal);
      const merged = new Map(
        [...base.files, ...files, ...folders].map(({ path, kind = "file", digest }) => [path, { path, kind, digest }]),
      );
      return { files, missing, commit: { version: versionIdOf(withoutFilledFolders([...merged.values()])) } };
    });
  return found.packs.length === 0 ? send("") : withTemporaryFolder(send);
}

async function publishPlace(api: Api, place: Place, run: Run, options: PublishOptions): Promise<PublishResult> {
  const { signal, onNote = () => {} } = options;
  const listed = await scanPlace(api, place, options);
  return run({ source: place.volume }, async (route, base) => {
    const found = await inspectPlace(api, place, listed, base, options);
    for (const hint of hintsFor(found)) onNote(hint);
    for (const page of inPages(found.files, PAGE_FILES)) {
      await api.call("POST", `${route}/snapshot`, {
        body: { files: page.map(({ location: _, ...file }) => file) },
        signal,
      });
    }
    await addEmptyFolders(api, route, found.emptyFolders, base, signal);
    return { files: [], missing: [], heldBytes: sum(found.files, ({ size }) => size) };
  });
}

/** Adds those that the base has not filled, since one at a pack's path would take its place. Gives what it added. */
async function addEmptyFolders(
  api: Api,
  route: string,
  paths: string[],
  base: Base,
  signal?: AbortSignal,
): Promise<ManifestFile[]> {
  const content = { kind: "folder" as const, size: 0, chunks: "", digest: digestOf(0, new Uint8Array()) };
  const folders = paths.map((path) => ({ path, ...content }));
  const staying = new Set(withoutFilledFolders<Pick<ManifestFile, "path" | "kind">>([...base.files, ...folders]));
  const added = folders.filter((folder) => staying.has(folder));
  for (const files of inPages(added, PAGE_FILES)) await api.call("POST", `${route}/files`, { body: { files }, signal });
  return added;
}

/** Refuses damaged files, and gives the list without its private keys. */
async function inspectPlace(
  api: Api,
  place: Place,
  listed: Scan<HeldSource>,
  base: Base,
  options: PublishOptions,
): Promise<Scan<HeldSource>> {
  const { force, onNote = () => {} } = options;
  const connections = new Connections();
  try {
    const found = await withoutPrivateKeys(api, place, connections, listed, options);
    const chosen = { ...found, selection: options, inherited: base };
    if (!force) await inspect(chosen, startsOn(api, place.volume, connections), onNote);
    return found;
  } catch (error) {
    if (error instanceof WarmstartError) throw error;
    // The service may reach a store that this machine cannot.
    const problem = `The files could not be read from here, to look for damage and private keys: ${messageOf(error)}.`;
    if (!force) throw badSource(problem, "Try again where the store can be reached, or pass --force.");
    onNote(problem);
    return listed;
  } finally {
    connections.close();
  }
}
