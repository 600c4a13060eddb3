import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { overFarLink } from "./link.ts";
import type { Contestant, Finding, Settings } from "./measure.ts";
import { asTimes, atMost, race, seconds } from "./measure.ts";
import { asMib, reportingPeak } from "./memory.ts";
import { prepareModel } from "./pull.ts";
import type { Rig, Service } from "./rig.ts";

async function s3Keys({ client }: Service): Promise<NodeJS.ProcessEnv> {
  const { accessKeyId, secretAccessKey } = await client.createKey({ name: "s3", role: "write" });
  return { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey };
}

/** The service is beside the worker, as the docs advise, and reaches the store over the same link as s5cmd would. */
export async function readThroughS3Api(rig: Rig, settings: Settings): Promise<Finding[]> {
  const dir = join(rig.folder, "pulled");
  const [far, near] = [await rig.serve({ endpoint_url: rig.far, public_url: rig.minio }), await rig.serve()];
  const { bucket } = await overFarLink(rig.far, rig.minio, 0, () => prepareModel(rig, far, settings));
  await rig.peer("s5cmd", rig.minio, ["cp", `s3://${bucket}/*`, `${dir}/`]);
  await near.client.publish(dir, "model");
  await rm(dir, { recursive: true });
  const ratio = async (title: string, service: Service, store: string): Promise<number> => {
    const keys = await s3Keys(service);
    const copy =
      (endpoint: string, from: string, env?: NodeJS.ProcessEnv): Contestant =>
      () =>
        seconds(() => rig.peer("s5cmd", endpoint, ["cp", `s3://${from}/*`, `${dir}/`], env)).finally(() =>
          rm(dir, { recursive: true }),
        );
    const time = await race(title, settings.runs, {
      "S3 API": copy(service.url, "models/model/main", keys),
      store: copy(store, bucket),
    });
    return time("S3 API") / time("store");
  };
  return [
    atMost(
      "s5cmd through the S3 API over the far link, to its time from the store",
      await overFarLink(rig.far, rig.minio, 0, () => ratio("s5cmd over the far link, seconds", far, rig.far)),
      1.25,
      asTimes,
    ),
    { name: "the same on loopback", result: asTimes(await ratio("s5cmd on loopback, seconds", near, rig.minio)) },
  ];
}

/** A new service for each size, so that each peak is its own. */
export async function memoryOfS3Api(rig: Rig, { mib }: Settings): Promise<Finding[]> {
  const [file, report] = [join(rig.folder, "file"), join(rig.folder, "peak")];
  const peaks: number[] = [];
  for (const size of [mib / 2, 5 * mib]) {
    const service = await rig.serve({}, reportingPeak(report));
    const keys = await s3Keys(service);
    await writeSampleModel(file, { mib: size, shards: 1, seed: size });
    await rig.peer("s5cmd", service.url, ["cp", `${file}/*`, "s3://global/"], keys);
    await rm(file, { recursive: true });
    await rig.peer("s5cmd", service.url, ["cp", "s3://global/*", `${file}/`], keys);
    await rm(file, { recursive: true });
    await service.process.stop();
    peaks.push(Number(await readFile(report, "utf8")));
  }
  const [small = 0, large = 0] = peaks;
  const name = `peak memory of the service, for a file in and out of the S3 API, at ${mib / 2048} GiB and ${(5 * mib) / 1024} GiB`;
  return [{ name, result: `${asMib(small)} and ${asMib(large)}`, target: "flat", isMet: large <= 1.25 * small }];
}
