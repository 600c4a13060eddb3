import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { formatSize } from "../../protocol/quantities.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { formatBucket } from "../format.ts";
import { useSlices } from "../lists.ts";
import { Heading } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Badge, Button, Links, None } from "../parts/marks.tsx";
import { Fullness, FullnessLegend } from "../parts/meter.tsx";
import { Table } from "../parts/table.tsx";
import { type Resource, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayMakeVolumes, useSession } from "../session.ts";
import { RegisterBucketDialog } from "./bucket-dialog.tsx";

const VOLUMES_PER_PAGE = 25;

const textOf = ({ name, region, kind, endpoints, models }: Volume): string =>
  [name, region, kind, ...endpoints, ...models].join(" ");
const shareOf = ({ usedBytes, size = 1 }: Volume): number => usedBytes / size;

export function NetworkVolumesPanel({ from, pageSize }: { from: Resource<Volume[]>; pageSize: number }): VNode {
  const all = (from.data ?? []).filter(({ kind }) => kind === "network").sort((a, b) => shareOf(b) - shareOf(a));
  const command = "warmstart deploy ENDPOINT --model MODEL --regions REGION";
  const list = useSlices("network", { ...from, data: from.data && all }, pageSize, textOf);
  const table = (rows: Volume[]): VNode => (
    <Table
      rows={rows}
      keyOf={({ id }) => id}
      columns={[
        { title: "Volume", cell: ({ name }) => <a href={linkTo.volume(name)}>{name}</a> },
        { title: "Region", isMinor: true, cell: ({ region }) => region },
        { title: "Tier", isMinor: true, cell: ({ tier }) => <span class="note">{tier}</span> },
        { title: "Used", kind: "wide", cell: (volume) => <Fullness {...volume} /> },
        { title: "Endpoints", isMinor: true, cell: (each) => <Links names={each.endpoints} to={linkTo.endpoint} /> },
      ]}
    />
  );
  return (
    <ListPanel
      title="Network volumes"
      noun="volume"
      list={list}
      empty={{ title: "No network volumes yet", command, text: "A deploy makes one in each of its regions." }}
      note={all.length > 1 && "The fullest first"}
      actions={all[0] && <FullnessLegend />}
    >
      {table}
    </ListPanel>
  );
}

function OtherVolumes({ rows }: { rows: Volume[] }): VNode {
  return (
    <Table
      rows={rows}
      keyOf={({ id }) => id}
      columns={[
        { title: "Volume", cell: ({ name }) => <a href={linkTo.volume(name)}>{name}</a> },
        { title: "Kind", cell: ({ kind }) => <Badge>{kind}</Badge> },
        { title: "Where", isMinor: true, cell: ({ bucket }) => (bucket ? formatBucket(bucket) : "All regions") },
        { title: "Used", kind: "number", cell: ({ bucket, usedBytes }) => (bucket ? <None /> : formatSize(usedBytes)) },
        {
          title: "Home of",
          isMinor: true,
          kind: "wide",
          cell: ({ models }) => <Links names={models} to={linkTo.model} />,
        },
      ]}
    />
  );
}

export function VolumesPage(): VNode {
  const { identity } = useSession();
  const volumes = useResource("volumes", (api) => api.all<Volume>("/volumes"));
  const others = { ...volumes, data: volumes.data?.filter(({ kind }) => kind !== "network") };
  const list = useSlices("", others, VOLUMES_PER_PAGE, textOf);
  const [isRegistering, setRegistering] = useState(false);
  return (
    <>
      <Heading title="Volumes">
        {mayMakeVolumes(identity) && (
          <Button label="Register a bucket" class="primary" onClick={() => setRegistering(true)} />
        )}
      </Heading>
      <NetworkVolumesPanel from={volumes} pageSize={VOLUMES_PER_PAGE} />
      <ListPanel title="Global and external volumes" noun="volume" list={list}>
        {(rows) => <OtherVolumes rows={rows} />}
      </ListPanel>
      {isRegistering && <RegisterBucketDialog onClose={() => setRegistering(false)} />}
    </>
  );
}
