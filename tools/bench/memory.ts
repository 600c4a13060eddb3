import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { atMost, type Finding, type Settings } from "./measure.ts";
import type { Rig } from "./rig.ts";

export const asMib = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;

/** Variables that make a Node process run a few lines before its own. */
export function preloading(code: string): NodeJS.ProcessEnv {
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(code)}` };
}

/** Makes a process write down its peak resident size when it ends. */
export function reportingPeak(report: string): NodeJS.ProcessEnv {
  return preloading(`import { writeFileSync } from "node:fs";
    process.on("exit", () => writeFileSync(${JSON.stringify(report)}, String(process.resourceUsage().maxRSS * 1024)));`);
}

/** The peak resident size of publish and of pull, at the usual size and at ten times that. */
export async function peakMemory(rig: Rig, settings: Settings): Promise<Finding[]> {
  const [source, dir, report] = ["model", "pulled", "peak"].map((name) => join(rig.folder, name)) as [
    string,
    string,
    string,
  ];
  const hook = reportingPeak(report);
  const service = await rig.serve();
  const findings: Finding[] = [];
  for (const mib of [settings.mib, 10 * settings.mib]) {
    await writeSampleModel(source, { mib, shards: 4, seed: mib });
    for (const [args, folder] of [
      [["publish", source, "model"], source],
      [["pull", dir, "--model", "model"], dir],
    ] as const) {
      await service.cli([...args], hook);
      await rm(folder, { recursive: true });
      findings.push(
        atMost(
          `peak memory of ${args[0]} at ${mib / 1024} GiB`,
          Number(await readFile(report, "utf8")),
          256 * 2 ** 20,
          asMib,
        ),
      );
    }
  }
  return findings;
}
