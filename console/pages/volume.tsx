import type { VNode } from "preact";
import { withoutOuterSlashes } from "../../protocol/paths.ts";
import { formatSize, percent } from "../../protocol/quantities.ts";
import type { Volume, VolumeContents } from "../../protocol/wire/volumes.ts";
import { at } from "../api.ts";
import { formatBucket } from "../format.ts";
import { useSlices } from "../lists.ts";
import { Facts, Heading, Panel } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Links, None } from "../parts/marks.tsx";
import { Legend, Meter } from "../parts/meter.tsx";
import { Loaded } from "../parts/states.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { PACE_MS, useGet } from "../resource.ts";
import { linkTo, useRoute } from "../routes.ts";
import { FilesPanel } from "./files.tsx";

const ROWS_PER_PAGE = 8;

const HOLDINGS = [
  { field: "ownBytes", label: "Own files", paint: "paint-2" },
  { field: "pinnedBytes", label: "Pinned", paint: "paint-1" },
  { field: "unpinnedBytes", label: "Evictable", paint: "paint-4" },
  { field: "reservedBytes", label: "On the way", paint: "paint-3" },
] as const;

type Holding = VolumeContents["models"][number];

function Summary(contents: VolumeContents): VNode {
  const { size, usedBytes, fileBytes, otherModelBytes, compactBytes, awaitingDeletionBytes } = contents;
  const parts = HOLDINGS.map((holding) => ({ ...holding, amount: contents[holding.field] }));
  const remarks = [
    fileBytes > 0 && `${formatSize(fileBytes)} is in no model.`,
    otherModelBytes > 0 && `${formatSize(otherModelBytes)} is in smaller models that are not listed.`,
    compactBytes > 0 && `${formatSize(compactBytes)} is in compact copies.`,
    awaitingDeletionBytes > 0 && `Another ${formatSize(awaitingDeletionBytes)} awaits deletion, and is not counted.`,
  ].filter(Boolean);
  const limit = size ? `of ${formatSize(size)}, ${percent(usedBytes, size)} full` : "with no limit";
  return (
    <div class="contents">
      <p>
        <span class="value">{formatSize(usedBytes)}</span> <span class="note">{limit}</span>
      </p>
      {size && <Meter parts={parts} whole={size} />}
      {size && <Legend entries={parts.map((part) => ({ ...part, value: formatSize(part.amount) }))} />}
      {remarks.length > 0 && <p class="note">{remarks.join(" ")}</p>}
    </div>
  );
}

function ByModel({ contents }: { contents: VolumeContents }): VNode {
  const list = useSlices("models", { data: contents.models }, ROWS_PER_PAGE, ({ model }) => model);
  // Only a network volume has a size, and only it holds replicas.
  const holdings = HOLDINGS.filter(({ field }) => contents.size !== undefined || contents[field] > 0);
  const columns = holdings.map(
    ({ field, label }): Column<Holding> => ({
      title: label,
      isMinor: true,
      kind: "number",
      cell: (model) => (model[field] > 0 ? formatSize(model[field]) : <None />),
    }),
  );
  return (
    <ListPanel title="By model" noun="model" list={list} note="The largest first">
      {(rows) => (
        <Table
          rows={rows}
          keyOf={({ model }) => model}
          columns={[
            { title: "Model", kind: "wide", cell: ({ model }) => <a href={linkTo.model(model)}>{model}</a> },
            ...(holdings.length > 1 ? columns : []),
            { title: "In all", kind: "number", cell: (model) => <strong>{formatSize(model.usedBytes)}</strong> },
          ]}
        />
      )}
    </ListPanel>
  );
}

function ByEndpoint({ endpoints }: VolumeContents): VNode {
  const list = useSlices("endpoints", { data: endpoints }, ROWS_PER_PAGE, ({ endpoint }) => endpoint);
  return (
    <ListPanel title="By endpoint" noun="endpoint" list={list} note="What several serve counts under each">
      {(rows) => (
        <Table
          rows={rows}
          keyOf={({ endpoint }) => endpoint}
          columns={[
            {
              title: "Endpoint",
              kind: "wide",
              cell: ({ endpoint }) => <a href={linkTo.endpoint(endpoint)}>{endpoint}</a>,
            },
            { title: "Replicas", kind: "number", cell: ({ replicaBytes }) => formatSize(replicaBytes) },
            { title: "Compact", kind: "number", cell: ({ compactBytes }) => formatSize(compactBytes) },
          ]}
        />
      )}
    </ListPanel>
  );
}

function ContentsPanels({ name }: { name: string }): VNode {
  const contents = useGet<VolumeContents>(at`/volumes/${name}/contents`, PACE_MS.slow);
  const { data } = contents;
  return (
    <>
      <Panel title="What it holds">
        <Loaded from={contents}>{(contents) => <Summary {...contents} />}</Loaded>
      </Panel>
      {data?.models[0] && <ByModel contents={data} />}
      {data?.endpoints[0] && <ByEndpoint {...data} />}
    </>
  );
}

export function VolumePage({ name }: { name: string }): VNode {
  const { query } = useRoute();
  const folder = withoutOuterSlashes(query.get("folder") ?? "");
  const volume = useGet<Volume>(at`/volumes/${name}`, PACE_MS.slow);
  return (
    <>
      <Heading title={volume.data?.name ?? name} parent={{ label: "Volumes", href: linkTo.volumes }} />
      <Loaded from={volume}>
        {({ name, kind, label, region, tier, bucket, endpoints, models, compactBytes, createdAt }) => (
          <>
            <Facts
              facts={{
                Kind: kind,
                Label: label,
                Region: region,
                Tier: tier,
                Bucket: bucket && formatBucket(bucket),
                Provider: bucket && `${bucket.endpointUrl ?? "AWS"}, ${bucket.s3Region}`,
                Addressing: bucket?.addressing,
                "Access key id": bucket?.accessKeyId,
                Endpoints: endpoints.length > 0 && <Links names={endpoints} to={linkTo.endpoint} />,
                "Home of": models.length > 0 && <Links names={models} to={linkTo.model} />,
                "Compact copies": compactBytes > 0 && formatSize(compactBytes),
                Made: <Age time={createdAt} />,
              }}
            />
            {!bucket && !folder && <ContentsPanels name={name} />}
            {volume.data && <FilesPanel volume={volume.data} folder={folder} />}
          </>
        )}
      </Loaded>
    </>
  );
}
