// What a GPU worker does: it resolves, reads and pulls.

import { readdir, readFile, rm } from "node:fs/promises";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf, ignoring, WarmstartError } from "../../protocol/errors.ts";
import type { CompactForm, Plan, PlanFile } from "../../protocol/wire/plans.ts";
import { rangeHeader } from "../../server/stores/store.ts";
import { isFormOf } from "../support/compact-form.ts";
import type { Actor, Operation } from "./actor.ts";
import { REGION } from "./cluster.ts";
import { bytesOf, type Content, isCompressible, isNudged, KIB, type Manifest, sizeOf } from "./contents.ts";
import { watchingFolder } from "./folder-watch.ts";
import { type Holdings, type VersionEntry, Violation } from "./ledger.ts";

const PLANS_KEPT = 40;
/** A compact form of these weights is 69% of them, and a delta a few percent. */
const MOST_DELTA_SHARE = 0.25;
const FORMS = [1];

function manifestOf({ name, versions }: Holdings, { models }: Pick<Plan, "models">, paths: string[]): Manifest {
  const version = versions.get(models[0]?.version ?? "");
  if (!version || String(Object.keys(version.manifest).sort()) !== String(paths.toSorted()))
    throw new Violation(`${name}@${models[0]?.version} has the files ${paths}, and nobody published that.`);
  return version.manifest;
}

export async function getRange(url: string, range: ByteRange): Promise<{ status?: number; body: Buffer }> {
  const reply = await new Promise<IncomingMessage>((resolve, reject) => {
    get(url, { headers: { range: rangeHeader(range) } }, resolve).on("error", reject);
  });
  return { status: reply.statusCode, body: Buffer.concat(await reply.toArray()) };
}

/** From the first source that answers, with no check but the ledger's. A URL that is accepted must have its object. */
export async function checkRange({ sources }: PlanFile, content: Content, range: ByteRange): Promise<void> {
  for (const { url, kind, copy } of sources) {
    const reply = await getRange(url, range).catch(() => undefined);
    if (reply?.status === 404) throw new Violation(`The ${kind} copy ${copy} is gone, and a URL for it is alive.`);
    if (reply?.status !== 206) continue;
    if (bytesOf(content, range).equals(reply.body)) return;
    throw new Violation(`The ${kind} copy ${copy} gave wrong bytes for ${content}.`);
  }
  throw new WarmstartError("unavailable", "No source answered.");
}

/** A pull would hide a bad compact copy by reading the plain one, so this reads all of it by its URL. */
async function checkForm(actor: Actor, { index, source }: CompactForm, content: Content): Promise<undefined> {
  const reply = await getRange(source.url, { offset: 0, length: sizeOf(content) }).catch(() => undefined);
  if (reply?.status === 404) throw new Violation(`The compact copy ${source.copy} is gone, and a URL for it is alive.`);
  if (reply?.status !== 206) throw new WarmstartError("unavailable", "The compact copy's store did not answer.");
  if (!isFormOf(bytesOf(content), Buffer.from(index, "base64"), reply.body))
    throw new Violation(`The compact copy ${source.copy} does not decode to ${content}.`);
  actor.compactReads.byUrl++;
}

function filesOf(of: Holdings, plan: Plan): [PlanFile, Content][] {
  const paths = plan.files.map(({ path }) => path);
  const manifest = manifestOf(of, plan, paths);
  return plan.files.map((file) => [file, manifest[file.path] as Content]);
}

async function checkSomeRange(actor: Actor, of: Holdings, plan: Plan): Promise<undefined> {
  const { dice } = actor;
  const [file, content] = dice.pick(filesOf(of, plan));
  if (file.compact && dice.oneIn(3)) return checkForm(actor, file.compact, content);
  await checkRange(file, content, { offset: dice.between(0, sizeOf(content) - 1), length: dice.between(1, 32 * KIB) });
}

export const resolveEndpoint: Operation = async (actor) => {
  const of = actor.anybody();
  const check = of.live.readValue();
  const plan = await actor.readerOf(of).resolve({ endpoint: of.name, region: REGION, forms: FORMS });
  check(plan.models[0]?.version ?? "", plan.degraded);
  actor.plans.splice(0, actor.plans.push({ of, plan }) - PLANS_KEPT);
  return checkSomeRange(actor, of, plan);
};

export async function checkTag(actor: Actor, of: Holdings, tag: keyof Holdings["tags"]): Promise<undefined> {
  const check = of.tags[tag].readValue();
  // With a region, a miss starts a fill. If all had one, the small volume would do nothing but evict.
  const region = actor.dice.oneIn(10) ? REGION : undefined;
  const plan = await actor.client.resolve({ model: `${of.name}:${tag}`, region }).catch(ignoring("not_found"));
  check(plan?.models[0]?.version ?? "nothing");
  return plan && checkSomeRange(actor, of, plan);
}

export const resolveTag: Operation = (actor) => checkTag(actor, actor.anybody(), actor.dice.pick(["main", "stable"]));

/** Reads all of every file from its home. */
export async function checkVersion(actor: Actor, of: Holdings, { id, state }: VersionEntry): Promise<void> {
  const check = state.readValue();
  const plan = await actor.client.resolve({ model: `${of.name}@${id}` }).catch(ignoring("not_found"));
  check(plan ? "published" : "nothing");
  for (const [file, content] of plan ? filesOf(of, plan) : [])
    await checkRange(file, content, { offset: 0, length: sizeOf(content) });
}

/** At rest, an endpoint with the form on has one for each file that compresses, at home and in its region. */
export async function checkForms(actor: Actor, of: Holdings): Promise<void> {
  const { compact: isOn } = await actor.client.status(of.name);
  for (const region of [undefined, of.region]) {
    const plan = await actor.client.resolve({ endpoint: of.name, region, forms: FORMS });
    for (const [{ path, compact }, content] of filesOf(of, plan)) {
      if (Boolean(compact) !== (isOn && isCompressible(content)))
        throw new Violation(
          `${of.name} ${compact ? "offers a" : "lacks the"} compact form of ${path} in ${region ?? "its home"}.`,
        );
      if (compact) await checkForm(actor, compact, content);
    }
  }
}

/** As a slow pull does, it reads by the oldest plan that has not expired. */
export const readLate: Operation = async (actor) => {
  const old = actor.plans.find(({ plan }) => Date.parse(plan.expiresAt) > Date.now() + 500);
  return old ? checkSomeRange(actor, old.of, old.plan) : "refused";
};

export async function checkFolder(of: Holdings, pulled: Pick<Plan, "models">, folder: string): Promise<void> {
  const paths = (await readdir(folder)).filter((path) => path !== ".warmstart");
  for (const [path, content] of Object.entries(manifestOf(of, pulled, paths))) {
    if (!bytesOf(content).equals(await readFile(join(folder, path))))
      throw new Violation(`A pull of ${of.name} left wrong bytes in ${path}.`);
  }
}

/** Into a folder that holds whatever was pulled last, or now and then nothing. Deltas need the same model's, so it has its own. */
export async function checkPull(
  actor: Actor,
  of: Holdings,
  isCold = actor.dice.oneIn(3),
): Promise<"refused" | undefined> {
  const hasDeltas = of.kept.some(({ manifest }) => Object.values(manifest).some(isNudged));
  const folder = join(actor.folder, hasDeltas ? `pulled-${of.name}` : "pulled");
  if (isCold) await rm(folder, { recursive: true, force: true });
  const check = of.live.readValue();
  const pulled = await watchingFolder(folder, actor.everybody, () =>
    actor.readerOf(of).pull(folder, { endpoint: of.name, region: of.region }),
  ).catch((error: unknown) => {
    // Its release ended, and the wait passed, while its sources were away.
    throw codeOf(error) === "gone" ? new WarmstartError("unavailable", "The release is gone.") : error;
  });
  await checkFolder(of, pulled, folder);
  if (pulled.offline) throw new WarmstartError("unavailable", "The pull fell back on its folder.");
  check(pulled.models[0]?.version ?? "", pulled.degraded);
  if (pulled.bytesOnWire < pulled.bytesFetched * MOST_DELTA_SHARE) actor.deltaPulls++;
  else if (pulled.bytesOnWire < pulled.bytesFetched) actor.compactReads.byPull++;
  return undefined;
}

export const pull: Operation = (actor) => checkPull(actor, actor.anybody());
