import type { VNode } from "preact";
import { formatSize, percent } from "../../protocol/quantities.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";

const OWN_FILES = { label: "Own files", paint: "paint-2" };
const REPLICAS = { label: "Replicas", paint: "paint-1" };

/** Shares of a whole, side by side. The figures are always in the text beside it. */
export function Meter({ parts, whole }: { parts: { amount: number; paint: string }[]; whole: number }): VNode {
  return (
    <span class="meter" aria-hidden="true">
      {parts
        .filter(({ amount }) => amount > 0)
        .map(({ amount, paint }) => (
          <span key={paint} class={paint} style={{ width: `${(100 * amount) / Math.max(whole, amount)}%` }} />
        ))}
    </span>
  );
}

export function Legend({ entries }: { entries: { label: string; paint: string; value?: string }[] }): VNode {
  return (
    <ul class="legend">
      {entries.map(({ label, paint, value }) => (
        <li key={label}>
          <span class={`swatch ${paint}`} />
          {label} {value && <strong>{value}</strong>}
        </li>
      ))}
    </ul>
  );
}

/** A full network volume is no fault, since replicas are evicted to make room. So it is not drawn as one. */
export function Fullness(volume: Pick<Volume, "usedBytes" | "size"> & { replicaBytes?: number }): VNode {
  const { usedBytes, size, replicaBytes = usedBytes } = volume;
  if (size === undefined) return <span>{formatSize(usedBytes)}</span>;
  const parts = [
    { ...OWN_FILES, amount: usedBytes - replicaBytes },
    { ...REPLICAS, amount: replicaBytes },
  ];
  return (
    <span class="fullness">
      <Meter parts={parts} whole={size} />
      <strong>{percent(usedBytes, size)}</strong>
      <span class="note">
        {formatSize(usedBytes)} of {formatSize(size)}
      </span>
    </span>
  );
}

export function FullnessLegend(): VNode {
  return <Legend entries={[OWN_FILES, REPLICAS]} />;
}
