// Gives an account's endpoints the settings, regions and releases that their records hold.

import { and, eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { EndpointEntry, ReleaseState } from "../../../protocol/records.ts";
import type { Finding } from "../../../protocol/wire/upkeep.ts";
import { type EndpointRow, endpoints, releases } from "../../../schema/endpoints.ts";
import { findEndpoint } from "../accounts/endpoints.ts";
import { volumesOf } from "../accounts/volumes.ts";
import { only, type Transaction } from "../database.ts";
import { type Contents, contentsOf } from "../endpoints/contents.ts";
import { pinFiles, saveContents, setAttachments } from "../endpoints/releases.ts";
import { keepWarm } from "../endpoints/rollouts.ts";
import { withoutRecords } from "../records/changes.ts";
import { type Recorded, supersedes, valuesFor } from "./state.ts";
import type { Replay } from "./versions.ts";

type History = Recorded<EndpointEntry>[];

const CURRENT: ReleaseState["state"][] = ["warming", "live", "previous"];

function lastIn(history: History): Recorded<EndpointEntry> {
  return history.reduce((last, entry) => (supersedes(entry, last) ? entry : last));
}

/** Gives the name of the record that each endpoint was set from, if it was. Needs the account's lock. */
export async function recoverEndpoints(
  replay: Replay,
  tx: Transaction,
  findings: Finding[],
): Promise<Map<string, string>> {
  const { accountId, state } = replay;
  const replayed = new Map<string, string>();
  if (replay.isBesideService) return replayed;
  const known = await tx.select({ id: endpoints.id }).from(endpoints).where(eq(endpoints.accountId, accountId));
  const knownIds = new Set(known.map(({ id }) => id));
  const due: History[] = [];
  for (const [id, all] of state.endpoints) {
    const news = all.filter(({ isNews }) => isNews);
    if (all.every(({ row }) => row)) {
      // What the database lacks comes first: a runner that started on the backup may since have ended an old rollout.
      if (!knownIds.has(id)) due.push(all);
      else if (news.length > 0) due.push(news);
    } else if (knownIds.has(id)) {
      await withoutRecords(tx, () => remove(tx, id));
      replayed.set(id, lastIn(all).record);
    }
  }
  const volumeIds = new Set((await volumesOf(tx, accountId)).map(({ id }) => id));
  // In order, so that of two with one name the later stays.
  for (const history of due.sort((a, b) => lastIn(a).changedAt - lastIn(b).changedAt)) {
    const last = lastIn(history);
    const name = String(last.row?.name);
    const rival = await findEndpoint(tx, accountId, name);
    if (rival && rival.id !== last.id && !last.isNews) continue;
    const held = await releasesIn(replay, tx, history);
    if (!held.some(({ release }) => release.state === "live")) {
      const message = `The endpoint "${name}" was not recovered, because no record has the versions of its live release. Deploy it again.`;
      findings.push({ level: "broken", message });
      continue;
    }
    if (rival && rival.id !== last.id) await remove(tx, rival.id);
    const attached = last.volumeIds.filter((id) => volumeIds.has(id));
    const set = (): Promise<void> => setEndpoint(tx, accountId, { ...last, volumeIds: attached }, held);
    await (last === lastIn(state.endpoints.get(last.id) ?? history) ? withoutRecords(tx, set) : set());
    replayed.set(last.id, last.record);
  }
  return replayed;
}

async function remove(tx: Transaction, id: string): Promise<void> {
  await setAttachments(tx, id, []);
  await tx.delete(endpoints).where(eq(endpoints.id, id));
}

/** A release, with its contents if it is still to answer. */
interface Held {
  release: ReleaseState;
  contents?: Contents;
}

async function releasesIn({ ctx, accountId }: Replay, tx: Transaction, history: History): Promise<Held[]> {
  const last = lastIn(history);
  const inOrder = [...history.toSorted((a, b) => a.changedAt - b.changedAt), last];
  const byId = new Map(inOrder.flatMap((entry) => entry.releases.map((release) => [release.id, release] as const)));
  const held: Held[] = [];
  for (const release of byId.values()) {
    const isCurrent = CURRENT.includes(release.state);
    const isReadable = isCurrent ? last.releases.includes(release) : Date.parse(String(release.expiresAt)) > ctx.now();
    const mounts = release.models.map(({ model, version, subdir }) => ({ model, version, subdir }));
    const contents = isReadable ? await contentsOf(tx, accountId, mounts).catch(asMissing) : undefined;
    const state = isCurrent ? (release.state === "warming" ? "cancelled" : "retired") : release.state;
    const ended = { ...release, state, expiresAt: new Date(0).toISOString() };
    held.push({ release: contents ? release : ended, contents });
  }
  return held;
}

function asMissing(error: unknown): undefined {
  if (!(error instanceof WarmstartError)) throw error;
  return undefined;
}

async function setEndpoint(
  tx: Transaction,
  accountId: string,
  { id, row, volumeIds }: EndpointEntry,
  held: Held[],
): Promise<void> {
  const values = valuesFor(endpoints, { ...row, id, accountId });
  const endpoint: EndpointRow = only(
    await tx.insert(endpoints).values(values).onConflictDoUpdate({ target: endpoints.id, set: values }).returning(),
  );
  // With no volumes it pins nothing, so its releases can change freely.
  await setAttachments(tx, id, []);
  await tx
    .update(releases)
    .set({ state: sql`case when state = 'warming' then 'cancelled' else 'retired' end`, expiresAt: sql`now()` })
    .where(and(eq(releases.endpointId, id), sql`state in ('warming', 'live', 'previous')`));
  for (const { release, contents } of held) {
    const { isDropped: _, ...set } = valuesFor(releases, { ...release, endpointId: id });
    const { isDropped } = only(
      await tx
        .insert(releases)
        .values({ ...set, isDropped: true })
        .onConflictDoUpdate({ target: releases.id, set })
        .returning(),
    );
    if (!contents) continue;
    if (isDropped) {
      await saveContents(tx, release.id, contents);
      await tx.update(releases).set({ isDropped: false }).where(eq(releases.id, release.id));
    }
    await pinFiles(tx, { ...endpoint, lazy: release.isLazy }, release.id);
  }
  await setAttachments(tx, id, volumeIds);
  await keepWarm(tx, endpoint);
}
