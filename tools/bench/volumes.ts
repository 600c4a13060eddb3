import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { Api } from "../../client/library/api.ts";
import { inSlices } from "../../client/library/local/disk.ts";
import { inPages, range } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { counted } from "../../protocol/quantities.ts";
import type { OpenWrite } from "../../protocol/wire/files.ts";
import { EMPTY_FILE } from "../../server/core/uploads/manifest.ts";
import { createBucket } from "../../test/support/servers.ts";
import { overFarLink } from "./link.ts";
import type { Contestant, Finding, Settings } from "./measure.ts";
import { asPercent, asTimes, atLeast, atMost, race, seconds } from "./measure.ts";
import { KEY, type Rig } from "./rig.ts";

const SMALL = { files: 20_000, folders: 200, leastBytes: 200, mostBytes: 8000 };
const WRITERS = 16;
const LISTED = { small: 1000, large: 100_000 };

export async function packOverFarLink(rig: Rig, { runs }: Settings): Promise<Finding[]> {
  const [source, dir] = [join(rig.folder, "code"), join(rig.folder, "pulled")];
  for (const folder of range(0, SMALL.folders)) await mkdir(join(source, `package_${folder}`), { recursive: true });
  await inSlices(range(0, SMALL.files), (file) => {
    const bytes = randomBytes(SMALL.leastBytes + ((file * 7919) % (SMALL.mostBytes - SMALL.leastBytes)));
    writeFileSync(join(source, `package_${file % SMALL.folders}`, `module_${file}.py`), bytes);
  });
  const [service, bucket] = [await rig.serve({ public_url: rig.far }), await createBucket(rig.minio)];
  await overFarLink(rig.far, rig.minio, 0, () => service.cli(["publish", source, "code", "--pack", "."]));
  await rig.peer("s5cmd", rig.minio, ["--log", "error", "cp", `${source}/*`, `s3://${bucket}/`]);
  const timed =
    (work: () => Promise<unknown>): Contestant =>
    () =>
      overFarLink(rig.far, rig.minio, 0, () => seconds(work)).finally(() => rm(dir, { recursive: true }));
  const time = await race(`${counted(SMALL.files, "small file")} over the far link, seconds`, runs, {
    warmstart: timed(() => service.cli(["pull", dir, "--model", "code"])),
    s5cmd: timed(() => rig.peer("s5cmd", rig.far, ["--log", "error", "cp", `s3://${bucket}/*`, `${dir}/`])),
  });
  return [
    atLeast("small files as a pack, times as fast as s5cmd unpacked", time("s5cmd") / time("warmstart"), 5, asTimes),
  ];
}

/** Each writer is a process with a worker key, and has a checkpoint of its own. */
export async function checkpointWriters(rig: Rig, { mib, runs }: Settings): Promise<Finding[]> {
  const folders = range(0, WRITERS).map((writer) => join(rig.folder, `rank-${writer}`));
  for (const [seed, folder] of folders.entries())
    await writeSampleModel(folder, { mib: mib / WRITERS, shards: 1, seed });
  const together = (write: (folder: string, writer: number) => Promise<unknown>): Promise<number> =>
    seconds(() => Promise.all(folders.map(write)));
  const bucket = await createBucket(rig.minio);
  const time = await race(`${WRITERS} writers at once on loopback, seconds`, runs, {
    async warmstart() {
      const { client, cli, process: server, buckets } = await rig.serve();
      await client.publish(join(folders[0] ?? "", "config.json"), "model");
      await client.deploy("training", { models: ["model"] });
      const { key } = await client.createKey({
        name: "gpu",
        role: "worker",
        endpoint: "training",
        write: ["vol://global/run"],
      });
      const time = await together((folder, writer) =>
        cli(["cp", "-r", folder, `vol://global/run/${writer}`], { WARMSTART_KEY: key }),
      );
      await server.stop();
      await rig.emptyBucket(buckets[0] ?? "");
      return time;
    },
    s5cmd: () =>
      together((folder, writer) =>
        rig.peer("s5cmd", rig.minio, ["cp", `${folder}/*`, `s3://${bucket}/${writer}/`]),
      ).finally(() => rig.emptyBucket(bucket)),
  });
  return [
    atLeast(
      `${WRITERS} writers of checkpoints, share of s5cmd's rate`,
      time("s5cmd") / time("warmstart"),
      0.7,
      asPercent,
    ),
  ];
}

/** The volumes are written through the API. Their files are empty, since a listing reads rows and never the store. */
export async function listingPages(rig: Rig, { runs }: Settings): Promise<Finding[]> {
  const { client, url } = await rig.serve();
  const api = new Api(url, KEY);
  const pathOf = (file: number): string => `lora-${String(file).padStart(6, "0")}.safetensors`;
  for (const [name, files] of Object.entries(LISTED)) {
    await client.createVolume({ kind: "global", name });
    for (const page of inPages(range(0, files), PAGE_FILES)) {
      const body = { files: page.map((file) => ({ ...EMPTY_FILE, path: pathOf(file) })) };
      await api.call(
        "POST",
        `/writes/${(await api.call<OpenWrite>("POST", `/volumes/${name}/writes`, { body })).id}/commit`,
      );
    }
  }
  const page =
    (volume: string, cursor = ""): Contestant =>
    async () =>
      1000 * (await seconds(() => api.call("GET", `/volumes/${volume}/files?cursor=${cursor}`)));
  const time = await race("A page of 1,000 files, milliseconds", 7 * runs, {
    "of 1,000": page("small"),
    "of 100,000": page("large"),
    "further on": page("large", pathOf(LISTED.large / 2)),
  });
  const ratio = Math.max(time("of 100,000"), time("further on")) / time("of 1,000");
  return [atMost("a page of a volume of 100,000 files, to one of 1,000", ratio, 2, asTimes)];
}
