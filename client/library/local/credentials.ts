// Finds credentials on this machine's disk. The calls block, since they are many and small.

import { existsSync, lstatSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { badSource, messageOf } from "../../../protocol/errors.ts";
import {
  credentialOn,
  isCredential,
  isPrivateKey,
  KEY_HEADER_BYTES,
  mayBePrivateKey,
} from "../../../protocol/left-out.ts";
import { readSmall } from "./disk.ts";

/** Linux follows no longer chain of links. */
const MOST_HOPS = 40;

function startsAsPrivateKey(location: string): boolean {
  try {
    return isPrivateKey(readSmall(location, Buffer.allocUnsafe(KEY_HEADER_BYTES)));
  } catch (error) {
    throw badSource(`Cannot read ${location}: ${messageOf(error)}`);
  }
}

/** Every place that an unbroken link leads through, since the name of a credential may be in the middle of a chain. */
function hopsFrom(link: string): string[] {
  const hops = [realpathSync(link)];
  for (let at = link; lstatSync(at, { throwIfNoEntry: false })?.isSymbolicLink() && hops.length < MOST_HOPS; ) {
    at = resolve(realpathSync(dirname(at)), readlinkSync(at));
    hops.push(at);
  }
  return hops;
}

/** The folders that the source itself lies in do not count: the user chose it. */
function leadsToCredential(source: string, link: string): boolean {
  return hopsFrom(link).some((hop) => {
    const way = relative(realpathSync(source), hop).split(sep);
    const shared = join(realpathSync(source), ...way.filter((name) => name === ".."));
    const path = way.filter((name) => name !== "..").join("/");
    return path !== "" && credentialOn(path, (each) => existsSync(join(shared, each))) !== undefined;
  });
}

/**
 * Whether a file or folder of `source` holds credentials, by its name, its first bytes or where it leads.
 * A link that is not followed, as in a pack, gives nothing away, and goes by its name alone.
 */
export function holdsCredentials(source: string, path: string, location: string, followsLinks: boolean): boolean {
  const own = lstatSync(location, { throwIfNoEntry: false });
  const isFollowed = followsLinks && own?.isSymbolicLink() && existsSync(location);
  const stats = isFollowed ? statSync(location) : own;
  if (isCredential(path, (each) => stats?.isDirectory() === true && existsSync(join(source, each)))) return true;
  if (isFollowed && leadsToCredential(source, location)) return true;
  return stats?.isFile() === true && mayBePrivateKey(stats) && startsAsPrivateKey(location);
}
