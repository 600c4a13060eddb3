// Look-ups of an account's endpoints. They are in this low layer because keys, models and files need them too.

import { and, eq, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { ModelSubject } from "../../../protocol/names.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import {
  attachments,
  type EndpointRow,
  endpoints,
  IS_CURRENT,
  type ReleaseRow,
  releases,
} from "../../../schema/endpoints.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { asJson, type Database } from "../database.ts";

/** An endpoint has at most one release in each of these states. */
export type CurrentReleases = Partial<Record<"warming" | "live" | "previous", ReleaseRow>>;

export async function findEndpoint(db: Database, accountId: string, name: string): Promise<EndpointRow | undefined> {
  const isNamed = and(eq(endpoints.accountId, accountId), eq(endpoints.name, name));
  const [endpoint] = await db.select().from(endpoints).where(isNamed);
  return endpoint;
}

export async function requireEndpoint(db: Database, accountId: string, name: string): Promise<EndpointRow> {
  const endpoint = await findEndpoint(db, accountId, name);
  if (endpoint) return endpoint;
  const known = await db
    .select({ name: endpoints.name })
    .from(endpoints)
    .where(eq(endpoints.accountId, accountId))
    .limit(MOST_CANDIDATES);
  const names = known.map((other) => other.name);
  throw new WarmstartError("not_found", `There is no endpoint "${name}".`, suggest(name, names, "endpoints"));
}

export async function currentReleases(db: Database, endpointId: string): Promise<CurrentReleases> {
  const found = await db.select().from(releases).where(sql`endpoint_id = ${endpointId} and ${IS_CURRENT}`);
  return Object.fromEntries(found.map((release) => [release.state, release]));
}

export async function attachedVolumes(db: Database, endpointId: string): Promise<VolumeRow[]> {
  const found = await db
    .select({ volume: volumes })
    .from(attachments)
    .innerJoin(volumes, eq(volumes.id, attachments.volumeId))
    .where(eq(attachments.endpointId, endpointId))
    .orderBy(volumes.name);
  return found.map(({ volume }) => volume);
}

/** True of the row in `endpoints` if one of its mounts is of this model, and of this tag or version if one is given. */
export function hasMount(subject: ModelSubject): SQL {
  return sql`mounts @> ${asJson([subject])}`;
}

export function endpointsMounting(db: Database, accountId: string, subject: ModelSubject): Promise<EndpointRow[]> {
  return db
    .select()
    .from(endpoints)
    .where(and(eq(endpoints.accountId, accountId), hasMount(subject)))
    .orderBy(endpoints.name);
}
