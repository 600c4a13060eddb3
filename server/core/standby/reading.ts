// Reads the standby. Requests share their reads, and whatever is in doubt is `unavailable`, which clients try again.

import { sql } from "drizzle-orm";
import { releaseFor, type Sides } from "../../../protocol/canaries.ts";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { within } from "../../../protocol/waiting.ts";
import { IS_BY_ROLLBACK } from "../../../schema/endpoints.ts";
import { textOf } from "../../stores/store.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { FoundKey } from "../memory/remembered-keys.ts";
import type { SeenTimes, StandbyRead } from "../memory/standby-reads.ts";
import { storeNamed } from "../stores.ts";
import {
  type EndpointState,
  endpointSubject,
  type KeyState,
  keySubject,
  openObject,
  parseName,
  STANDBY_FOLDER,
  type StandbyName,
  type StandbyRelease,
  versionSubject,
} from "./layout.ts";
import { putObject } from "./objects.ts";

/** How long a listing is trusted. A process that is cut off from a database which others use is this far behind them. */
export const FRESH_MS = 1000;
/** The same for a listing that lacks a key, which is what strangers ask for. */
const MISSING_KEY_MS = 10_000;
/** A read that takes longer is given up. On the edge runtime it may have ended with the request that began it. */
const READ_MS = 5000;
/** What parsed JSON takes, for each byte of its text. */
const HELD_PER_BYTE = 2;
const HELD_PER_NAME = 600;

export function notInStandby(what: string): WarmstartError {
  const message = `The service cannot reach its database, and without it does not know ${what}.`;
  return new WarmstartError("unavailable", message, "Try again shortly.");
}

/** Gives what `make` gave within `mostAgeMs`, or is about to give. `make` also says how much memory that takes. */
export async function shared<T>(
  ctx: Context,
  name: string,
  mostAgeMs: number,
  make: () => Promise<[T, number]>,
): Promise<T> {
  const { reads } = ctx.memory.standby;
  let read = reads.get(name);
  if (!read || ctx.now() - read.startedAt >= (read.isDone ? mostAgeMs : READ_MS)) {
    const started: StandbyRead = {
      startedAt: ctx.now(),
      isDone: false,
      result: make().then(
        ([value, bytes]) => {
          if (reads.peek(name) === started)
            reads.set(name, { ...started, isDone: true }, { size: bytes + HELD_PER_NAME });
          return value;
        },
        (error: unknown) => {
          if (reads.peek(name) === started) reads.delete(name);
          throw error;
        },
      ),
    };
    reads.set(name, started, { size: HELD_PER_NAME });
    read = started;
  }
  return (within(READ_MS, read.result) as Promise<T>).catch((error: unknown) => {
    if (codeOf(error) === "unavailable") throw error;
    const message = `The service cannot reach its database, or read its standby: ${messageOf(error)}`;
    throw new WarmstartError("unavailable", message, "Try again shortly.");
  });
}

/** An object never changes, so it is read once. */
export function readObject<T>(ctx: Context, key: string): Promise<T> {
  return shared(ctx, key, Number.POSITIVE_INFINITY, async () => {
    const length = parseName(key)?.size ?? 0;
    const bytes = storeNamed(ctx, ctx.configuration.globalStore).read(key, { offset: 0, length });
    const json = openObject(ctx, key, await textOf(bytes, length));
    return [JSON.parse(json), json.length * HELD_PER_BYTE];
  });
}

/** Where a subject's states are listed. */
function folderOf(subject: string): string {
  return subject.startsWith("keys/") ? subject.slice(0, subject.lastIndexOf("/")) : subject;
}

function owedStates({ memory }: Context): { name: StandbyName; body: string }[] {
  return [...memory.standby.owed].flatMap(([key, body]) => {
    const name = parseName(key);
    return name ? [{ name, body }] : [];
  });
}

/**
 * The global store may miss a revocation or a rollback, and come back only once the database has gone. Then a process
 * that holds the state writes it.
 */
export async function writeOwedStates(ctx: Context): Promise<void> {
  for (const folder of new Set(owedStates(ctx).map(({ name }) => folderOf(name.subject))))
    await latestIn(ctx, folder, 0);
}

/** The latest state of each subject in a folder, once the store has those that this process owes it. */
function latestIn(ctx: Context, folder: string, mostAgeMs: number): Promise<Map<string, StandbyName>> {
  return shared(ctx, folder, mostAgeMs, async () => {
    const latest = new Map<string, StandbyName>();
    for await (const key of storeNamed(ctx, ctx.configuration.globalStore).list("", `${STANDBY_FOLDER}${folder}/`)) {
      const name = parseName(key);
      if (name && name.madeAt > (latest.get(name.subject)?.madeAt ?? 0)) latest.set(name.subject, name);
    }
    for (const { name, body } of owedStates(ctx)) {
      if (folderOf(name.subject) !== folder) continue;
      if (name.madeAt > (latest.get(name.subject)?.madeAt ?? 0)) {
        await putObject(ctx, { key: name.key, body });
        latest.set(name.subject, name);
      }
      ctx.memory.standby.owed.delete(name.key);
    }
    return [latest, latest.size * HELD_PER_NAME];
  });
}

/** The name of an endpoint's or a version's latest state. */
export async function latestOf(ctx: Context, subject: string, mostAgeMs = FRESH_MS): Promise<StandbyName | undefined> {
  return (await latestIn(ctx, subject, mostAgeMs)).get(subject);
}

/**
 * The key with this hash or id, or nothing if it has been deleted. `last` is what this process knew of it. A key's end
 * only ever comes nearer, so the sooner of the two counts.
 */
export async function standbyKey(ctx: Context, name: string, last?: FoundKey): Promise<FoundKey | undefined> {
  const readAt = ctx.now();
  if (ctx.memory.standby.deletedKeys.has(name)) return undefined;
  const lastEnd = last?.caller.end;
  if (lastEnd && lastEnd.byOwnClock <= readAt) return last;
  const subject = keySubject(name);
  const group = folderOf(subject);
  const mayBeListed = last !== undefined || (await latestIn(ctx, group, MISSING_KEY_MS)).has(subject);
  const latest = mayBeListed ? (await latestIn(ctx, group, FRESH_MS)).get(subject) : undefined;
  if (!latest && last) return { ...last, readAt };
  if (!latest) throw notInStandby("this key");

  const state = await readObject<KeyState | null>(ctx, latest.key);
  if (!state) return undefined;
  const { caller, sealedSecret, revokedAt, expiresAt } = state;
  const endsAt = revokedAt ?? expiresAt;
  const isRevoked = revokedAt !== undefined;
  const own =
    endsAt === undefined ? undefined : { at: new Date(endsAt), byOwnClock: isRevoked ? 0 : endsAt, isRevoked };
  const end = lastEnd && (!own || lastEnd.byOwnClock < own.byOwnClock) ? lastEnd : own;
  return { caller: { ...caller, end }, sealedSecret, readAt };
}

export interface StandbyEndpoint extends EndpointState {
  /** Left out if this process has seen a rollback to a release that the standby lacks. */
  live?: StandbyRelease;
  /** That is an earlier release than the database's live one, whose files the outage kept from the standby. */
  isFallenBack: boolean;
  /** The live release or the canary, whichever a worker gets. */
  releaseFor(worker: string | null | undefined): StandbyRelease | undefined;
  /** When this state was made. */
  madeAt: number;
}

/** `SeenTimes` of the row in `endpoints` that is called `e`, as columns. */
export const SEEN_TIMES = sql`(extract(epoch from now()) * 1000000)::float8 as "seenAt", (
  select (extract(epoch from live_at) * 1000000)::float8 from releases
  where endpoint_id = e.id and state = 'live' and ${IS_BY_ROLLBACK}) as "rolledBackAt"`;

/** Notes what the database has just said an endpoint serves. */
export function noteLive(
  { memory }: Context,
  accountId: string,
  name: string,
  { live, canary, percent }: Sides<string>,
  seen: SeenTimes,
): void {
  const key = `${accountId} ${name}`;
  const last = memory.standby.lastLive.get(key);
  const times = { seenAt: seen.seenAt, rolledBackAt: seen.rolledBackAt ?? last?.rolledBackAt };
  if (seen.seenAt > (last?.seenAt ?? 0))
    memory.standby.lastLive.set(key, { live, canary, percent: canary ? percent : 0, ...times });
}

/** The share of an endpoint's canary when this process last looked, or 0 if it had none. */
export function lastShare({ memory }: Context, accountId: string, name: string): number {
  return memory.standby.lastLive.get(`${accountId} ${name}`)?.percent ?? 0;
}

/** Notes that an endpoint which this process has served is gone. */
export function noteDeleted({ memory }: Context, accountId: string, name: string): void {
  const last = memory.standby.lastLive.get(`${accountId} ${name}`);
  if (last) Object.assign(last, { live: undefined, canary: undefined });
}

/** The first release whose files are all in the standby. A switch that waits for no fill may get there before they do. */
async function firstWhole(
  ctx: Context,
  account: string,
  releases: (StandbyRelease | undefined)[],
): Promise<StandbyRelease | undefined> {
  // A version keeps a state for as long as it is served, so a listing that had one need not be fresh.
  const hasState = async (subject: string): Promise<boolean> =>
    Boolean((await latestOf(ctx, subject, Number.POSITIVE_INFINITY)) ?? (await latestOf(ctx, subject)));
  for (const release of releases) {
    const subjects = release?.models.map((mount) => versionSubject(account, mount));
    if (subjects && (await Promise.all(subjects.map(hasState))).every(Boolean)) return release;
  }
  return undefined;
}

/** An endpoint that the caller may read, with the releases that are still readable. */
export async function standbyEndpoint(ctx: Context, caller: Caller, name: string): Promise<StandbyEndpoint> {
  const latest = await latestOf(ctx, endpointSubject(caller.account, name));
  const state = latest && (await readObject<EndpointState | null>(ctx, latest.key));
  if (!latest || state?.accountId !== caller.accountId || (caller.endpointId ?? state.id) !== state.id)
    throw notInStandby(`the endpoint "${name}"`);
  const releases = state.releases.filter(({ expiresAt }) => expiresAt === null || expiresAt > ctx.now());
  const last = ctx.memory.standby.lastLive.get(`${caller.accountId} ${name}`);
  const isBehind = last !== undefined && last.seenAt > latest.madeAt;
  const [latestLive, latestCanary] = (["live", "canary"] as const).map((side) =>
    releases.find((release) => (isBehind ? release.id === last[side] : release.state === side)),
  );
  const mayFallBack = !isBehind || (last.live !== undefined && (last.rolledBackAt ?? 0) < latest.madeAt);
  const earlier = mayFallBack ? (state.lineage ?? []).map((id) => releases.find((release) => release.id === id)) : [];
  const [live = latestLive, canary] = await Promise.all([
    firstWhole(ctx, state.account, [latestLive, ...earlier]),
    firstWhole(ctx, state.account, [latestCanary]),
  ]);
  const sides = { live, canary, percent: (isBehind ? last.percent : state.canary) ?? 0 };
  const served = { releases, live, isFallenBack: live !== latestLive, madeAt: latest.madeAt / 1000 };
  return { ...state, ...served, releaseFor: (worker) => releaseFor(worker, sides) };
}
