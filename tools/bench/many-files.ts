import { mkdirSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { PullResult } from "../../client/library/pull/options.ts";
import { range } from "../../protocol/batches.ts";
import { asTimes, atMost, type Finding, type Settings, seconds } from "./measure.ts";
import type { Rig } from "./rig.ts";

const FILES_PER_FOLDER = 500;
const FILE_BYTES = 1024;
/** For one run of each size. Anything quadratic would show as a multiple. */
const LEEWAY = 1.25;

/** The seconds that each command takes for a version of so many distinct small files, in a new installation. */
async function timesFor(rig: Rig, count: number, onDirectory: boolean): Promise<Map<string, number>> {
  const [source, dir] = [join(rig.folder, `source-${count}`), join(rig.folder, "worker")];
  for (const file of range(0, count)) {
    const folder = join(source, String(Math.floor(file / FILES_PER_FOLDER)));
    if (file % FILES_PER_FOLDER === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `${file}.txt`), String(file).padEnd(FILE_BYTES));
  }
  const service = await rig.serve(onDirectory ? { url: pathToFileURL(join(rig.folder, `store-${count}`)).href } : {});
  const pull = ["pull", dir, "--model", "many"];
  const pulls: Record<string, () => Promise<PullResult>> = {
    pull: () => service.cli(pull),
    "pull by Python": async () => JSON.parse(await service.python("clients", ["-m", "warmstart", ...pull, "--json"])),
  };
  const times = new Map([["publish", await seconds(() => service.cli(["publish", source, "many"]))]]);
  for (const [name, run] of Object.entries(pulls)) {
    const fetchAll = async (): Promise<void> => {
      if ((await run()).bytesFetched !== count * FILE_BYTES) throw new Error(`The ${name} left files out.`);
    };
    times.set(name, await seconds(fetchAll));
    await rm(dir, { recursive: true });
  }
  await service.process.stop();
  console.log(`\nSeconds for ${count} files`, Object.fromEntries(times));
  return times;
}

export async function manyFiles(rig: Rig, { files, onDirectory }: Settings): Promise<Finding[]> {
  const [few, many] = [await timesFor(rig, files / 10, onDirectory), await timesFor(rig, files, onDirectory)];
  return [...many].map(([name, time]) =>
    atMost(`${name} of ${files} files, to that of a tenth`, time / (few.get(name) ?? 0), 10 * LEEWAY, asTimes),
  );
}
