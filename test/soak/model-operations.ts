// What a pipeline does to its model and its endpoint.

import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { codeOf } from "../../protocol/errors.ts";
import type { DeployRequest, Endpoint, Release } from "../../protocol/wire/endpoints.ts";
import type { Actor, Operation } from "./actor.ts";
import {
  bytesOf,
  COMMON_BYTES,
  type Content,
  commonContent,
  compressibleContent,
  KIB,
  LARGE_BYTES,
  newContent,
  nudgedContent,
  versionOf,
  WEIGHTS,
} from "./contents.ts";
import { acknowledging, type Holdings, Register, type VersionEntry } from "./ledger.ts";
import { checkPull } from "./worker-operations.ts";

const WEIGHTS_BYTES = 32 * KIB;
/** Of every version but the large ones. */
export const VERSION_BYTES = WEIGHTS_BYTES + COMMON_BYTES;
const VERSIONS_KEPT = 4;

/** So many actors have large versions, and keep them warm on the store that has room. */
export const LARGE_ACTORS = 2;

function isLarge({ number }: Actor): boolean {
  return number < LARGE_ACTORS;
}

/** Most large weights have a compact form, and a delta against the last. The two that set an endpoint up always do. */
function newWeights(actor: Actor): Content {
  const { dice } = actor;
  if (!isLarge(actor)) return newContent(dice, WEIGHTS_BYTES);
  if (actor.own.versions.size < 2 || !dice.oneIn(6)) return nudgedContent(dice, actor.number);
  return dice.pick([newContent, compressibleContent])(dice, LARGE_BYTES);
}

/** Its endpoint follows the tag `prod`, where the others mount versions. */
export function follows({ number }: Actor): boolean {
  return number % 2 === 1;
}

export const publish: Operation = (actor) => publishWeights(actor, newWeights(actor)).then(() => undefined);

/** Gives the version's id. */
export async function publishWeights(actor: Actor, weights: Content): Promise<string> {
  const { own, dice } = actor;
  const manifest = { [WEIGHTS]: weights, vocabulary: commonContent(dice) };
  const source = join(actor.folder, "to-publish");
  await mkdir(source, { recursive: true });
  for (const [path, content] of Object.entries(manifest)) await writeFile(join(source, path), bytesOf(content));
  const id = versionOf(manifest);
  const version: VersionEntry = {
    id,
    manifest,
    state: new Register<"published" | "nothing">(`${own.name}@${id}`, "nothing"),
  };
  own.versions.set(id, version);
  own.kept.push(version);
  const writes = [version.state.write("published"), own.tags.main.write(id)];
  await acknowledging(writes, () => actor.client.publish(source, `${own.name}:main`));
  return id;
}

/** Newest first. */
export function surelyPublished({ kept }: Holdings): string[] {
  return kept.flatMap(({ id, state }) => (state.possible().includes("nothing") ? [] : [id])).reverse();
}

export const tag: Operation = async ({ own, dice, client }) => {
  const id = dice.pick(surelyPublished(own));
  await acknowledging([own.tags.stable.write(id)], () => client.tag(`${own.name}@${id}`, "stable"));
};

/** With `creation`, it makes the endpoint. */
export async function deploy(actor: Actor, creation?: DeployRequest): Promise<"refused" | undefined> {
  const { own, client } = actor;
  // To mount what is mounted would change nothing, even after a rollback.
  const others = surelyPublished(own).filter((each) => !own.mounted.possible().includes(each));
  if (others.length === 0) return "refused";
  const id = actor.dice.pick(others.slice(0, 3));
  // The switch comes later, so only a read can acknowledge it.
  own.live.write(id);
  await acknowledging([own.mounted.write(id), own.wanted.write(id)], async () => {
    if (follows(actor)) await client.tag(`${own.name}@${id}`, "prod");
    const models = [follows(actor) ? `${own.name}:prod` : `${own.name}@${id}`];
    if (creation || !follows(actor)) await client.deploy(own.name, { ...creation, models });
  });
  return undefined;
}

export const switchCompact: Operation = async ({ own, dice, client }) => {
  const compact = !dice.oneIn(3);
  await acknowledging([own.compact.write(compact)], () => client.deploy(own.name, { compact }));
};

export async function setUpEndpoint(actor: Actor, request: DeployRequest = {}): Promise<void> {
  const { own } = actor;
  await publish(actor);
  await deploy(actor, {
    regions: [own.region],
    tier: isLarge(actor) ? "high-performance" : "standard",
    lazy: actor.number % 4 === 2,
    compileCache: true,
    ...request,
  });
  own.worker = await actor.client.createKey({ name: `${own.name}-worker`, role: "worker", endpoint: own.name });
  if (isLarge(actor)) await pullWhenWarm(actor);
  await publish(actor);
  await deploy(actor);
  // No fault has begun, so even a short run has an update by delta.
  if (isLarge(actor)) await pullWhenWarm(actor);
}

async function pullWhenWarm(actor: Actor): Promise<void> {
  const { own, client } = actor;
  const { live, next = live } = await client.status(own.name);
  await client.wait({ endpoint: own.name, release: next.id });
  await checkPull(actor, own, false);
}

export function versionIn({ models }: Release): string {
  return models.map(({ version }) => version).join();
}

export async function checkStatus(actor: Actor, { name, live, wanted, compact }: Holdings): Promise<Endpoint> {
  const [checkLive, checkWanted, checkCompact] = [live.readValue(), wanted.readValue(), compact.readValue()];
  const endpoint = await actor.client.status(name);
  checkLive(versionIn(endpoint.live));
  checkWanted(versionIn(endpoint.next ?? endpoint.live));
  checkCompact(endpoint.compact);
  return endpoint;
}

export const status: Operation = (actor) => checkStatus(actor, actor.anybody()).then(() => undefined);

export const deleteVersion: Operation = async ({ own, dice, client }) => {
  const isTagged = ({ id }: VersionEntry): boolean =>
    Object.values(own.tags).some((each) => each.possible().includes(id));
  const old = own.kept.slice(0, -VERSIONS_KEPT).filter((version) => !isTagged(version));
  if (old.length === 0) return "refused";
  const version = dice.pick(old);
  const mayBeMissing = version.state.possible().includes("nothing");
  const deletion = version.state.write("nothing");
  try {
    await client.deleteModel(`${own.name}@${version.id}`);
  } catch (error) {
    if (codeOf(error) === "in_use") {
      deletion.refuse();
      return "refused";
    }
    if (codeOf(error) !== "not_found" || !mayBeMissing) throw error;
  }
  deletion.acknowledge();
  own.kept.splice(own.kept.indexOf(version), 1);
  return undefined;
};

export const collect: Operation = ({ client }) => client.collect().then(() => undefined);
