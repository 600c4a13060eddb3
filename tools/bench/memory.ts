import { readFile, rm } from "node:fs/promises";
import { PULLS, prepareModel } from "./contestants.ts";
import { asMib, atMost, type Finding } from "./measure.ts";
import { s3Keys } from "./pull.ts";
import type { Case } from "./rig.ts";

/** Variables that make a Node process run a few lines before its own. */
export function preloading(code: string): NodeJS.ProcessEnv {
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(code)}` };
}

/** Makes a process write down its peak resident size when it ends. */
function reportingPeak(report: string): NodeJS.ProcessEnv {
  return preloading(`import { writeFileSync } from "node:fs";
    process.on("exit", () => writeFileSync(${JSON.stringify(report)}, String(process.resourceUsage().maxRSS * 1024)));`);
}

/** The peak resident size of publish and of pull, at the usual size and at ten times that. */
export const peakMemory: Case = async (rig, settings) => {
  const [dir, report] = [rig.path("pulled"), rig.path("peak")];
  const service = await rig.serve();
  const findings: Finding[] = [];
  for (const mib of [settings.mib, 10 * settings.mib]) {
    const measure = async (command: string, folder: string, ...args: string[]): Promise<void> => {
      await service.cli([command, folder, ...args], reportingPeak(report));
      await rm(folder, { recursive: true });
      const peak = Number(await readFile(report, "utf8"));
      findings.push(atMost(`peak memory of ${command} at ${mib / 1024} GiB`, peak, 256 * 2 ** 20, asMib));
    };
    await measure("publish", await rig.writeModel("model", { mib, seed: mib }), "model");
    await measure("pull", dir, "--model", "model");
  }
  await prepareModel(rig, service, { mib: settings.mib, bf16: true }, PULLS);
  await service.cli(["pull", dir, "--endpoint", "bench"], { ...reportingPeak(report), WARMSTART_FORM: "compact" });
  const decoding = Number(await readFile(report, "utf8"));
  return [...findings, atMost("peak memory of a pull that decodes every block", decoding, 256 * 2 ** 20, asMib)];
};

/** A new service for each size, so that each peak is its own. */
export const memoryOfS3Api: Case = async (rig, { mib }) => {
  const report = rig.path("peak");
  const peaks: number[] = [];
  for (const size of [mib / 2, 5 * mib]) {
    const service = await rig.serve({}, reportingPeak(report));
    const keys = await s3Keys(service);
    const file = await rig.writeModel("file", { mib: size, shards: 1, seed: size });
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
};
