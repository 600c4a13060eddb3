// The vectors that the Python client's tests read too.

import { join } from "node:path";
import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import { isNamedAsData } from "../../client/library/local/executables.ts";
import { sumFiles } from "../../client/library/local/file-sums.ts";
import { targetId } from "../../client/library/pull/plans.ts";
import { range } from "../../protocol/batches.ts";
import { clutterAt, credentialOn, isPrivateKey } from "../../protocol/left-out.ts";
import { checkPath } from "../../protocol/paths.ts";
import { parseSize } from "../../protocol/quantities.ts";
import { BlockSums } from "../../server/core/blobs/sums.ts";
import publishing from "../publish-vectors.json" with { type: "json" };
import { folderWith } from "../support/files.ts";
import vectors from "../vectors.json" with { type: "json" };

const orNull = (read) => {
  try {
    return read() ?? true;
  } catch {
    return null;
  }
};

test.each(vectors.checksums)("$size bytes have their sums", async ({ size, ...expected }) => {
  const content = Buffer.alloc(size, Buffer.from(range(0, 251)));
  const blocks = new BlockSums(size, crc32);
  blocks.update(content);
  const [{ digest }] = await sumFiles([{ location: join(folderWith({ content }), "content"), size }]);
  expect({ digest, crc32: blocks.sums.toString("base64") }).toEqual(expected);
});

test("paths, sizes and targets read as the vectors say", () => {
  expect(vectors.paths.map(({ path }) => ({ path, isValid: orNull(() => checkPath(path)) ?? false }))).toEqual(
    vectors.paths,
  );
  expect(vectors.sizes.map(({ text }) => ({ text, bytes: orNull(() => parseSize(text)) }))).toEqual(vectors.sizes);
  expect(vectors.targets.map(({ url, route, key }) => targetId(url, route, key))).toEqual(
    vectors.targets.map(({ id }) => id),
  );
});

test("a publish sorts names and the starts of files as the vectors say", () => {
  const { names, starts } = publishing;
  const all = Object.values(names).flat();
  expect(all.filter((path) => clutterAt(path))).toEqual(names.clutter);
  expect(all.filter((path) => credentialOn(path, () => false))).toEqual(names.credentials);
  expect(all.filter((path) => isNamedAsData({ path }))).toEqual(names.data);
  expect([...starts.keys, ...starts.other].filter((start) => isPrivateKey(Buffer.from(start)))).toEqual(starts.keys);
});
