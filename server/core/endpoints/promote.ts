import { WarmstartError } from "../../../protocol/errors.ts";
import type { PromoteRequest, Promotion } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, isCanary } from "../../../schema/endpoints.ts";
import { type CurrentReleases, currentReleases } from "../accounts/endpoints.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { changeEndpoint } from "./deploy.ts";
import { causeBy, keepWarm, switchBy } from "./releases.ts";
import { describeEndpoint } from "./status.ts";

/** Makes an endpoint's canary its live release. A repeat changes nothing, and succeeds, since a reply may be lost. */
export function promote(ctx: Context, caller: Caller, name: string, request: PromoteRequest): Promise<Promotion> {
  return changeEndpoint(ctx, caller, name, async (tx, endpoint) => {
    const current = await currentReleases(tx, endpoint.id);
    const { live, warming } = current;
    if (live && isRepeat(current, request.release))
      return { changed: false, release: live.id, endpoint: await describeEndpoint(ctx, tx, endpoint) };
    if (!warming || !isCanary(warming) || (request.release ?? warming.id) !== warming.id)
      throw nothingToPromote(endpoint, current, request.release);

    await switchBy(ctx, tx, warming, causeBy(ctx, caller, { action: "promote" }));
    await keepWarm(tx, endpoint);
    const done = { release: warming.id, from: live?.id };
    const models = warming.models.map(({ model, version }) => `${model}@${version}`);
    await logChange(tx, caller, "endpoint.promote", name, { ...done, models });
    return { changed: true, ...done, endpoint: await describeEndpoint(ctx, tx, endpoint) };
  });
}

function isRepeat({ live, warming }: CurrentReleases, named: string | undefined): boolean {
  if (named !== undefined) return named === live?.id;
  return !warming && live?.switchedBy?.action === "promote" && live.endedCanary === null;
}

function nothingToPromote(
  { name, canary }: EndpointRow,
  { live, warming }: CurrentReleases,
  named?: string,
): WarmstartError {
  const refuse = (why: string, hint: string): WarmstartError =>
    new WarmstartError("conflict", `${why} Nothing was changed: ${live?.id} stays live.`, hint);
  if (!warming || canary === 0) {
    const why = live?.endedCanary ? `: ${live.endedCanary} was rolled back` : "";
    const hint =
      canary > 0
        ? "Its next release will be one. Move a tag that it follows, or deploy other versions."
        : `Its releases go live by themselves, once they are warm. To change that: warmstart deploy ${name} --canary PERCENT`;
    return refuse(`The endpoint "${name}" has no canary${why}.`, hint);
  }
  if (named !== undefined && named !== warming.id) {
    const state = isCanary(warming) ? "is" : "is warming";
    return refuse(`${named} is not the canary of "${name}": ${warming.id} ${state}.`, "Test that one, and name it.");
  }
  const hint = `Wait for it with: warmstart deploy ${name} --wait`;
  return refuse(`The endpoint "${name}" has no canary yet: ${warming.id} is still warming.`, hint);
}
