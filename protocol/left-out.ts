// What a publish leaves out: the clutter that tools leave among a model's files, and the files that hold credentials
// by convention, since a version goes to every worker. The Python client has the same rules in writing/left_out.py, and
// test/publish-vectors.json holds both to them.

import { groupBy } from "./batches.ts";
import { badSource, type WarmstartError } from "./errors.ts";
import { type Matcher, pathMatcher, type Selection, withoutBraces } from "./globs.ts";
import { asFolder, foldersOf, nameOf, STAGING_PREFIX, STATE_FOLDER } from "./paths.ts";

const CLUTTER_NAMES = new Set([".git", ".cache", "__pycache__", ".DS_Store"]);
/** Where a disk or an archive cannot hold a file's attributes, macOS puts them beside it under this prefix. */
const SIDECAR_PREFIX = "._";

/** A folder that a pull keeps for itself. */
export function isPullFolder(name: string): boolean {
  return name === STATE_FOLDER || name.startsWith(STAGING_PREFIX);
}

export function isClutter(name: string): boolean {
  return CLUTTER_NAMES.has(name) || name.startsWith(SIDECAR_PREFIX) || isPullFolder(name);
}

/** The path itself, or the folder above it, that is clutter. */
export function clutterAt(path: string): string | undefined {
  return [...foldersOf(path), path].find((each) => isClutter(nameOf(each)));
}

function listFirst(most: number, paths: string[]): string {
  return paths.slice(0, most).join(", ") + (paths.length > most ? `, and ${paths.length - most} more` : "");
}

export function describeLeftOut(paths: string[]): string[] {
  // One of each name comes first, so that a hundred __pycache__ folders do not hide the rest.
  const firsts = [...groupBy(paths, nameOf).values()].map(([path]) => path);
  return paths.length > 0 ? [`Left out: ${listFirst(5, [...new Set([...firsts, ...paths])])}.`] : [];
}

const CREDENTIAL_NAMES = [
  /^\.env(\..*)?$/is,
  /^([._]netrc|\.git-credentials|\.npmrc|\.pypirc|\.aws|\.ssh)$/i,
  /^(id_(rsa|dsa|ecdsa|ed25519)(_sk)?|ssh_host_\w+_key)$/i,
  /^(operator\.key|secret\.key|warmstart-data)$/i,
];

/** The service's data folder holds secrets. Which of these it has depends on how it was started, so any two mark it. */
const DATA_FOLDER_MARKS = ["operator.key", "secret.key", "database/PG_VERSION", "stores/global/.warmstart-store"];
const DATA_FOLDER_PARTS = ["database", "stores"];

/** OpenSSH's own format, the PEM ones, and those of PuTTY and ssh.com. Certificates and public keys start otherwise. */
const KEY_HEADER = /^\s*(-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d)/;
/** From a bare header to twice the largest RSA key. */
const KEY_BYTES = { least: 27, most: 32 * 1024 };
/** How much of a file's start `isPrivateKey` needs. */
export const KEY_HEADER_BYTES = 128;

/** Says whether the source has a file at this path. */
type Exists = (path: string) => boolean;

function hasCredentialName(name: string): boolean {
  return CREDENTIAL_NAMES.some((pattern) => pattern.test(name));
}

function isDataFolder(path: string, exists: Exists): boolean {
  return DATA_FOLDER_MARKS.filter((mark) => exists(asFolder(path) + mark)).length >= 2;
}

/** Goes by the last name of the path. If the source itself is a data folder, the service's parts of it count. */
export function isCredential(path: string, exists: Exists): boolean {
  return (
    hasCredentialName(nameOf(path)) ||
    isDataFolder(path, exists) ||
    (DATA_FOLDER_PARTS.includes(path) && isDataFolder("", exists))
  );
}

/** The outermost file or folder of credentials on the way to a path. */
export function credentialOn(path: string, exists: Exists): string | undefined {
  return [...foldersOf(path), path].find((each) => isCredential(each, exists));
}

export function mayBePrivateKey({ size }: { size: number }): boolean {
  return size >= KEY_BYTES.least && size <= KEY_BYTES.most;
}

export function isPrivateKey(start: Buffer): boolean {
  return KEY_HEADER.test(start.toString());
}

/**
 * Matches what `include` takes of a file or folder of credentials, or is undefined if no glob names it. A glob has to
 * spell the name out, as `.env*` and `.aws/config` do. `*`, `*.pem` and the folder around it were meant for other files.
 */
export function takenOf(credential: string, { include = [] }: Selection): Matcher | undefined {
  const name = nameOf(credential);
  const isNaming = (segment: string): boolean => {
    const spelled = segment.replace(/\\(.)|\*/gs, "$1");
    return spelled === name || (hasCredentialName(spelled) && pathMatcher([segment])(name));
  };
  const globs = withoutBraces(include).filter((glob) => glob.split("/").some(isNaming));
  return globs.length > 0 ? pathMatcher(globs) : undefined;
}

/** For a source that is a list of paths. Gives the credential for whose sake a path is left out, if there is one. */
export function credentialFinder(paths: string[], selection: Selection): (path: string) => string | undefined {
  const all = new Set(paths);
  return (path) => {
    const credential = credentialOn(path, (each) => all.has(each));
    if (credential === undefined) return undefined;
    const isTaken = takenOf(credential, selection);
    if (!isTaken) return credential;
    return isTaken(path) ? undefined : path;
  };
}

/** True of a file that is worth a look at its start: it may be a private key, and `include` has not asked for it. */
export function isKeySuspect(file: { path: string; size: number }, selection: Selection): boolean {
  if (!mayBePrivateKey(file)) return false;
  const named = credentialOn(file.path, () => false) ?? file.path;
  return !takenOf(named, selection)?.(file.path);
}

const TO_TAKE = "To publish one, name it: --include '*' --include NAME";

export function onlyCredentials(source: string, example: string): WarmstartError {
  return badSource(`${source} has no files to publish, apart from credentials such as ${example}.`, TO_TAKE);
}

export function describeCredentials(paths: string[]): string[] {
  return paths.length > 0 ? [`Left out, as credentials: ${listFirst(20, paths)}. ${TO_TAKE}`] : [];
}
