// What very many small files cost: one by one, as a pack, and in a listing.

import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Api } from "../../client/library/api.ts";
import { inSlices } from "../../client/library/local/disk.ts";
import type { PullResult } from "../../client/library/pull/options.ts";
import { inPages, range } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { counted } from "../../protocol/quantities.ts";
import type { OpenWrite } from "../../protocol/wire/files.ts";
import { EMPTY_FILE } from "../../server/core/uploads/manifest.ts";
import { createBucket } from "../../test/support/servers.ts";
import { downloading, relayed } from "./contestants.ts";
import { asTimes, atLeast, atMost, race, seconds } from "./measure.ts";
import { type Case, KEY, type Rig } from "./rig.ts";

const SMALL = { files: 20_000, folders: 200, leastBytes: 200, mostBytes: 8000 };
const LISTED = { small: 1000, large: 100_000 };
const PUBLISHED_FILES = 10_000;
const FILES_PER_FOLDER = 500;
const FILE_BYTES = 1024;
/** Allows for noise, since each size is run once. Anything quadratic would exceed it many times over. */
const LEEWAY = 1.25;

export function writeSmallFiles(rig: Rig, count: number): string {
  const source = rig.path(`source-${count}`);
  for (const file of range(0, count)) {
    const folder = join(source, String(Math.floor(file / FILES_PER_FOLDER)));
    if (file % FILES_PER_FOLDER === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `${file}.txt`), String(file).padEnd(FILE_BYTES));
  }
  return source;
}

export const publishOfSmallFiles: Case = async (rig, { runs, files }) => {
  const count = Math.min(files, PUBLISHED_FILES);
  const source = writeSmallFiles(rig, count);
  const time = await race(`Publish of ${counted(count, "small file")} on loopback, seconds`, runs, {
    // A new installation each time, or there would be nothing to send.
    warmstart: async () => {
      const service = await rig.serve();
      return seconds(() => service.cli(["publish", source, "many"])).finally(() => service.process.stop());
    },
    s5cmd: async () => {
      const bucket = await createBucket(rig.minio);
      return seconds(() => rig.peer("s5cmd", rig.minio, ["--log", "error", "cp", `${source}/*`, `s3://${bucket}/`]));
    },
  });
  const ratio = time("warmstart") / time("s5cmd");
  return [atMost(`publish of ${counted(count, "small file")}, to s5cmd's time`, ratio, 2, asTimes)];
};

/** The seconds that each command takes for a version of so many distinct small files, in a new installation. */
async function timesFor(rig: Rig, count: number, onDirectory: boolean): Promise<Map<string, number>> {
  const [source, dir] = [writeSmallFiles(rig, count), rig.path("worker")];
  const service = await rig.serve(onDirectory ? { url: pathToFileURL(rig.path(`store-${count}`)).href } : {});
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

export const manyFiles: Case = async (rig, { files, onDirectory }) => {
  const [few, many] = [await timesFor(rig, files / 10, onDirectory), await timesFor(rig, files, onDirectory)];
  return [...many].map(([name, time]) =>
    atMost(`${name} of ${files} files, to that of a tenth`, time / (few.get(name) ?? 0), 10 * LEEWAY, asTimes),
  );
};

export const packOverFarLink: Case = async (rig, { runs }) => {
  const [source, dir] = [rig.path("code"), rig.path("pulled")];
  for (const folder of range(0, SMALL.folders)) await mkdir(join(source, `package_${folder}`), { recursive: true });
  await inSlices(range(0, SMALL.files), (file) => {
    const bytes = randomBytes(SMALL.leastBytes + ((file * 7919) % (SMALL.mostBytes - SMALL.leastBytes)));
    writeFileSync(join(source, `package_${file % SMALL.folders}`, `module_${file}.py`), bytes);
  });
  const [service, bucket] = [await rig.serve({ public_url: rig.far }), await createBucket(rig.minio)];
  await rig.overFarLink(() => service.cli(["publish", source, "code", "--pack", "."]));
  await rig.peer("s5cmd", rig.minio, ["--log", "error", "cp", `${source}/*`, `s3://${bucket}/`]);
  const contestants = {
    warmstart: downloading(dir, () => service.cli(["pull", dir, "--model", "code"])),
    s5cmd: downloading(dir, () => rig.peer("s5cmd", rig.far, ["--log", "error", "cp", `s3://${bucket}/*`, `${dir}/`])),
  };
  const title = `${counted(SMALL.files, "small file")} over the far link, seconds`;
  const time = await race(title, runs, relayed(rig, contestants, 0));
  const speedUp = time("s5cmd") / time("warmstart");
  return [atLeast("small files as a pack, times as fast as s5cmd unpacked", speedUp, 5, asTimes)];
};

/** The volumes are written through the API. Their files are empty, since a listing reads rows and never the store. */
export const listingPages: Case = async (rig, { runs }) => {
  const { client, url } = await rig.serve();
  const api = new Api(url, KEY);
  const pathOf = (file: number): string => `lora-${String(file).padStart(6, "0")}.safetensors`;
  for (const [name, files] of Object.entries(LISTED)) {
    await client.createVolume({ kind: "global", name });
    for (const page of inPages(range(0, files), PAGE_FILES)) {
      const body = { files: page.map((file) => ({ ...EMPTY_FILE, path: pathOf(file) })) };
      const { id } = await api.call<OpenWrite>("POST", `/volumes/${name}/writes`, { body });
      await api.call("POST", `/writes/${id}/commit`);
    }
  }
  const page = async (volume: string, cursor = ""): Promise<number> =>
    1000 * (await seconds(() => api.call("GET", `/volumes/${volume}/files?cursor=${cursor}`)));
  const time = await race("A page of 1,000 files, milliseconds", 7 * runs, {
    "of 1,000": () => page("small"),
    "of 100,000": () => page("large"),
    "further on": () => page("large", pathOf(LISTED.large / 2)),
  });
  const ratio = Math.max(time("of 100,000"), time("further on")) / time("of 1,000");
  return [atMost("a page of a volume of 100,000 files, to one of 1,000", ratio, 2, asTimes)];
};
