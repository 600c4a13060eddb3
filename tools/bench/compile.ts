import { mkdtemp, rm } from "node:fs/promises";
import { median } from "../../client/library/download/tuning.ts";
import { downloaded, SMOL } from "../../test/support/real-models.ts";
import { asMib, asTimes, atMost } from "./measure.ts";
import { type Case, deployAndWait } from "./rig.ts";

interface Start {
  seconds: number;
  restoring: number;
  restored: boolean;
  token: number;
}

/** A real model under `torch.compile`, on an endpoint's first worker and on later ones. Each starts with empty folders. */
export const laterWorkerCompiles: Case = async (rig, { runs }) => {
  const [service, model] = [await rig.serve(), await downloaded(SMOL)];
  await service.client.publish(model, "model");
  await deployAndWait(service.client, "bench", { models: ["model"], compact: false, compileCache: true });
  const work = async (): Promise<Start> => {
    const home = await mkdtemp(rig.path("worker-"));
    const variables = { HOME: home, TMPDIR: home, PATH: process.env.PATH };
    const printed = await service.python("torch", ["tools/bench/compiling.py", model], variables);
    await rm(home, { recursive: true });
    return JSON.parse(printed);
  };
  const first = await work();
  const later: Start[] = [];
  while (later.length < runs) later.push(await work());
  if (later.some(({ restored, token }) => !restored || token !== first.token))
    throw new Error("A later worker got no cache, or chose another token.");

  const [seconds = 0, restoring = 0] = (["seconds", "restoring"] as const).map((figure) =>
    median(later.map((start) => start[figure])),
  );
  const size = asMib((await service.client.status("bench")).compileCaches?.bytes ?? 0);
  return [
    { name: "the first worker in `torch.compile`", result: `${first.seconds.toFixed(1)} s` },
    { name: "a later worker", result: `${seconds.toFixed(1)} s, of which ${restoring.toFixed(1)} s restore ${size}` },
    atMost("a later worker, against the first", seconds / first.seconds, 0.4, asTimes),
  ];
};
