// Gives an account's endpoints the settings, regions and releases that their records hold.

import { and, eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { ReleaseState } from "../../../protocol/records.ts";
import { endpoints, IS_CURRENT, isCanary, releases } from "../../../schema/endpoints.ts";
import { findEndpoint } from "../accounts/endpoints.ts";
import { volumesOf } from "../accounts/volumes.ts";
import { dropCompileCachesOf } from "../copies/references.ts";
import { type Transaction, upsert } from "../database.ts";
import { type Contents, contentsOf } from "../endpoints/contents.ts";
import { removeEndpoint } from "../endpoints/deploy.ts";
import { expectWarm, forgetWarm } from "../endpoints/release-events.ts";
import { keepWarm, pinFiles, saveContents, setAttachments } from "../endpoints/releases.ts";
import { withoutRecords } from "../records/changes.ts";
import { type Replay, valuesFor } from "./replay.ts";
import { type Recorded, supersedes } from "./state.ts";

type EndpointEntry = Recorded<"endpoints">;
/** The entries of one endpoint, in the order of their records. */
type History = EndpointEntry[];

/** How a current release ends if it cannot be kept. */
const ENDS_AS: Record<string, ReleaseState["state"]> = { warming: "cancelled", live: "retired", previous: "retired" };

function lastIn(history: History): EndpointEntry {
  return history.reduce((last, entry) => (supersedes(entry, last) ? entry : last));
}

export async function endpointIdsOf(tx: Transaction, accountId: string): Promise<Set<string>> {
  const known = await tx.select({ id: endpoints.id }).from(endpoints).where(eq(endpoints.accountId, accountId));
  return new Set(known.map(({ id }) => id));
}

/** Gives the name of the record that each endpoint was set from, if it was. Needs the account's lock. */
export async function recoverEndpoints(replay: Replay, tx: Transaction): Promise<Map<string, string>> {
  const { accountId, state, report } = replay;
  const replayed = new Map<string, string>();
  const knownIds = await endpointIdsOf(tx, accountId);
  const due: History[] = [];
  for (const [id, all] of state.endpoints) {
    const unseen = all.filter(({ isNew }) => isNew);
    const isDeleted = all.some(({ row }) => !row);
    if (!isDeleted) {
      // What the database lacks comes first: a runner that started on the backup may since have ended an old rollout.
      if (!knownIds.has(id)) due.push(all);
      else if (unseen.length > 0) due.push(unseen);
    } else if (knownIds.has(id)) {
      await withoutRecords(tx, () => removeEndpoint(tx, id));
      replayed.set(id, lastIn(all).record);
    }
  }
  const volumeIds = new Set((await volumesOf(tx, accountId)).map(({ id }) => id));
  // In order, so that of two with one name the later stays.
  for (const history of due.sort((a, b) => lastIn(a).changedAt - lastIn(b).changedAt)) {
    const last = lastIn(history);
    const name = String(last.row?.name);
    const namesake = await findEndpoint(tx, accountId, name);
    const isNameTaken = namesake !== undefined && namesake.id !== last.id;
    if (isNameTaken && !last.isNew) continue;
    const restored = await releasesIn(replay, tx, history);
    if (!restored.some(({ release }) => release.state === "live")) {
      const message = `The endpoint "${name}" was not recovered, because no record has the versions of its live release. Deploy it again.`;
      report.findings.push({ level: "broken", message });
      continue;
    }
    if (isNameTaken) await removeEndpoint(tx, namesake.id);
    const attached = last.volumeIds.filter((id) => volumeIds.has(id));
    const set = (): Promise<void> => setEndpoint(tx, accountId, { ...last, volumeIds: attached }, restored);
    // If this overrides a later record, from a runner that started on the backup, the outcome needs a record of its own.
    await (last === lastIn(state.endpoints.get(last.id) ?? history) ? withoutRecords(tx, set) : set());
    replayed.set(last.id, last.record);
  }
  return replayed;
}

/** A release, with its contents if workers may still read it. */
interface Restored {
  release: ReleaseState;
  contents?: Contents;
}

async function releasesIn({ ctx, accountId }: Replay, tx: Transaction, history: History): Promise<Restored[]> {
  const last = lastIn(history);
  const inOrder = [...history.toSorted((a, b) => a.changedAt - b.changedAt), last];
  const byId = new Map(inOrder.flatMap((entry) => entry.releases.map((release) => [release.id, release] as const)));
  const restored: Restored[] = [];
  for (const release of byId.values()) {
    const isCurrent = release.state in ENDS_AS;
    const isReadable = isCurrent ? last.releases.includes(release) : Date.parse(String(release.expiresAt)) > ctx.now();
    const mounts = release.models.map(({ model, version, subdir }) => ({ model, version, subdir }));
    const contents = isReadable ? await contentsOf(tx, accountId, mounts).catch(asMissing) : undefined;
    const ended = { ...release, state: ENDS_AS[release.state] ?? release.state, expiresAt: new Date(0).toISOString() };
    restored.push({ release: contents ? release : ended, contents });
  }
  return restored;
}

/** A release whose versions are gone has no contents. */
function asMissing(error: unknown): undefined {
  if (!(error instanceof WarmstartError)) throw error;
  return undefined;
}

async function setEndpoint(tx: Transaction, accountId: string, entry: EndpointEntry, all: Restored[]): Promise<void> {
  const { id, row, volumeIds } = entry;
  const values = valuesFor(endpoints, { ...row, id, accountId });
  const endpoint = await upsert(tx, endpoints, endpoints.id, { values, set: values });
  // A backup may hold compile caches that were since thrown out, by turning them off and on again.
  await dropCompileCachesOf(tx, id);
  // With no volumes it pins nothing, so its releases can change freely.
  await setAttachments(tx, id, []);
  await tx
    .update(releases)
    .set({ state: sql`case when state = 'warming' then 'cancelled' else 'retired' end`, expiresAt: sql`now()` })
    .where(and(eq(releases.endpointId, id), IS_CURRENT));
  for (const { release, contents } of all) {
    const { isDropped: _, ...set } = valuesFor(releases, { ...release, endpointId: id });
    // A new row counts as dropped until it has its contents.
    const saved = await upsert(tx, releases, releases.id, { values: { ...set, isDropped: true }, set });
    if (!contents) continue;
    // Records do not say what has been announced. A release that is being served has as a rule been warm already.
    await (saved.state === "warming" && !isCanary(saved) ? expectWarm : forgetWarm)(tx, release.id);
    if (saved.isDropped) {
      await saveContents(tx, release.id, contents);
      await tx.update(releases).set({ isDropped: false }).where(eq(releases.id, release.id));
    }
    await pinFiles(tx, { ...endpoint, lazy: release.isLazy }, release.id);
  }
  await setAttachments(tx, id, volumeIds);
  await keepWarm(tx, endpoint);
}
