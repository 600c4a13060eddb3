import type { EndpointOverview, Warmth } from "../protocol/wire/endpoints.ts";
import { PACE_MS } from "./resource.ts";

export type WarmthState = "warm" | "on demand" | "warming" | "waiting" | "held";

export function stateOf({ warm, readyBytes, bytes, problem, waiting }: Warmth): WarmthState {
  if (warm) return readyBytes === bytes ? "warm" : "on demand";
  if (problem) return "held";
  return waiting ? "waiting" : "warming";
}

/** Fast while something is filling. */
export function paceFor(endpoints: EndpointOverview[]): number {
  const isMoving = endpoints.some(({ next, regions }) =>
    regions.some((region) => stateOf((next && region.next) ?? region.live) === "warming"),
  );
  const isAboutToSwitch = endpoints.some(({ next, regions }) => next && regions.every((region) => region.next?.warm));
  return isMoving || isAboutToSwitch ? PACE_MS.rollout : PACE_MS.usual;
}
