import { sql } from "drizzle-orm";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import type { ModelRow } from "../../../schema/models.ts";
import { endpointsMounting } from "../accounts/endpoints.ts";
import { type Database, rows } from "../database.ts";
import { requireVersion } from "./lookup.ts";

/** Why each of a model's tags and versions that endpoints need cannot be deleted. */
export interface Needs {
  tags: Map<string, string>;
  /** By the version's hash. */
  versions: Map<string, string>;
}

export async function needsOf(db: Database, model: ModelRow): Promise<Needs> {
  const needs: Needs = { tags: new Map(), versions: new Map() };
  const held = await rows<{ hash: string; id: string; state: string; name: string; expiresInS: number | null }>(
    db,
    sql`
      select v.hash, r.id, r.state, e.name, ceil(extract(epoch from r.expires_at - now()))::int as "expiresInS"
      from versions v join release_versions held on held.version_id = v.id
      join releases r on r.id = held.release_id and ${IS_READABLE} join endpoints e on e.id = r.endpoint_id
      where v.model_id = ${model.id} order by r.expires_at nulls last, r.state = 'live'`,
  );
  for (const { hash, id, state, name, expiresInS } of held) {
    const until =
      expiresInS === null ? "" : `, which slow pulls may read for another ${Math.ceil(expiresInS / 60)} min`;
    needs.versions.set(hash, `it is in the ${state} release ${id} of the endpoint "${name}"${until}`);
  }
  for (const { name, mounts } of await endpointsMounting(db, model.accountId, { model: model.name })) {
    for (const mount of mounts.filter((each) => each.model === model.name)) {
      const { hash } = (await requireVersion(db, model.accountId, mount)).version;
      if (mount.tag !== undefined) needs.tags.set(mount.tag, `the endpoint "${name}" follows it`);
      if (!needs.versions.has(hash)) needs.versions.set(hash, `the endpoint "${name}" mounts it`);
    }
  }
  return needs;
}
