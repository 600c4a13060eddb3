// `deploy --from`: an endpoint mounts the versions that another has live, by their ids. So no tag's move can then change
// one of them, and make a set that nobody has tested.

import { WarmstartError } from "../../../protocol/errors.ts";
import type { Mount } from "../../../protocol/names.ts";
import type { DeployRequest } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, isCanary } from "../../../schema/endpoints.ts";
import { type CurrentReleases, currentReleases, requireEndpoint } from "../accounts/endpoints.ts";
import type { Database } from "../database.ts";
import type { HeldMount } from "./contents.ts";

/** Any key that may deploy reads all of its account, so the other endpoint need not be in its scope. */
export async function mountsLiveOn(
  db: Database,
  accountId: string,
  name: string,
  { from = "", models }: DeployRequest,
): Promise<Mount[]> {
  if (models) {
    const message = `--from takes exactly the versions that "${from}" has live, so it cannot go with --model.`;
    throw new WarmstartError("invalid", message, `Deploy the model to "${from}" first.`);
  }
  if (from === name) throw new WarmstartError("invalid", `--from needs another endpoint than "${name}" itself.`);
  const { live } = await currentReleases(db, (await requireEndpoint(db, accountId, from)).id);
  return (live?.models ?? []).map(({ tag: _, ...mount }) => mount);
}

/** Workers may ask for a model by the tag that their endpoint followed, so the new release answers to that tag too. */
export function withServedTags(mounts: HeldMount[], { live }: CurrentReleases): HeldMount[] {
  return mounts.map((mount) => {
    const served = live?.models.find(({ model, subdir }) => model === mount.model && subdir === mount.subdir);
    return mount.version !== undefined && served?.tag ? { ...mount, version: mount.version, tag: served.tag } : mount;
  });
}

/** What a deploy with `from` leaves behind, of this endpoint or the other, that a person may have expected it to have. */
export async function notesOnFrom(
  db: Database,
  old: EndpointRow | undefined,
  { accountId, name }: EndpointRow,
  { from, regions }: DeployRequest,
): Promise<string[]> {
  if (from === undefined) return [];
  const { live, warming } = await currentReleases(db, (await requireEndpoint(db, accountId, from)).id);
  const tags = old?.mounts.flatMap(({ model, tag }) => (tag === undefined ? [] : [`${model}:${tag}`])) ?? [];
  const notes: string[] = [];
  if (warming) {
    const state = isCanary(warming) ? "only the canary" : "still warming";
    notes.push(`The versions are those of ${live?.id}, which "${from}" has live. Its newer ${warming.id} is ${state}.`);
  }
  if (!old && !regions)
    notes.push(`"${name}" is new, and takes no regions from "${from}". To keep it warm, add --regions.`);
  if (tags.length > 0)
    notes.push(`"${name}" stops following ${tags.join(", ")}. It keeps these versions until it is deployed again.`);
  return notes;
}
