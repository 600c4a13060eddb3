import { eq } from "drizzle-orm";
import type { RecordedPublish } from "../../../protocol/records.ts";
import type { VersionPublish } from "../../../protocol/wire/models.ts";
import { versionPublishes } from "../../../schema/models.ts";
import type { VersionTarget } from "../../../schema/uploads.ts";
import type { Caller } from "../caller.ts";
import { type Database, only, type Transaction } from "../database.ts";

/** Adds a publish to its version's list, and gives it as a record holds it. */
export async function addPublish(
  tx: Transaction,
  { keyId, name }: Caller,
  versionId: string,
  id: string,
  { tag, labels }: VersionTarget,
): Promise<RecordedPublish> {
  const publish = { id, key: { id: keyId, name }, tag, labels };
  const { at } = only(
    await tx
      .insert(versionPublishes)
      .values({ versionId, ...publish })
      .returning(),
  );
  return { ...publish, at: at.toISOString() };
}

/** Each publish that made this version, the first one first. */
export async function publishesOf(db: Database, versionId: string): Promise<VersionPublish[]> {
  const found = await db
    .select()
    .from(versionPublishes)
    .where(eq(versionPublishes.versionId, versionId))
    .orderBy(versionPublishes.at, versionPublishes.id);
  return found.map(({ at, key, tag, labels }) => ({
    at: at.toISOString(),
    key: key ?? undefined,
    tag: tag ?? undefined,
    labels,
  }));
}
