import type { VNode } from "preact";
import { formatSize, percent } from "../../protocol/quantities.ts";
import type { Entry } from "../../protocol/wire/files.ts";
import type { Volume, VolumeContents } from "../../protocol/wire/volumes.ts";
import { at } from "../api.ts";
import { formatBucket } from "../format.ts";
import { Facts, Heading, Panel } from "../parts/layout.tsx";
import { Age, Icon, Links, None } from "../parts/marks.tsx";
import { Legend, Meter } from "../parts/meter.tsx";
import { Loaded } from "../parts/states.tsx";
import { type Column, PagedTable, Table } from "../parts/table.tsx";
import { PACE_MS, useGet, usePages } from "../resource.ts";
import { linkTo } from "../routes.ts";

const MODELS_PER_PAGE = 10;
const FILES_PER_PAGE = 50;

const HOLDINGS = [
  { field: "ownBytes", label: "Own files", paint: "paint-2" },
  { field: "pinnedBytes", label: "Pinned", paint: "paint-1" },
  { field: "unpinnedBytes", label: "Evictable", paint: "paint-4" },
  { field: "reservedBytes", label: "On the way", paint: "paint-3" },
] as const;

type Holding = VolumeContents["models"][number];

function Contents({ contents }: { contents: VolumeContents }): VNode {
  const { size, usedBytes, fileBytes, otherModelBytes, awaitingDeletionBytes, models } = contents;
  // Only a network volume has a size, and only it holds replicas.
  const holdings = HOLDINGS.filter(({ field }) => size !== undefined || contents[field] > 0);
  const parts = holdings.map((holding) => ({ ...holding, amount: contents[holding.field] }));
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
  const limit = size ? `of ${formatSize(size)}, ${percent(usedBytes, size)} full` : "with no limit";
  return (
    <>
      <div class="contents">
        <p>
          <span class="value">{formatSize(usedBytes)}</span> <span class="note">{limit}</span>
        </p>
        {size && <Meter parts={parts} whole={size} />}
        {size && <Legend entries={parts.map((part) => ({ ...part, value: formatSize(part.amount) }))} />}
        {remarks.length > 0 && <p class="note">{remarks.join(" ")}</p>}
      </div>
      {models.length > 0 && (
        <Table
          rows={models}
          pageSize={MODELS_PER_PAGE}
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

function VolumeContentsPanel({ name }: { name: string }): VNode {
  const contents = useGet<VolumeContents>(at`/volumes/${name}/contents`, PACE_MS.slow);
  return (
    <Panel title="What it holds">
      <Loaded from={contents}>{(contents) => <Contents contents={contents} />}</Loaded>
    </Panel>
  );
}

function Trail({ name, segments }: { name: string; segments: string[] }): VNode {
  return (
    <nav class="path" aria-label="Folders">
      <a href={linkTo.volume(name)}>vol://{name}</a>/
      {segments.map((segment, depth) => (
        <span key={depth}>
          <a href={linkTo.volume(name, segments.slice(0, depth + 1).join("/"))}>{segment}</a>/
        </span>
      ))}
    </nav>
  );
}

function VolumeFilesPanel({ name, folder }: { name: string; folder: string }): VNode {
  const segments = folder.split("/").filter(Boolean);
  const prefix = segments.map((segment) => `${segment}/`).join("");
  // Users pay for each listing of their buckets, so this is not asked for again and again.
  const entries = usePages<Entry>(at`/volumes/${name}/files`, { folder, limit: FILES_PER_PAGE }, PACE_MS.never);
  const advice = "Models and replicas are not among a volume's files.";
  const nameOf = ({ kind, path }: Entry): VNode =>
    kind === "file" ? (
      <span class="path">{path.slice(prefix.length)}</span>
    ) : (
      <a class="path" href={linkTo.volume(name, path.slice(0, -1))}>
        <Icon name="folder" /> {path.slice(prefix.length)}
      </a>
    );
  return (
    <Panel title="Files" note={<Trail name={name} segments={segments} />}>
      <PagedTable
        from={entries}
        keyOf={({ path }) => path}
        empty={{ title: "No files here", command: `warmstart cp ./FILE vol://${name}/`, text: advice }}
        columns={[
          { title: "Name", kind: "wide", cell: nameOf },
          { title: "Size", kind: "number", cell: (entry) => entry.kind === "file" && formatSize(entry.size) },
          { title: "Changed", isMinor: true, cell: (row) => row.kind === "file" && <Age time={row.modifiedAt} /> },
        ]}
      />
    </Panel>
  );
}

export function VolumePage({ name, folder }: { name: string; folder: string }): VNode {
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
            {!bucket && <VolumeContentsPanel name={name} />}
            <VolumeFilesPanel name={name} folder={folder} />
          </>
        )}
      </Loaded>
    </>
  );
}
