import { inBatches } from "../../protocol/batches.ts";
import { versionIdOf } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { parseRef } from "../../protocol/names.ts";
import { clamp, sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { Rollout } from "../../protocol/wire/endpoints.ts";
import type { Commit, ManifestFile, Missing, OpenPublish } from "../../protocol/wire/publishes.ts";
import { type Api, at } from "../api.ts";
import { sumFiles } from "../file-sums.ts";
import { type Observer, track } from "../observer.ts";
import { hintsFor } from "./hints.ts";
import { inspect } from "./inspect.ts";
import { checkUnchanged, scan } from "./scan.ts";
import { type SummedFile, Uploader } from "./upload.ts";

export interface PublishOptions extends Observer {
  /** The model's home volume, at its first publish. */
  volume?: string;
  include?: string[];
  exclude?: string[];
  labels?: Record<string, string>;
  /** Publishes files that look damaged. */
  force?: boolean;
}

export interface PublishResult {
  model: string;
  tag: string;
  version: string;
  files: number;
  bytes: number;
  bytesUploaded: number;
  /** Those that the tag has started, on the endpoints that follow it. */
  rollouts: Rollout[];
}

/** By the bytes of its chunk sums, so that a page of very large files still fits in a request. */
const MANIFEST_PAGE = { count: PAGE_FILES, weight: 4 * 2 ** 20 };
const POLL = { share: 1 / 20, leastMs: 15, mostMs: 1000 };
/** How often a blob that the service found damaged is sent again. */
const MAX_RESENDS = 2;
const WONDER_AFTER_MS = 30_000;

/** Makes a version of a folder or a file, and returns once it is visible and its tag has moved. */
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
  const { volume, labels, signal, onNote = () => {} } = options;
  const found = await scan(source, options);
  if (!options.force) await inspect(found, onNote);
  for (const hint of hintsFor(found)) onNote(hint);

  // Before the hashing, so that a wrong key fails at once, and the tag is noted as it was at the start.
  const { id } = await api.call<OpenPublish>("POST", "/publishes", { body: { model, tag, volume, labels }, signal });
  const route = at`/publishes/${id}`;
  const hashing = sumFiles(
    found.files,
    track(
      options,
      "hashing",
      sum(found.files, ({ size }) => size),
    ),
    signal,
  );
  const files = await hashing.finally(() => checkUnchanged(found.files));

  const missing: string[] = [];
  for (const page of inBatches(files, ({ chunkSums }) => chunkSums.length, MANIFEST_PAGE)) {
    const body = { files: page.map(toManifest) };
    missing.push(...(await api.call<Missing>("POST", `${route}/files`, { body, signal })).missing);
  }
  const uploader = new Uploader(api, `${route}/uploads`, options);
  const { state: _, ...published } = await sendAndCommit(api, route, files, missing, uploader, options);
  return { ...published, bytesUploaded: uploader.bytesUploaded };
}

function toManifest({ path, size, digest, chunkSums }: SummedFile): ManifestFile {
  return { path, size, digest, chunks: chunkSums.toString("base64") };
}

async function sendAndCommit(
  api: Api,
  route: string,
  files: SummedFile[],
  lacking: string[],
  uploader: Uploader,
  { signal, onProgress, onNote }: Observer,
): Promise<Extract<Commit, { state: "published" }>> {
  const byDigest = new Map(files.map((file) => [file.digest, file]));
  const body = { version: versionIdOf(files.map((file) => ({ ...file, kind: "file" }))) };
  const sends = new Map<SummedFile, number>();
  let missing = lacking;
  let wait = { since: 0, totalBytes: 0, hasWondered: false };
  for (;;) {
    if (missing.length > 0) {
      const toSend = [...new Set(missing)].flatMap((digest) => byDigest.get(digest) ?? []);
      for (const file of toSend) countSend(sends, file);
      await uploader.upload(toSend).finally(() => checkUnchanged(files));
      wait = { since: performance.now(), totalBytes: sum(toSend, ({ size }) => size), hasWondered: false };
    }
    const commit = await api.call<Commit>("POST", `${route}/commit`, { body, signal });
    const { since, totalBytes } = wait;
    const doneBytes = totalBytes - (commit.state === "pending" ? Math.min(totalBytes, commit.bytesUnchecked) : 0);
    if (totalBytes > 0) onProgress?.({ task: "checking", doneBytes, totalBytes });
    if (commit.state === "published") return commit;
    if (commit.problem) {
      throw new WarmstartError(
        "unavailable",
        `The service cannot check the upload. ${commit.problem}`,
        "It keeps trying. Publish again to go on from here.",
      );
    }
    missing = commit.missing;
    const waitedMs = performance.now() - since;
    if (doneBytes === 0 && waitedMs > WONDER_AFTER_MS && !wait.hasWondered) {
      wait.hasWondered = true;
      onNote?.(
        "The service has not begun to check the upload. If it runs with --no-jobs, it needs a `warmstart work`.",
      );
    }
    await sleep(clamp(waitedMs * POLL.share, POLL.leastMs, POLL.mostMs));
  }
}

function countSend(sends: Map<SummedFile, number>, file: SummedFile): void {
  const before = sends.get(file) ?? 0;
  if (before > MAX_RESENDS) {
    const hint = "Something between here and the store, or the store itself, changes the bytes.";
    throw new WarmstartError(
      "transfer_failed",
      `${file.location} failed the service's check ${before} times, so no version was made.`,
      hint,
    );
  }
  sends.set(file, before + 1);
}
