import { createHash } from "node:crypto";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { sumFiles } from "../../client/library/local/file-sums.ts";
import { BlockCheck, CHUNK_BYTES, partCount, partSize, versionIdOf } from "../../protocol/checksums.ts";
import { MAX_FILE_BYTES } from "../../protocol/limits.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { BlockSums, runsFrom } from "../../server/core/blobs/sums.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { holds } from "../support/properties.ts";

const sha256 = (...pieces) => pieces.reduce((hash, piece) => hash.update(piece), createHash("sha256")).digest();

test("a digest is SHA-256 over the size and each chunk's SHA-256", async () => {
  const bytes = seeded("digest", 8 * MIB + 3);
  const folder = folderWith({ file: bytes, empty: "" });
  const [file, empty] = await sumFiles([
    { location: join(folder, "file"), size: bytes.length },
    { location: join(folder, "empty"), size: 0 },
  ]);
  const size = Buffer.from("0000000000800003", "hex");
  expect(file.digest).toBe(
    sha256(size, sha256(bytes.subarray(0, 8 * MIB)), sha256(bytes.subarray(8 * MIB))).toString("hex"),
  );
  expect(empty.digest).toBe(sha256(Buffer.alloc(8)).toString("hex"));
});

test("a version's id is over its files in the order of their UTF-8 bytes", () => {
  // In UTF-16 the emoji would come first.
  const files = [
    { path: "😀", kind: "pack", digest: "bb" },
    { path: "\uff5e", kind: "file", digest: "aa" },
  ];
  expect(versionIdOf(files)).toBe(sha256("\uff5e\0file\0aa\n😀\0pack\0bb\n").toString("hex").slice(0, 40));
  const text = fc.string({ unit: fc.constantFrom("a", "/", "é", "\uff5e", "😀", "😁", "\u{10ffff}") });
  holds(text, text, (a, b) => Math.sign(comparePaths(a, b)) === Buffer.compare(Buffer.from(a), Buffer.from(b)));
});

test("the part size is the smallest multiple of a chunk that needs at most 10,000 parts", () => {
  const nearStep = fc
    .tuple(fc.integer({ min: 1, max: 60 }), fc.integer({ min: -1, max: 1 }))
    .map(([step, off]) => step * 10_000 * CHUNK_BYTES + off);
  holds(fc.oneof(fc.integer({ min: 1, max: MAX_FILE_BYTES }), nearStep), (size) => {
    const part = partSize(size);
    return part % CHUNK_BYTES === 0 && partCount(size) <= 10_000 && size / (part - CHUNK_BYTES) > 10_000;
  });
});

test("block sums are zlib's CRC32 of each MiB, big-endian, however the stream is cut", () => {
  const bytes = seeded("blocks", 2 * MIB + 5);
  const expected = Buffer.alloc(12);
  for (const block of [0, 1, 2])
    expected.writeUInt32BE(crc32(bytes.subarray(block * MIB, (block + 1) * MIB)), block * 4);
  holds(fc.array(fc.oneof(fc.nat(bytes.length), fc.constant(MIB)), { maxLength: 5 }), (cuts) => {
    const sums = new BlockSums(bytes.length, crc32);
    const ends = [...cuts.sort((a, b) => a - b), bytes.length];
    const pieces = ends.map((end, at) => bytes.subarray(ends[at - 1] ?? 0, end));
    for (const piece of pieces) sums.update(piece);
    // The sums cover the whole stream, so a check against them passes its last byte.
    const check = new BlockCheck(runsFrom(sums.runs, 0), crc32);
    const isComplete = pieces.every((piece) => check.update(piece)) && check.passed === bytes.length;
    return isComplete && sums.sums.equals(expected);
  });
});
