import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { ADDRESSINGS } from "../../protocol/names.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Volume, VolumeRequest } from "../../protocol/wire/volumes.ts";
import { formatBucket } from "../format.ts";
import { Dialog, Field } from "../parts/dialog.tsx";
import { Heading, Panel } from "../parts/layout.tsx";
import { Badge, Button, Links, None } from "../parts/marks.tsx";
import { Fullness, FullnessLegend } from "../parts/meter.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { type Resource, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayMakeVolumes, useSession } from "../session.ts";

const VOLUMES_PER_PAGE = 25;

function RegisterBucketDialog({ onClose }: { onClose(): void }): VNode {
  const { api } = useSession();
  const act = async (field: (name: string) => string): Promise<void> => {
    const request: VolumeRequest = {
      kind: "external",
      name: field("name"),
      bucket: field("bucket"),
      prefix: field("prefix") || undefined,
      endpointUrl: field("endpointUrl") || undefined,
      s3Region: field("s3Region") || undefined,
      addressing: ADDRESSINGS.find((style) => style === field("addressing")),
      accessKeyId: field("accessKeyId"),
      secretAccessKey: field("secretAccessKey"),
    };
    const { name } = await api.post<Volume>("/volumes", request);
    location.hash = linkTo.volume(name);
  };
  return (
    <Dialog title="Register a bucket" submitLabel="Register" act={act} onClose={onClose}>
      <p class="note">It becomes an external volume, and its data stays where it is.</p>
      <Field name="name" label="Volume name" help="Lowercase letters, digits and dashes." />
      <div class="pair">
        <Field name="bucket" label="Bucket" />
        <Field name="prefix" label="Prefix" isOptional />
        <Field name="endpointUrl" label="Provider's URL" placeholder="AWS" isOptional />
        <Field name="s3Region" label="S3 region" placeholder="us-east-1" isOptional />
        <Field name="accessKeyId" label="Access key id" />
        <Field name="secretAccessKey" label="Secret access key" isSecret />
      </div>
      <div class="field">
        <label for="addressing">Addressing</label>
        <select id="addressing" name="addressing">
          <option value="">Virtual host for AWS, path for others</option>
          <option value="path">Path</option>
          <option value="virtual">Virtual host</option>
        </select>
      </div>
    </Dialog>
  );
}

const shareOf = ({ usedBytes, size = 1 }: Volume): number => usedBytes / size;

export function NetworkVolumesPanel({ from, pageSize }: { from: Resource<Volume[]>; pageSize: number }): VNode {
  const all = (from.data ?? []).filter(({ kind }) => kind === "network").sort((a, b) => shareOf(b) - shareOf(a));
  const command = "warmstart deploy ENDPOINT --model MODEL --regions REGION";
  const table = (
    <Table
      rows={all}
      pageSize={pageSize}
      keyOf={({ id }) => id}
      empty={{ title: "No network volumes yet", command, text: "A deploy makes one in each of its regions." }}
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
    <Panel title="Network volumes" note={all.length > 1 && "The fullest first"} actions={all[0] && <FullnessLegend />}>
      <Loaded from={from}>{() => table}</Loaded>
    </Panel>
  );
}

function OtherVolumes({ all }: { all: Volume[] }): VNode {
  return (
    <Table
      rows={all.filter(({ kind }) => kind !== "network")}
      pageSize={VOLUMES_PER_PAGE}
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
  const [isRegistering, setRegistering] = useState(false);
  return (
    <>
      <Heading title="Volumes">
        {mayMakeVolumes(identity) && (
          <Button label="Register a bucket" class="primary" onClick={() => setRegistering(true)} />
        )}
      </Heading>
      <NetworkVolumesPanel from={volumes} pageSize={VOLUMES_PER_PAGE} />
      <Panel title="Global and external volumes">
        <Loaded from={volumes}>{(all) => <OtherVolumes all={all} />}</Loaded>
      </Panel>
      {isRegistering && <RegisterBucketDialog onClose={() => setRegistering(false)} />}
    </>
  );
}
