import { join } from "node:path";
import { versionIdOf } from "../../../protocol/checksums.ts";
import { badSource, WarmstartError } from "../../../protocol/errors.ts";
import { inspect, type Listed, type Starts } from "../../../protocol/formats/inspect.ts";
import { withoutKeys } from "../../../protocol/keys.ts";
import { describeCredentials } from "../../../protocol/left-out.ts";
import { parseRef } from "../../../protocol/names.ts";
import { withoutFilledFolders } from "../../../protocol/paths.ts";
import { isHubAddress, isPlace, parseHubAddress, parsePlace } from "../../../protocol/places.ts";
import type { OpenPublish, PublishRequest } from "../../../protocol/wire/publishes.ts";
import { type Api, at } from "../api.ts";
import { readSmall, withTemporaryFolder } from "../local/disk.ts";
import { type Scan, type SourceFile, scan } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import { writePack } from "../packs.ts";
import { deliver, hashFiles, manifestPages, orAbandon, toManifest } from "../upload/deliver.ts";
import { addEmptyFolders, addFiles, type Draft, openBase, type Published } from "./draft.ts";
import { scanPlace, sendPlace } from "./from-volume.ts";
import { hintsFor } from "./hints.ts";
import { findUnchanged } from "./unchanged.ts";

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

/** Its `rollouts` are those that the tag has started. `bytesImported` is what the service downloaded from the Hub. */
export type PublishResult = Omit<Published, "state" | "credentials" | "warnings">;

const LOCAL_STARTS: Starts<Listed> = {
  read: async ({ location }, length, offset) => readSmall(location, Buffer.allocUnsafe(length), offset),
  firstBytes: 256 * 1024,
  mostPointerBytes: 1024,
};

/** `HF_TOKEN` also gives the Hub's clients a Warmstart key, which must not go to the Hub. */
export function hubTokenFor({ key }: Api, token: string | undefined): string | undefined {
  const bare = (text = ""): string => text.replace(/^(hf_)+/, "");
  const isOurs = token !== undefined && (withoutKeys(token) !== token || bare(token) === bare(key));
  return isOurs ? undefined : token;
}

/** Makes a version of a folder or a file, here, on a volume or on the Hub, and returns once it is visible and its tag has moved. */
export async function publish(
  api: Api,
  source: string,
  target: string,
  options: PublishOptions,
): Promise<PublishResult> {
  const { model, tag } = parseRef(target);
  if (tag === undefined) {
    const message = `Cannot publish to ${target}: a version's id comes from its files.`;
    throw new WarmstartError("invalid", message, "Name MODEL or MODEL:TAG.");
  }
  const { origin, send } = await openSource(api, source, options);
  const { volume, from, labels, force, signal } = options;
  // Opened before the hashing, so that a wrong key fails at once, and the tag is noted as it was at the start.
  const body = { model, tag, volume, from, labels, force, ...origin };
  const { id, from: pinned, hasBases } = await api.call<OpenPublish>("POST", "/publishes", { body, signal });
  const route = at`/publishes/${id}`;
  const steps = async (): Promise<Published> =>
    send({ api, route, options, hasBases, base: await openBase(api, origin?.hub ? undefined : pinned) });
  const { state: _, credentials = [], warnings = [], ...published } = await orAbandon(api, route, steps);
  for (const note of [...warnings, ...describeCredentials(credentials)]) options.onNote?.(note);
  return published;
}

interface PublishSource {
  /** Where the service is to take the files from, if they are not uploaded. */
  origin?: Pick<PublishRequest, "source" | "hub">;
  /** Adds the files, and waits until the version is made. */
  send(draft: Draft): Promise<Published>;
}

async function openSource(api: Api, source: string, options: PublishOptions): Promise<PublishSource> {
  if (options.pack?.length && (isPlace(source) || isHubAddress(source)))
    throw badSource("--pack needs a folder on this machine.");
  if (isHubAddress(source)) {
    const { hubToken: token, include, exclude } = options;
    const hub = { ...parseHubAddress(source), token, include, exclude };
    return { origin: { hub }, send: ({ route }) => deliver<Published>(api, { route, task: "importing" }, options) };
  }
  if (isPlace(source)) {
    const place = parsePlace(source);
    const listed = await scanPlace(api, source, options);
    return { origin: { source: place.volume }, send: (draft) => sendPlace(draft, place, listed) };
  }
  const found = await scan(source, { ...options, isVersion: true });
  if (found.packs.length === 0) return { send: (draft) => sendFolder(draft, found, "") };
  return { send: (draft) => withTemporaryFolder((tarFolder) => sendFolder(draft, found, tarFolder)) };
}

async function sendFolder(draft: Draft, found: Scan, tarFolder: string): Promise<Published> {
  const { api, route, base, options } = draft;
  const { force, onNote = () => {} } = options;
  const packed = found.packs.flatMap(({ entries }) => entries.filter(({ type }) => type === "File"));
  const chosen = { files: [...found.files, ...packed], selection: options, inherited: base };
  if (!force) await inspect(chosen, LOCAL_STARTS, onNote);
  for (const hint of hintsFor(found)) onNote(hint);

  const tars: SourceFile[] = [];
  for (const pack of found.packs) tars.push(await writePack(pack, join(tarFolder, `${tars.length}.tar`)));
  const files = await hashFiles([...found.files, ...tars], options);
  const missing: string[] = [];
  for (const page of manifestPages(files)) missing.push(...(await addFiles(draft, page.map(toManifest))));
  const folders = await addEmptyFolders(draft, found.emptyFolders);

  // The commit names the version that this client expects, so that no other can be made of these files.
  const all = [...base.files, ...files, ...folders].map(({ path, kind = "file", digest }) => ({ path, kind, digest }));
  const version = versionIdOf(withoutFilledFolders([...new Map(all.map((file) => [file.path, file])).values()]));
  const unchanged = draft.hasBases ? await findUnchanged(draft, files, missing) : undefined;
  return deliver<Published>(api, { route, files, missing, unchanged, commit: { version } }, options);
}
