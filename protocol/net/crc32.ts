import { createRequire } from "node:module";
import zlib from "node:zlib";
import type { Crc32 } from "../checksums.ts";
import { tryOrUndefined } from "../errors.ts";

let loaded: Crc32 | undefined;

function loadNative(): Crc32 {
  return (createRequire(import.meta.url)("@node-rs/crc32") as { crc32: Crc32 }).crc32;
}

/** The native module is nearly three times as fast as zlib, but it is not built for every platform. */
export const fastCrc32: Crc32 = (bytes, before) => {
  loaded ??= tryOrUndefined(loadNative) ?? zlib.crc32;
  return loaded(bytes, before);
};
