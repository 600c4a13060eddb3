// The few contents that all files have, so that versions, volumes and uploads keep meeting on the same blobs.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { range } from "../../protocol/batches.ts";
import { BLOCK_BYTES, CHUNK_BYTES, digestOf, versionIdOf } from "../../protocol/checksums.ts";
import { likeWeights } from "../support/compact-form.ts";
import { seeded } from "../support/files.ts";

function contentOf(bytes) {
  const size = bytes.length;
  const pieces = (unit) => range(0, Math.ceil(size / unit)).map((at) => bytes.subarray(at * unit, (at + 1) * unit));
  const chunks = Buffer.concat(pieces(CHUNK_BYTES).map((chunk) => createHash("sha256").update(chunk).digest()));
  const sums = pieces(BLOCK_BYTES).map((block) => crc32(block).toString(16).padStart(8, "0"));
  return {
    bytes,
    size,
    digest: digestOf(size, chunks),
    chunks: chunks.toString("base64"),
    crc32: Buffer.from(sums.join(""), "hex").toString("base64"),
  };
}

/**
 * Six small ones, an empty one, two of two parts that share the first, and two that have compact forms, of one part and
 * of two. A file names one by its place here.
 */
export const CONTENTS = [
  ...range(0, 6).map((at) => seeded(at, 1000 + at)),
  Buffer.alloc(0),
  seeded("large", CHUNK_BYTES + 1),
  seeded("large", CHUNK_BYTES + 2),
  likeWeights(seeded("weights", BLOCK_BYTES + 1001)),
  likeWeights(seeded("large weights", 1.5 * CHUNK_BYTES + 1)),
].map(contentOf);

export const [WEIGHTS, LARGE_WEIGHTS] = [9, 10];
export const ROOMY_BYTES = 1e8;

/** Room for four small ones. */
export const TIGHT_BYTES = 4500;

export function contentIn({ size }) {
  return CONTENTS.findIndex((content) => content.size === size);
}

/** `files` is a content for each path, here and everywhere. */
export function manifestOf(files) {
  return Object.entries(files).map(([path, content]) => {
    const { size, digest, chunks } = CONTENTS[content];
    return { path, kind: "file", size, digest, chunks };
  });
}

export function versionOf(files) {
  return versionIdOf(manifestOf(files));
}
