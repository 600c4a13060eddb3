// Canaries, on an endpoint of the actor's own that lasts through the kills. Its releases differ in the folder that
// they mount one small model in, and it is lazy, so that each change takes effect with its request.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { range } from "../../protocol/batches.ts";
import { isInCanary } from "../../protocol/canaries.ts";
import { ignoring } from "../../protocol/errors.ts";
import type { Release } from "../../protocol/wire/endpoints.ts";
import type { Actor, Operation } from "./actor.ts";
import { acknowledging } from "./ledger.ts";

/** The share moves between these, so the workers below the first and above the second never change sides. */
const SHARES = [20, 60] as const;
const WORKERS = range(0, 40).map((number) => `worker-${number}`);
const SIDES = {
  canary: WORKERS.filter((worker) => isInCanary(worker, SHARES[0])),
  live: WORKERS.filter((worker) => !isInCanary(worker, SHARES[1])),
};

export function canaryOf({ own }: Actor): string {
  return `${own.name}-canary`;
}

function folderIn(release: Pick<Release, "models"> | undefined): string {
  return release?.models[0]?.subdir ?? "nothing";
}

export async function checkSides(actor: Actor): Promise<void> {
  for (const side of ["live", "canary"] as const) {
    const register = actor.own.sides[side];
    if (register.possible().includes("nothing")) continue;
    const check = register.readValue();
    const plan = await actor.client.resolve({ endpoint: canaryOf(actor), worker: actor.dice.pick(SIDES[side]) });
    check(folderIn(plan), plan.degraded);
  }
}

async function deployNext(actor: Actor, isFirst: boolean): Promise<void> {
  const name = canaryOf(actor);
  if (isFirst) {
    const source = join(actor.folder, "canary");
    mkdirSync(source, { recursive: true });
    writeFileSync(join(source, "weights"), name);
    await actor.client.publish(source, name);
  }
  const { live, canary } = actor.own.sides;
  const folder = crypto.randomUUID();
  const writes = (isFirst ? [live, canary] : [canary]).map((register) => register.write(folder));
  const request = { models: [`${name}=${folder}`], lazy: true, canary: actor.dice.pick([...SHARES]) };
  await acknowledging(writes, () => actor.client.deploy(name, request));
}

/** Starts a canary, or ends the one that there is. It names its releases, so that the ledger knows them if an answer is lost. */
export const changeCanary: Operation = async (actor) => {
  const name = canaryOf(actor);
  const { sides } = actor.own;
  await checkSides(actor);
  const { live, next } = (await actor.client.status(name).catch(ignoring("not_found"))) ?? {};
  if (!live || !next || actor.dice.oneIn(4)) await deployNext(actor, !live);
  else if (actor.dice.oneIn(2))
    await acknowledging([sides.live.write(folderIn(next))], () => actor.client.promote(name, { release: next.id }));
  else {
    const writes = [sides.live, sides.canary].map((register) => register.write(folderIn(live)));
    await acknowledging(writes, () => actor.client.rollback(name, { to: live.id }));
  }
  await checkSides(actor);
  return undefined;
};
