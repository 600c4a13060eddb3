import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { VolumeContents } from "../../protocol/wire/volumes.ts";
import { at } from "../api.ts";
import { formatShare } from "../format.ts";
import { Panel } from "../parts/layout.tsx";
import { Legend, Meter, None } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { type Column, Table, useSlices } from "../parts/table.tsx";
import { PACE_MS, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";

const AT_ONCE = 10;

const HOLDINGS = [
  { field: "ownBytes", label: "Own files", paint: "paint-2" },
  { field: "pinnedBytes", label: "Pinned", paint: "paint-1" },
  { field: "unpinnedBytes", label: "Evictable", paint: "paint-4" },
  { field: "reservedBytes", label: "On the way", paint: "paint-3" },
] as const;

type Holding = VolumeContents["models"][number];

function Contents({ contents }: { contents: VolumeContents }): VNode {
  const { size, usedBytes, fileBytes, otherModelBytes, awaitingDeletionBytes, models } = contents;
  const slices = useSlices(models, AT_ONCE);
  // Only a network volume has a size, and only it holds replicas.
  const holdings = HOLDINGS.filter(({ field }) => size !== undefined || contents[field] > 0);
  const remarks = [
    fileBytes > 0 && `${formatSize(fileBytes)} is in no model.`,
    otherModelBytes > 0 && `${formatSize(otherModelBytes)} is in smaller models that are not listed.`,
    awaitingDeletionBytes > 0 && `Another ${formatSize(awaitingDeletionBytes)} awaits deletion, and is not counted.`,
  ].filter(Boolean);
  const columns = holdings.map(
    ({ field, label }): Column<Holding> => ({
      title: label,
      isMinor: true,
      kind: "number",
      cell: (model) => (model[field] > 0 ? formatSize(model[field]) : <None />),
    }),
  );
  return (
    <>
      <div class="contents">
        <p>
          <span class="value">{formatSize(usedBytes)}</span>{" "}
          <span class="note">
            {size ? `of ${formatSize(size)}, ${formatShare(usedBytes, size)} full` : "with no limit"}
          </span>
        </p>
        {size && (
          <Meter parts={holdings.map(({ field, paint }) => ({ paint, amount: contents[field] }))} whole={size} />
        )}
        {size && (
          <Legend entries={holdings.map((holding) => ({ ...holding, value: formatSize(contents[holding.field]) }))} />
        )}
        {remarks.length > 0 && <p class="note">{remarks.join(" ")}</p>}
      </div>
      {models.length > 0 && (
        <Table
          {...slices}
          keyOf={({ model }) => model}
          columns={[
            { title: "Model", kind: "wide", cell: ({ model }) => <a href={linkTo.model(model)}>{model}</a> },
            ...(holdings.length > 1 ? columns : []),
            { title: "In all", kind: "number", cell: (model) => <strong>{formatSize(model.usedBytes)}</strong> },
          ]}
        />
      )}
    </>
  );
}

export function VolumeContentsPanel({ name }: { name: string }): VNode {
  const contents = useResource(name, (api) => api.get<VolumeContents>(at`/volumes/${name}/contents`), PACE_MS.slow);
  return (
    <Panel title="What it holds">
      <Loaded from={contents}>{(contents) => <Contents contents={contents} />}</Loaded>
    </Panel>
  );
}
