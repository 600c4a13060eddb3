// A rollback, and what must not undo it.

import { ignoring } from "../../protocol/errors.ts";
import type { Actor, Operation } from "./actor.ts";
import { acknowledging, Violation } from "./ledger.ts";
import { checkStatus, follows, surelyPublished, versionIn } from "./model-operations.ts";

/** It names its target, so that the ledger knows it even if the answer is lost. */
export const rollBack: Operation = async (actor) => {
  const { own } = actor;
  const { live, previous = live } = await checkStatus(actor, own);
  const writes = [own.live, own.wanted].map((register) => register.write(versionIn(previous)));
  await acknowledging(writes, () => actor.client.rollback(own.name, { to: previous.id }));
  if (await actor.client.rollback(own.name).catch(ignoring("conflict")))
    throw new Violation(`A second rollback of ${own.name} was carried out.`);
  if (follows(actor)) await repeatTagMove(actor, versionIn(previous));
  await checkStatus(actor, own);
};

async function repeatTagMove({ own, client }: Actor, served: string): Promise<void> {
  const [mounted, ...inDoubt] = own.mounted.possible();
  if (inDoubt.length > 0) return;
  const { rollouts } = await client.tag(`${own.name}@${mounted}`, "prod");
  if (rollouts.some(({ rolledBackFrom }) => rolledBackFrom) !== (mounted !== served))
    throw new Violation(`A repeated move of ${own.name}:prod did not tell whether its version is served.`);
}

export function pairOf({ own }: Actor): string {
  return `${own.name}-pair`;
}

/** On an endpoint of its own with two mounts: a rollback of one must outlast a move of the other's tag. */
export const rollBackOneOfTwo: Operation = async (actor) => {
  const [endpoint, { name }] = [pairOf(actor), actor.own];
  const [next, first] = surelyPublished(actor.own);
  if (!next || !first) return "refused";
  const move = (tag: string, version: string): Promise<unknown> => actor.client.tag(`${name}@${version}`, tag);
  await actor.client.deleteEndpoint(endpoint).catch(ignoring("not_found"));
  for (const tag of ["base", "lora"]) await move(tag, first);
  await actor.client.deploy(endpoint, { models: [`${name}:base=base`, `${name}:lora=lora`], lazy: true });
  await move("base", next);
  await actor.client.rollback(endpoint);
  await move("lora", next);
  const served = versionIn((await actor.client.status(endpoint)).live);
  if (served !== `${first},${next}`) throw new Violation(`After a rollback and a tag move, ${endpoint} has ${served}.`);
  await actor.client.deleteEndpoint(endpoint);
  return undefined;
};
