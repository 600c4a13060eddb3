import { eq } from "drizzle-orm";
import type { VersionPublish } from "../../protocol/wire/models.ts";
import { versionPublishes } from "../../schema/models.ts";
import type { Database } from "../database.ts";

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
