// From the start of a worker's process to the first token of a real model.

import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { resolve } from "node:path";
import { launch } from "../../test/support/processes.ts";
import { downloaded, SMOL } from "../../test/support/real-models.ts";
import { PYTHON_ENVIRONMENTS } from "../find-program.mjs";
import { copyWith, deployFolder } from "./contestants.ts";
import { asMib, asTimes, atMost, type Contestant, type Finding, race, seconds } from "./measure.ts";
import { type Case, KEY, OVERRIDES } from "./rig.ts";

const SAMPLE_MS = 50;
const FIRST_TOKEN = " Paris";

/** The resident size of a process and its children, and all the shared memory that they have open. */
function memoryOf(pid: number | string): number {
  const read = (name: string): string => readFileSync(`/proc/${pid}/${name}`, "utf8");
  try {
    const resident = 1024 * Number(/^VmRSS:\s+(\d+)/m.exec(read("status"))?.[1] ?? 0);
    const children = read(`task/${pid}/children`).split(" ").filter(Boolean);
    return children.reduce((total, child) => total + memoryOf(child) + sharedBy(child), resident);
  } catch {
    // It has just ended.
    return 0;
  }
}

function sharedBy(pid: string): number {
  const descriptors = readdirSync(`/proc/${pid}/fd`).map((name) => `/proc/${pid}/fd/${name}`);
  // The prefetch opens its memory before any connection, and those come and go.
  descriptors.sort((first, second) => first.length - second.length);
  const memory = descriptors.find((path) => readlinkSync(path).startsWith("/memfd:warmstart"));
  return memory ? 512 * statSync(memory).blocks : 0;
}

/** Gives the seconds until it printed, and its peak memory. */
async function runWorker(way: string, env: NodeJS.ProcessEnv): Promise<{ time: number; peak: number }> {
  const startedAt = Date.now();
  const { child, finished } = launch(`${PYTHON_ENVIRONMENTS.torch}/bin/python`, ["tools/bench/first_token.py", way], {
    env,
  });
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, memoryOf(child.pid ?? 0));
  }, SAMPLE_MS);
  const { code, stdout, stderr } = await finished.finally(() => clearInterval(sampler));
  const { token, at } = code === 0 ? JSON.parse(stdout) : { token: undefined, at: 0 };
  if (token !== (way === "imports" ? "" : FIRST_TOKEN)) throw new Error(`${way} printed ${stdout}${stderr}`);
  return { time: at - startedAt / 1000, peak };
}

export const firstToken: Case = async (rig, { runs, only }) => {
  const [source, dir] = [await downloaded(SMOL), rig.path("pulled")];
  const service = await rig.serve({ public_url: rig.far });
  const { bytes, bucket } = await rig.overFarLink(() => deployFolder(rig, service, source, ["s5cmd-tuned"]));
  const env = {
    HOME: rig.folder,
    PYTHONPATH: resolve("python"),
    WARMSTART_URL: service.url,
    WARMSTART_KEY: KEY,
    WARMSTART_ENDPOINT: "bench",
    HF_ENDPOINT: `${service.url}/hub`,
    HF_TOKEN: KEY,
    HF_HUB_CACHE: dir,
    HF_HUB_DISABLE_TELEMETRY: "1",
    ...OVERRIDES,
  };
  const peaks = new Map<string, number>();
  const worker = async (way: string): Promise<number> => {
    const { time, peak } = await runWorker(way, env);
    peaks.set(way, Math.max(peaks.get(way) ?? 0, peak));
    return time;
  };

  // The folder goes first, so that the libraries are in the page cache when their imports are timed.
  const local = await race("With no download, seconds", runs, {
    folder: () => worker(source),
    imports: () => worker("imports"),
  });
  const rate = bytes / local("imports");
  const ways: Record<string, Contestant> = {
    warmstart: () => worker("warmstart"),
    "s5cmd-tuned": async () =>
      (await seconds(() => copyWith("s5cmd-tuned", rig, rig.far, bucket, dir))) + (await worker(dir)),
    huggingface_hub: () => worker("model"),
  };
  const overLink = ([name, run]: [string, Contestant]): [string, Contestant] => [
    name,
    () => rig.overFarLink(run, 0, rate).finally(() => rm(dir, { recursive: true, force: true })),
  ];
  const entered = Object.entries(ways).filter(([name]) => only?.includes(name) ?? true);
  const title = `To the first token over ${(rate / 1e6).toFixed(0)} MB/s, seconds`;
  const time = await race(title, runs, Object.fromEntries(entered.map(overLink)));
  const [ours = 0, theirs = 0] = [peaks.get("warmstart"), peaks.get(source)];
  const memory = `peak memory (${asMib(ours)}), to that of loading from a local folder (${asMib(theirs)})`;
  const toPeer = (peer: string, what: string, most: number): Finding[] =>
    time(peer) ? [atMost(`the same, to ${what}`, time("warmstart") / time(peer), most, asTimes)] : [];
  return [
    { name: `process start to the first token of ${SMOL}`, result: `${time("warmstart").toFixed(1)} s` },
    { name: "the same, to loading from a local folder", result: asTimes(time("warmstart") / local("folder")) },
    ...toPeer("s5cmd-tuned", "tuned s5cmd and then from_pretrained", 0.7),
    ...toPeer("huggingface_hub", "from_pretrained through huggingface_hub", 0.6),
    atMost(memory, ours / theirs, 1.2, asTimes),
  ];
};
