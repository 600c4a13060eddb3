// A trial does to a store what the service does, with objects of its own. Its caller then tries the signed URLs from
// where it is, and ends the trial.

import { randomBytes, randomUUID } from "node:crypto";
import { and, eq, gt } from "drizzle-orm";
import type { ByteRange } from "../../../protocol/checksums.ts";
import { CHECK_MS, Checklist, ok, type Verdict, warning } from "../../../protocol/diagnoses.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { isUuid } from "../../../protocol/places.ts";
import { suggest } from "../../../protocol/suggest.ts";
import { within } from "../../../protocol/waiting.ts";
import type { Trial, TrialEnd } from "../../../protocol/wire/upkeep.ts";
import { strays } from "../../../schema/records.ts";
import { stores } from "../../../schema/volumes.ts";
import { type ByteStream, type DeletedObjects, type Store, textOf, type UploadRef } from "../../stores/store.ts";
import type { StoreSettings } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { OBJECT_FOLDER } from "../copies/copies.ts";
import { type Database, fromNow } from "../database.ts";
import { SEEN_LATELY_MS } from "../stores.ts";
import { adviseOnStore } from "./doctor-advice.ts";

/** `db` is left out when the database is broken, so that the stores can still be tried. */
export type TrialContext = Pick<Context, "configuration" | "stores" | "now"> & { db?: Database };

const URL_MS = 10 * 60_000;
/** By then its URLs have expired, and a call that was given up on has ended. */
const SWEEP_AFTER_MS = 2 * URL_MS;
const TEXT_BYTES = 65_536;
/** S3 takes no smaller part but the last, and copies a range only from a larger object. */
const PART_BYTES = 5 * 2 ** 20;
const SAMPLE: ByteRange = { offset: 1000, length: 100 };
const UUID_LENGTH = 36;

type Keys = Record<"whole" | "joined" | "open", string>;

function keysOf(uuid: string): Keys {
  return { whole: `doctor-${uuid}-whole`, joined: `doctor-${uuid}-joined`, open: `doctor-${uuid}-open` };
}

function prepare(ctx: TrialContext, name: string): { store: Store; settings: StoreSettings; list: Checklist } {
  const settings = ctx.configuration.stores.get(name);
  const store = ctx.stores.get(name);
  if (!settings || !store) {
    const hint = suggest(name, [...ctx.stores.keys()], "stores");
    throw new WarmstartError("not_found", `There is no store ${JSON.stringify(name)}.`, hint);
  }
  const list = new Checklist({ part: "store", store: name }, adviseOnStore.bind(null, settings));
  return { store, settings, list };
}

/** In place of a trial, during an outage: nothing is written that no row names, and nothing is deleted. */
export async function reachStore(ctx: TrialContext, name: string): Promise<Trial> {
  const { store, list } = prepare(ctx, name);
  await list.run("reach", () => store.probe().then(() => ok("answers")));
  list.add("write", { status: "skipped", detail: "Nothing is written while the database is away." });
  return { checks: list.checks, time: new Date(ctx.now()).toISOString() };
}

export async function beginTrial(ctx: TrialContext, name: string, origin: string): Promise<Trial> {
  const { store, settings, list } = prepare(ctx, name);
  const time = (): string => new Date(ctx.now()).toISOString();
  if (!(await list.run("reach", () => store.probe().then(() => ok("answers"))))) {
    const isElsewhere = settings.region && (await within(CHECK_MS, isReachedInItsRegion(ctx, name)).catch(() => false));
    const fix = `A process in ${settings.region} reaches it. To try it, run this against a \`serve\` there.`;
    const checks = list.checks.map((check) => (isElsewhere ? { ...check, status: "warning" as const, fix } : check));
    return { checks, time: time() };
  }
  const uuid = randomUUID();
  const keys = keysOf(uuid);
  // Invariant 3. With these rows `check` knows the objects, and a job deletes them if the trial is never ended.
  const toDelete = Object.values(keys).map((key) => ({ store: name, key, deleteAt: fromNow(SWEEP_AFTER_MS) }));
  await ctx.db?.insert(stores).values({ name }).onConflictDoNothing();
  await ctx.db?.insert(strays).values(toDelete);

  const text = randomBytes(TEXT_BYTES / 2).toString("hex");
  const sample = { offset: SAMPLE.offset, text: text.slice(SAMPLE.offset, SAMPLE.offset + SAMPLE.length) };
  const isWritten = await list.run("write", () =>
    store.putObject(keys.whole, repeated(text, 1), TEXT_BYTES).then(() => ok("takes an object")),
  );
  if (isWritten) await list.run("read", () => checkRange(store, keys.whole, sample.offset, sample.text));
  const upload = isWritten ? await tryParts(store, list, keys, text) : undefined;
  if (isWritten) await checkLifecycle(store, list, keys.whole);

  const signing = { origin, signedAt: ctx.now(), lifetimeMs: URL_MS };
  const links = {
    type: settings.type,
    region: settings.region,
    hasPublicUrl: settings.location.publicUrl !== undefined,
    readUrl: await store.signRead(keys.whole, signing),
    sample: isWritten ? sample : undefined,
    partUrl: upload && (await store.signPart(upload, 2, signing)),
  };
  return { id: `${uuid}-${name}`, checks: list.checks, links, time: time() };
}

/** The trial's rows in `strays` stay, so that the delete job also removes what a hung call writes later. */
export async function endTrial(ctx: TrialContext, id: string): Promise<TrialEnd> {
  const uuid = id.slice(0, UUID_LENGTH);
  if (!isUuid(uuid)) throw new WarmstartError("not_found", "There is no such trial.");
  const { store, list } = prepare(ctx, id.slice(UUID_LENGTH + 1));
  await list.run("delete", async () => {
    const remove = (key: string): Promise<void> => store.abortUploads(key).finally(() => store.delete(key));
    await Promise.all(Object.values(keysOf(uuid)).map(remove));
    return ok("the trial's objects are gone");
  });
  return { checks: list.checks };
}

/** A regional store may be out of reach for all but its own region. */
async function isReachedInItsRegion({ db }: TrialContext, name: string): Promise<boolean> {
  const isSeen = and(eq(stores.name, name), gt(stores.runnerSeenAt, fromNow(-SEEN_LATELY_MS)));
  return db !== undefined && (await db.$count(stores, isSeen)) > 0;
}

async function* repeated(text: string, times: number): ByteStream {
  const bytes = Buffer.from(text);
  for (let sent = 0; sent < times; sent++) yield bytes;
}

async function checkRange(store: Store, key: string, offset: number, expected: string): Promise<Verdict> {
  const found = await textOf(store.read(key, { offset, length: expected.length }), expected.length);
  if (found !== expected) throw new Error("It gave other bytes than were written.");
  return ok("gives a range");
}

/**
 * In a bucket that keeps versions, a deletion frees nothing until a lifecycle rule removes the old version. Collection
 * leaves that to the rule, since those versions are the operator's way back from a wrong deletion.
 */
async function checkLifecycle(store: Store, list: Checklist, key: string): Promise<void> {
  if (!store.deletedObjects) return;
  // A store that does not answer this has failed the checks before it.
  const deleted = await within(CHECK_MS, store.deletedObjects(OBJECT_FOLDER, key)).catch(() => undefined);
  if (deleted) list.add("lifecycle", judgeDeleted(deleted));
}

function judgeDeleted(deleted: DeletedObjects): Verdict {
  if (deleted.kept === "days")
    return ok(
      `keeps versions, and frees a deleted object after ${deleted.days} ${deleted.days === 1 ? "day" : "days"}`,
    );
  const rule = "a lifecycle rule that expires noncurrent versions (NoncurrentVersionExpiration) in the whole store";
  if (deleted.kept === "forever") {
    const detail =
      "The bucket keeps versions, and no lifecycle rule removes the old ones, so a deletion frees no space.";
    return warning(detail, `Add ${rule}.`);
  }
  const fix = `See that it has ${rule}. Reading the rules takes s3:GetLifecycleConfiguration.`;
  return warning(`The bucket keeps versions, and its lifecycle rules cannot be read: ${deleted.reason}.`, fix);
}

/** Joins two parts and copies one. Gives an upload that is left open, for the caller to send a part to. */
async function tryParts(store: Store, list: Checklist, keys: Keys, text: string): Promise<UploadRef | undefined> {
  const begin = async (key: string): Promise<UploadRef> => ({ key, uploadId: await store.createUpload(key) });
  let open: UploadRef | undefined;
  await list.run("multipart", async () => {
    const upload = await begin(keys.joined);
    await store.putPart(upload, 1, repeated(text, PART_BYTES / TEXT_BYTES), PART_BYTES);
    await store.putPart(upload, 2, repeated(text, 1), TEXT_BYTES);
    await store.completeUpload(upload, await store.listParts(upload));
    if ((await store.sizeOf(keys.joined)) !== PART_BYTES + TEXT_BYTES)
      throw new Error("The joined object is not whole.");
    open = await begin(keys.open);
    return ok("joins parts");
  });
  const upload = open;
  if (!upload) return undefined;
  const copy = (): Promise<Verdict> =>
    store.copyPart(upload, 1, keys.joined, { offset: 0, length: PART_BYTES }).then(() => ok("copies a part"));
  await list.run("copy", copy, "warning");
  return upload;
}
