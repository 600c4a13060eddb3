// How warm a release is in a region: as a word, as a cell, and as the grid of all endpoints.

import type { VNode } from "preact";
import { formatSize, percent } from "../../protocol/quantities.ts";
import type { EndpointOverview, RegionStatus, Warmth } from "../../protocol/wire/endpoints.ts";
import { PACE_MS } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { Badge, Icon, type IconName, None, type Tone } from "./marks.tsx";
import { Meter } from "./meter.tsx";

export type WarmthState = "warm" | "on demand" | "warming" | "waiting" | "held" | "down";

export function stateOf({ warm, readyBytes, bytes, problem, waiting }: Warmth, storeProblem?: string): WarmthState {
  if (storeProblem) return "down";
  if (warm) return readyBytes === bytes ? "warm" : "on demand";
  if (problem) return "held";
  return waiting ? "waiting" : "warming";
}

/** Fast while something is filling. */
export function paceFor(endpoints: EndpointOverview[]): number {
  const isMoving = endpoints.some(({ next, regions }) =>
    regions.some((region) => stateOf((next && region.next) ?? region.live) === "warming"),
  );
  const isAboutToSwitch = endpoints.some(
    ({ next, regions }) => next?.state === "warming" && regions.every((region) => region.next?.warm),
  );
  return isMoving || isAboutToSwitch ? PACE_MS.rollout : PACE_MS.usual;
}

const LOOKS: Record<WarmthState, { word: string; tone: Tone; icon: IconName }> = {
  warm: { word: "Warm", tone: "good", icon: "check" },
  "on demand": { word: "On demand", tone: "calm", icon: "half" },
  warming: { word: "Warming", tone: "busy", icon: "turning" },
  waiting: { word: "Waiting", tone: "busy", icon: "clock" },
  down: { word: "Store down", tone: "bad", icon: "cut" },
  held: { word: "Held", tone: "bad", icon: "alert" },
};

/** One release in one region. `note` takes the place of the bytes. In a narrow column it shows only its icon and share. */
export function WarmthCell({
  warmth,
  storeProblem,
  note,
}: {
  warmth: Warmth;
  storeProblem?: string;
  note?: string;
}): VNode {
  const state = stateOf(warmth, storeProblem);
  const { word, tone, icon } = LOOKS[state];
  const [part, whole] = warmth.warm
    ? [warmth.readyBytes, warmth.bytes]
    : [warmth.pinnedCopiedBytes, warmth.pinnedBytes];
  const hasShare = state !== "warm" && state !== "down";
  const bytes = part === whole ? formatSize(whole) : `${formatSize(part)} of ${formatSize(whole)}`;
  return (
    <div class={`warmth ${tone}`} title={storeProblem ?? warmth.problem ?? warmth.waiting ?? `${word}, ${bytes}`}>
      <span class="state">
        <Icon name={icon} />
        <strong>{word}</strong> {hasShare && <span class="share">{percent(part, whole)}</span>}
      </span>
      <span class="note">{storeProblem ? "read from elsewhere" : (note ?? bytes)}</span>
      {hasShare && <Meter parts={[{ amount: part, paint: "toned" }]} whole={whole} />}
    </div>
  );
}

export function WarmthLegend(): VNode {
  return (
    <ul class="legend" aria-hidden="true">
      {Object.values(LOOKS).map(({ word, tone, icon }) => (
        <li key={word} class={tone}>
          <Icon name={icon} /> {word}
        </li>
      ))}
    </ul>
  );
}

export function Traits({ endpoint: { next, rolledBack, lazy, canary } }: { endpoint: EndpointOverview }): VNode {
  return (
    <>
      {next && <Badge tone="busy">{next.state === "canary" ? `canary at ${canary}%` : "rolling out"}</Badge>}
      {rolledBack && <Badge tone="calm">rolled back</Badge>}
      {lazy && <Badge>lazy</Badge>}
    </>
  );
}

/** During a rollout a cell follows the next release, and says how the live one stands. */
function Cell({ status }: { status?: RegionStatus }): VNode {
  if (!status)
    return (
      <div class="warmth absent">
        <None />
        <span class="unseen">Not kept here</span>
      </div>
    );
  const { live, next, storeProblem } = status;
  return <WarmthCell warmth={next ?? live} storeProblem={storeProblem} note={next && `live: ${stateOf(live)}`} />;
}

export function WarmGrid({ endpoints }: { endpoints: EndpointOverview[] }): VNode {
  const names = [...new Set(endpoints.flatMap(({ regions }) => regions.map(({ region }) => region)))].sort();
  return (
    <div class="scroller">
      <table class="grid" style={{ "--regions": names.length }}>
        <thead>
          <tr>
            <th scope="col">Endpoint</th>
            {names.map((name) => (
              <th key={name} scope="col">
                <div class="region">
                  <span>{name}</span>
                </div>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {endpoints.map((endpoint) => (
            <tr key={endpoint.name}>
              <th scope="row">
                <span class="row">
                  <a href={linkTo.endpoint(endpoint.name)}>{endpoint.name}</a>
                  <Traits endpoint={endpoint} />
                </span>
                <span class="note">{endpoint.models.join(", ")}</span>
              </th>
              {endpoint.regions.length === 0 ? (
                <td colSpan={names.length || 1} class="note">
                  It has no regions, so workers read from the home volume.
                </td>
              ) : (
                names.map((name) => (
                  <td key={name}>
                    <Cell status={endpoint.regions.find(({ region }) => region === name)} />
                  </td>
                ))
              )}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
