// What background work costs the resolves beside it, and what they cost it.

import { Api } from "../../client/library/api.ts";
import { median } from "../../client/library/download/tuning.ts";
import { range } from "../../protocol/batches.ts";
import { counted } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import { writeSmallFiles } from "./many-files.ts";
import { asTimes, atMost, type Finding, seconds } from "./measure.ts";
import { type Case, deployAndWait, KEY, type Rig, type Service } from "./rig.ts";

const FILES = 5000;
const RESOLVE_EVERY_MS = 40;
const ALONE_MS = 2000;
/** Enough for V8 to have compiled their path, which would otherwise slow the first figure and flatter the others. */
const WARM_UP_RESOLVES = 300;

/** The milliseconds of each resolve while `work` ran. They go by the clock, so a slow one does not hold back the next. */
async function resolvesDuring(resolve: () => Promise<unknown>, work: () => Promise<unknown>): Promise<number[]> {
  const times: Promise<number>[] = [];
  const timer = setInterval(() => times.push(seconds(resolve)), RESOLVE_EVERY_MS);
  await work().finally(() => clearInterval(timer));
  return (await Promise.all(times)).map((time) => 1000 * time);
}

/** A new installation with one warm endpoint, and a resolve of it. */
async function install(rig: Rig, model: string): Promise<{ service: Service; resolve(): Promise<unknown> }> {
  const service = await rig.serve();
  await service.client.publish(model, "served");
  await deployAndWait(service.client, "served", { models: ["served"], regions: ["eu-1"] });
  const api = new Api(service.url, KEY);
  return { service, resolve: () => api.call("POST", "/endpoints/served/resolve", { body: { region: "eu-1" } }) };
}

const middle = (figures: number[] = []): number => median(figures) ?? Number.NaN;
const slow = (figures: number[] = []): number =>
  figures.toSorted((a, b) => a - b)[Math.floor(0.99 * figures.length)] ?? Number.NaN;
const asMs = (ms: number): string => `${ms.toFixed(1)} ms`;

export const resolvesBesideWork: Case = async (rig, { runs, files }) => {
  const count = Math.min(files, FILES);
  const model = await rig.writeModel("served", { mib: 8, shards: 18 });
  const publish = ["publish", writeSmallFiles(rig, count), "many"];
  const works = [
    { name: `a publish of ${counted(count, "small file")}`, args: publish },
    { name: "`check` of them", args: ["check"] },
    { name: "`check --deep`", args: ["check", "--deep"] },
  ].map((work) => ({ ...work, resolves: [] as number[], alone: [] as number[], beside: [] as number[] }));
  const usual: number[] = [];
  for (const _ of range(0, runs)) {
    const idle = await install(rig, model);
    for (const { args, alone } of works) alone.push(await seconds(() => idle.service.cli(args)));
    await idle.service.process.stop();

    const { service, resolve } = await install(rig, model);
    for (const _ of range(0, WARM_UP_RESOLVES)) await resolve();
    usual.push(...(await resolvesDuring(resolve, () => sleep(ALONE_MS))));
    for (const { args, resolves, beside } of works) {
      const run = async (): Promise<unknown> => beside.push(await seconds(() => service.cli(args)));
      resolves.push(...(await resolvesDuring(resolve, run)));
    }
    await service.process.stop();
  }
  return [
    { name: "a resolve alone: median, 99th percentile", result: `${asMs(middle(usual))}, ${asMs(slow(usual))}` },
    ...works.flatMap(({ name, resolves, alone, beside }): Finding[] => [
      atMost(`its median beside ${name}`, middle(resolves) / middle(usual), 2, asTimes),
      { name: "its 99th percentile there", result: asMs(slow(resolves)) },
      {
        name: "that work's time beside resolves, to its time alone",
        result: `${asTimes(middle(beside) / middle(alone))} of ${middle(alone).toFixed(1)} s`,
      },
    ]),
  ];
};
