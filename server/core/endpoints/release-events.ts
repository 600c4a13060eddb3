// The events of a release. Each needs the account's lock.

import { eq, inArray, not } from "drizzle-orm";
import type { NewEvent } from "../../../protocol/wire/events.ts";
import { endpoints, type ReleaseRow } from "../../../schema/endpoints.ts";
import { coldReleases } from "../../../schema/events.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { emit } from "../events/emit.ts";

/** What every event of a release says. */
type About = Extract<NewEvent, { type: "release.warm" }>["data"];

/** Makes an event for each of these releases, which are of one account. */
export async function announce(
  ctx: Context,
  tx: Transaction,
  listed: ReleaseRow[],
  eventOf: (about: About, release: ReleaseRow) => NewEvent,
): Promise<void> {
  const ids = listed.map(({ endpointId }) => endpointId);
  const owners = ids.length > 0 ? await tx.select().from(endpoints).where(inArray(endpoints.id, ids)) : [];
  const names = new Map(owners.map(({ id, name }) => [id, name]));
  const events = listed.map((release) =>
    eventOf({ endpoint: names.get(release.endpointId) ?? "", release: release.id, models: release.models }, release),
  );
  if (owners[0]) await emit(ctx, tx, owners[0].accountId, ...events);
}

/** Notes that a release is on its way, so that it is announced once it is warm. */
export async function expectWarm(tx: Transaction, releaseId: string): Promise<void> {
  await tx.insert(coldReleases).values({ releaseId }).onConflictDoNothing();
}

export async function forgetWarm(tx: Transaction, releaseId: string): Promise<void> {
  await tx.delete(coldReleases).where(eq(coldReleases.releaseId, releaseId));
}

export async function isWarmExpected(db: Database, releaseId: string): Promise<boolean> {
  return (await db.$count(coldReleases, eq(coldReleases.releaseId, releaseId))) > 0;
}

/** Announces those of these warm releases that have not been announced. */
export async function announceWarm(ctx: Context, tx: Transaction, warm: ReleaseRow[]): Promise<void> {
  const ids = warm.map(({ id }) => id);
  const ended = await tx.delete(coldReleases).where(inArray(coldReleases.releaseId, ids)).returning();
  const news = warm.filter(({ id }) => ended.some(({ releaseId }) => releaseId === id));
  await announce(ctx, tx, news, (data) => ({ type: "release.warm", data }));
}

/** Announces that these volumes have no room for a release, once until it is warm. */
export async function announceHeld(
  ctx: Context,
  tx: Transaction,
  release: ReleaseRow,
  volumes: string[],
): Promise<void> {
  const begun = await tx
    .insert(coldReleases)
    .values({ releaseId: release.id, isHeld: true })
    .onConflictDoUpdate({ target: coldReleases.releaseId, set: { isHeld: true }, setWhere: not(coldReleases.isHeld) })
    .returning();
  if (begun.length > 0)
    await announce(ctx, tx, [release], (about) => ({ type: "release.held", data: { ...about, volumes } }));
}
