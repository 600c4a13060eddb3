// The standby is what the global store holds so that workers can start while the database is away. Its *subjects* are
// keys, endpoints and versions. Each *state* of one is an object that is written once, and the latest is listed first.
// So a writer that is late, or an old object that is put back, never hides a later state.

import { randomBytes } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import { type FileKind, sha256Hex } from "../../../protocol/checksums.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import type { StandbyPage } from "../../../schema/standby.ts";
import { type Secrets, sealWith, unseal } from "../accounts/sealing.ts";
import type { Caller } from "../caller.ts";

/** A release that changes the contents must use another folder, so that its predecessor's processes can run beside it. */
export const STANDBY_FOLDER = "standby/";

/** Where the subjects of `read-notes.ts` are. */
export const NOTES = "reads/";

/** Keys are listed in 256 groups, so no number of unknown ones costs more than that many listings. */
export function keySubject(hashOrId: string): string {
  return `keys/${sha256Hex(hashOrId).replace(/^../, "$&/")}`;
}

/** By names, which a recovery keeps, and not by ids. */
export function endpointSubject(account: string, name: string): string {
  return `endpoints/${sha256Hex(`${account} ${name}`)}`;
}

export function versionSubject(account: string, { model, version }: Pick<MountedVersion, "model" | "version">): string {
  return `versions/${sha256Hex(`${account} ${model} ${version}`)}`;
}

export interface KeyState {
  caller: Omit<Caller, "end">;
  sealedSecret: string;
  /** Times are in milliseconds since the epoch, unless they say otherwise. */
  expiresAt?: number;
  revokedAt?: number;
}

export interface StandbyRelease {
  id: string;
  state: string;
  models: MountedVersion[];
  homes: { id: string; name: string; store: string | null; model: string; formerNames?: string[] }[];
  expiresAt: number | null;
}

export interface EndpointState {
  id: string;
  accountId: string;
  name: string;
  account: string;
  isPlainOnly: boolean;
  allow: string[];
  /** The percentage of workers that get a release whose state is `canary`. */
  canary?: number;
  caches: { id: string; store: string; size: number }[];
  /** Those that may be read. */
  releases: StandbyRelease[];
  /** The ids of its live release and of those that were live before it, the latest first, as far back as a rollback. */
  lineage?: string[];
  /** When one of its tags last changed its version. */
  switchedAt: number | null;
  /** Its workers' reads under a tag that were in progress: the key's id, program, host, path and etag. */
  unfinishedReads: string[][];
}

export interface VersionState {
  createdAt: number;
  /** All of them, in order, so that globs and listings read no page that they do not need. */
  paths: string[];
  /** By path, where it is not `file`. */
  kinds: [string, FileKind][];
  /** By path: the size of each index of tensors. */
  indexBytes: [string, number][];
  pages: StandbyPage[];
}

/** Counting down from here makes later names sort first. It lies in the year 2255. */
const LAST_MICROSECOND = 9e15;
const NAME = /^standby\/(keys\/\w\w\/\w+|(?:endpoints|versions|reads)\/\w+)(\.pages)?\/(\d{16})-\w+-(\d+)$/;

export interface StandbyName {
  key: string;
  subject: string;
  isPage: boolean;
  /** In microseconds, by the database's clock. */
  madeAt: number;
  size: number;
}

export function parseName(key: string): StandbyName | undefined {
  const [, subject, pages, countdown, size] = NAME.exec(key) ?? [];
  if (subject === undefined) return undefined;
  return { key, subject, isPage: Boolean(pages), madeAt: LAST_MICROSECOND - Number(countdown), size: Number(size) };
}

/**
 * Makes an object. Its name has its size, which saves a reader a request. It is sealed to that name, so nobody who can
 * write to the store can forge a state, or pass an old one off as new.
 */
export function sealObject(
  secret: string,
  { subject, madeAt, isPage }: Omit<StandbyName, "key" | "size">,
  json: string,
): { key: string; body: string } {
  const countdown = String(LAST_MICROSECOND - madeAt).padStart(16, "0");
  const stem = `${STANDBY_FOLDER}${subject}${isPage ? ".pages" : ""}/${countdown}-${randomBytes(4).toString("hex")}`;
  const body = sealWith(secret, stem, gzipSync(json, { level: 1 }).toString("base64"));
  return { key: `${stem}-${body.length}`, body };
}

/** Gives its JSON. */
export function openObject(secrets: Secrets, key: string, body: string): string {
  return gunzipSync(Buffer.from(unseal(secrets, key.replace(/-\d+$/, ""), body), "base64")).toString();
}
