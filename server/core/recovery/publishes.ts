// Brings back each version's list of publishes, of which every record holds only its own.

import { and, eq, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { ModelRecord, RecordedVersion } from "../../../protocol/records.ts";
import { EARLY_PUBLISHES, models, versionPublishes, versions } from "../../../schema/models.ts";
import type { Database } from "../database.ts";
import type { Entry } from "./history.ts";

type Publish = Omit<typeof versionPublishes.$inferInsert, "versionId">;

/** An early record has no publish of its own, only its version's labels so far. */
function publishIn({ publish }: ModelRecord, { createdAt, labels }: RecordedVersion): Publish {
  return publish ? { ...publish, at: new Date(publish.at) } : { id: EARLY_PUBLISHES, at: new Date(createdAt), labels };
}

/** By `MODEL@VERSION`, and then by id. */
function publishesIn(entries: Entry[]): Map<string, Map<string, Publish>> {
  const found = new Map<string, Map<string, Publish>>();
  const states = new Map<string, RecordedVersion>();
  for (const { body } of entries) {
    if (body.kind !== "model") continue;
    for (const state of body.versions) {
      const ref = `${body.model}@${state.version}`;
      const before = states.get(ref);
      states.set(ref, state);
      // It was collected, and its files have made a new version since.
      if (before?.deleteAt && before.createdAt !== state.createdAt) found.delete(ref);
      if (body.manifest?.version !== state.version) continue;
      const publish = publishIn(body, state);
      found.set(ref, (found.get(ref) ?? new Map()).set(publish.id, publish));
    }
  }
  return found;
}

/** Takes one account's records, once its versions are back. */
export async function recoverPublishes(db: Database, accountId: string, entries: Entry[]): Promise<void> {
  if (!entries.some(({ isNews }) => isNews)) return;
  const recorded = publishesIn(entries);
  const known = await db
    .select({ versionId: versions.id, model: models.name, hash: versions.hash })
    .from(versions)
    .innerJoin(models, and(eq(models.id, versions.modelId), eq(models.accountId, accountId)));
  const rows = known.flatMap(({ versionId, model, hash }) =>
    [...(recorded.get(`${model}@${hash}`)?.values() ?? [])].map((publish) => ({ ...publish, versionId })),
  );
  for (const page of inPages(rows, PAGE_FILES))
    await db
      .insert(versionPublishes)
      .values(page)
      .onConflictDoUpdate({
        target: [versionPublishes.versionId, versionPublishes.id],
        set: { labels: sql`excluded.labels` },
        setWhere: sql`version_publishes.labels <> excluded.labels`,
      });
}
