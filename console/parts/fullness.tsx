import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { formatShare } from "../format.ts";
import { Legend, Meter } from "./marks.tsx";

/** A full network volume is no fault, since replicas are evicted to make room. So it is not drawn as one. */
export function Fullness(volume: Pick<Volume, "usedBytes" | "size"> & { replicaBytes?: number }): VNode {
  const { usedBytes, size, replicaBytes = usedBytes } = volume;
  if (size === undefined) return <span>{formatSize(usedBytes)}</span>;
  const parts = [
    { amount: usedBytes - replicaBytes, paint: "paint-2" },
    { amount: replicaBytes, paint: "paint-1" },
  ];
  return (
    <span class="fullness">
      <Meter parts={parts} whole={size} />
      <strong>{formatShare(usedBytes, size)}</strong>
      <span class="note">
        {formatSize(usedBytes)} of {formatSize(size)}
      </span>
    </span>
  );
}

export function FullnessLegend(): VNode {
  return (
    <Legend
      entries={[
        { label: "Own files", paint: "paint-2" },
        { label: "Replicas", paint: "paint-1" },
      ]}
    />
  );
}
