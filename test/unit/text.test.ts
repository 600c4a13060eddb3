import { PassThrough } from "node:stream";
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { ProgressView } from "../../client/cli/progress.ts";
import { parseRange } from "../../functions/byte-ranges.ts";
import { messageOf } from "../../protocol/errors.ts";
import { selector } from "../../protocol/globs.ts";
import { parseMount } from "../../protocol/names.ts";
import { formatSize, parseDuration, parseSize } from "../../protocol/quantities.ts";
import { holds } from "../support/properties.ts";

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

test("sizes and durations are read as people write them", () => {
  expect(["500MB", "100 gb", "1.5TiB", "10g", "42"].map(parseSize)).toEqual([500e6, 100e9, 1.5 * 2 ** 40, 10e9, 42]);
  expect(["90s", "1h 30m", "250ms", "7D", "30"].map(parseDuration)).toEqual([90e3, 5400e3, 250, 604_800e3, 30e3]);
  for (const text of ["", "GB", "-1GB", "1,5GB", "0", "1e400"]) expect(() => parseSize(text)).toThrow("is not a size");
  for (const text of ["", "h", "1x", "1h-"]) expect(() => parseDuration(text)).toThrow("is not a duration");
});

test("a size that is rounded up reads back as enough, and has few digits", () => {
  holds(fc.integer({ min: 1, max: 2 ** 50 }), (bytes) => {
    const text = formatSize(bytes, Math.ceil);
    return parseSize(text) >= bytes && parseSize(text) <= bytes * 1.011 && text.length <= 7;
  });
});

test("a mount is a reference and a folder", () => {
  expect(parseMount("acme/llama")).toEqual({ model: "acme/llama", tag: "main", subdir: "" });
  expect(parseMount("llama@ABCDEF0123=./a=b/")).toEqual({ model: "llama", version: "abcdef0123", subdir: "a=b" });
  for (const text of ["", "a:", "a@xyz", "a:b@c", "a b", "a=../x", "a=/abs"]) expect(() => parseMount(text)).toThrow();
});

test.each([
  ["*.json", ["a.json", "onnx/deep/b.json"]],
  ["onnx", ["onnx/deep/b.json", "onnx/m.bin"]],
  ["onnx/*", ["onnx/deep/b.json", "onnx/m.bin"]],
  ["./*.json", ["a.json"]],
  ["*.{bin,pt}", ["onnx/m.bin", ".hidden.pt"]],
  ["x (1) [a].txt", ["x (1) [a].txt"]],
])("the glob %j selects %j", (glob, expected) => {
  const paths = ["a.json", "onnx/deep/b.json", "onnx/m.bin", ".hidden.pt", "x (1) [a].txt"];
  expect(paths.filter(selector({ include: [glob] }))).toEqual(expected);
  expect(paths.filter(selector({ exclude: [glob] }))).toEqual(paths.filter((path) => !expected.includes(path)));
});

test("a Range header is read as S3 reads it", () => {
  expect(
    ["bytes=2-4", "bytes=8-99", "bytes=8-", "bytes=-3"].map((header) => Object.values(parseRange(header, 10))),
  ).toEqual([
    [2, 3],
    [8, 2],
    [8, 2],
    [7, 3],
  ]);
  for (const header of [undefined, "bytes=-", "bytes=4-2", "bytes=0-1,3-4"])
    expect(parseRange(header, 10)).toBeUndefined();
  expect(() => parseRange("bytes=10-", 10)).toThrow("outside the object");
});

test("an error's text loses signatures, passwords, and the query that wrapped it", () => {
  const cause = new Error("GET https://s3.example/key?X-Amz-Signature=abc from postgres://user:pw@db/x failed");
  expect(messageOf(new Error("params: secret", { cause }))).toBe(
    "GET https://s3.example/key from postgres://db/x failed",
  );
});

test.each([true, false])("progress is bars on a terminal and plain lines elsewhere (terminal: %s)", (isTTY) => {
  vi.useFakeTimers({ toFake: ["performance"] });
  vi.stubEnv("TERM", "xterm");
  const stream = Object.assign(new PassThrough({ encoding: "utf8" }), { isTTY, columns: 80 });
  const view = new ProgressView(stream);
  for (const doneBytes of [1e6, 50e6, 100e6]) {
    view.onProgress({ task: "downloading", doneBytes, totalBytes: 100e6 });
    vi.advanceTimersByTime(2500);
  }
  const text = stream.read();
  expect(text).toContain("50% (50 MB of 100 MB, 20 MB/s)\n");
  expect([text.includes("█"), text.includes("\x1b")]).toEqual([isTTY, isTTY]);
});
