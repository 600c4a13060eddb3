import { closeSync, ftruncateSync, openSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { contentsOf, MIB, scratch } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });

test("a file over 4 GiB comes back the same", { timeout: 600_000 }, async () => {
  const [source, dir] = [scratch(), scratch()];
  const size = 2 ** 32 + MIB + 1;
  const file = openSync(join(source, "large.bin"), "w");
  ftruncateSync(file, size);
  // Sparse, with each block marked so that one in the wrong place would show.
  for (let at = 0; at < size - 20; at += MIB) writeSync(file, `block at ${at}`, at);
  closeSync(file);
  expect(await service.cli.json(["publish", source, "large"])).toMatchObject({ bytes: size, bytesUploaded: size });
  await service.cli.json(["pull", dir, "--model", "large"]);
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  rmSync(dir, { recursive: true });
});
