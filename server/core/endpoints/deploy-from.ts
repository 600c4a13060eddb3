// `deploy --from`: an endpoint mounts the versions that another has live, by their ids. So no tag's move can then change
// one of them, and make a set that nobody has tested.

import { WarmstartError } from "../../../protocol/errors.ts";
import type { Mount } from "../../../protocol/names.ts";
import type { DeployRequest } from "../../../protocol/wire/endpoints.ts";
import type { EndpointRow } from "../../../schema/endpoints.ts";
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

export function unfollowedNotes(old: EndpointRow | undefined, { from }: DeployRequest): string[] {
  const tags = old?.mounts.flatMap(({ model, tag }) => (tag === undefined ? [] : [`${model}:${tag}`])) ?? [];
  if (from === undefined || tags.length === 0) return [];
  return [`"${old?.name}" no longer follows ${tags.join(", ")}. It keeps these versions until it is deployed again.`];
}
