import { createCipheriv, createHash } from "node:crypto";
import { createReadStream, existsSync, mkdirSync, mkdtempSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { inject } from "vitest";
import { MAX_SMALL_BLOB_BYTES } from "../../protocol/limits.ts";

/** The least that a client uploads in parts, straight to the store. */
export const IN_PARTS = MAX_SMALL_BLOB_BYTES + 1;
export const MIB = 2 ** 20;

export const scratchFolders = [];

/** A new folder, which goes when the test file ends. */
export function scratch() {
  return scratchIn(inject("shared").root);
}

export function scratchIn(parent) {
  scratchFolders.push(mkdtempSync(join(parent, "scratch-")));
  return scratchFolders.at(-1);
}

/** The same bytes for the same seed, and unlike any other seed's. */
export function seeded(seed, size) {
  return createCipheriv("aes-256-ctr", createHash("sha256").update(String(seed)).digest(), Buffer.alloc(16)).update(
    Buffer.alloc(size),
  );
}

export function folderWith(files, folder = scratch()) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

/** The files under a folder, but for a pull's own state. */
export function pathsIn(folder) {
  if (!existsSync(folder)) return [];
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => !entry.isDirectory())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .filter((path) => !path.startsWith(".warmstart") && statSync(join(folder, path)).isFile())
    .sort();
}

/** Each file's SHA-256 by its path, to compare folders with. */
export async function contentsOf(folder) {
  const entries = [];
  for (const path of pathsIn(folder)) {
    const hash = createHash("sha256");
    for await (const piece of createReadStream(join(folder, path), { highWaterMark: MIB })) hash.update(piece);
    entries.push([path, hash.digest("hex")]);
  }
  return Object.fromEntries(entries);
}

let count = 0;

/** A name that no other test of this file has used. */
export function fresh(stem) {
  return `${stem}-${++count}`;
}
