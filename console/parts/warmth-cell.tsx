import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { Warmth } from "../../protocol/wire/endpoints.ts";
import { formatShare } from "../format.ts";
import { stateOf, type WarmthState } from "../warmth.ts";
import { Icon, type IconName } from "./icons.tsx";
import { Meter, type Tone } from "./marks.tsx";

const LOOKS: Record<WarmthState, { word: string; tone: Tone; icon: IconName }> = {
  warm: { word: "Warm", tone: "good", icon: "check" },
  "on demand": { word: "On demand", tone: "calm", icon: "half" },
  warming: { word: "Warming", tone: "busy", icon: "turning" },
  waiting: { word: "Waiting", tone: "busy", icon: "clock" },
  held: { word: "Held", tone: "bad", icon: "alert" },
};

/** One release in one region. `note` takes the place of the bytes. In a narrow column it shows only its icon and share. */
export function WarmthCell({ warmth, note }: { warmth: Warmth; note?: string }): VNode {
  const state = stateOf(warmth);
  const { word, tone, icon } = LOOKS[state];
  const [part, whole] = warmth.warm
    ? [warmth.readyBytes, warmth.bytes]
    : [warmth.pinnedCopiedBytes, warmth.pinnedBytes];
  const isWarm = state === "warm";
  const bytes = isWarm ? formatSize(whole) : `${formatSize(part)} of ${formatSize(whole)}`;
  return (
    <div class={`warmth ${tone}`} title={warmth.problem ?? warmth.waiting ?? `${word}, ${bytes}`}>
      <span class="state">
        <Icon name={icon} />
        <strong>{word}</strong> {!isWarm && <span class="share">{formatShare(part, whole)}</span>}
      </span>
      <span class="note">{note ?? bytes}</span>
      {!isWarm && <Meter parts={[{ amount: part, paint: "toned" }]} whole={whole} />}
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
