import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { seedCrowd } from "../../test/support/crowd.ts";
import { CROWD_STEPS, measureStep } from "../../test/support/crowd-steps.ts";
import { asTimes, atMost, type Contestant, type Finding, race, seconds } from "./measure.ts";
import { KEY, type Rig } from "./rig.ts";

const BLOBS = { small: 100_000, large: 1_000_000 };
/** A step takes milliseconds, so it is timed more often than the other cases. */
const RUNS = 31;

/** Times each step in a small installation and a large one, by turns. */
async function compareSteps(small: Context, large: Context): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const [name, step] of Object.entries(CROWD_STEPS)) {
    const contestant = (shared: Context, caller: Caller): Contestant => {
      // The process flushes its own memory by the clock, which would fall into other steps' times.
      const ctx = { ...shared, memory: new Memory() };
      let nth = 0;
      return async () => 1000 * (await measureStep(ctx, await step(ctx, caller, nth++), seconds));
    };
    const ms = await race(`${name}, ms`, RUNS, {
      small: contestant(small, await authenticate(small, KEY)),
      large: contestant(large, await authenticate(large, KEY)),
    });
    const times = `${ms("large").toFixed(1)} ms, to ${ms("small").toFixed(1)} at a tenth`;
    findings.push(atMost(`${name}: ${times}`, ms("large") / ms("small"), 2, asTimes));
  }
  return findings;
}

export async function stepsAtScale(rig: Rig): Promise<Finding[]> {
  const join = async (blobs: number): ReturnType<typeof start> => {
    const { config, environment, process } = await rig.serve();
    // Its jobs would find that the objects are missing.
    await process.stop();
    await seedCrowd(environment.DATABASE_URL ?? "", blobs);
    return start({ config, environment, data: rig.folder, jobs: false, listen: { host: "127.0.0.1", port: 0 } });
  };
  const [small, large] = [await join(BLOBS.small), await join(BLOBS.large)];
  return compareSteps(small.ctx, large.ctx).finally(() => Promise.all([small.stop(), large.stop()]));
}
