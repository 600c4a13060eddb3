import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { formatSize } from "../../protocol/quantities.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { RegisterBucketDialog } from "../dialogs/register-bucket.tsx";
import { formatBucket } from "../format.ts";
import { NetworkVolumesPanel } from "../panels/network-volumes.tsx";
import { Heading, Panel } from "../parts/layout.tsx";
import { Badge, Links, None } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table, useSlices } from "../parts/table.tsx";
import { useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayMakeVolumes, useSession } from "../session.ts";

const AT_ONCE = 25;

function OtherVolumes({ volumes }: { volumes: Volume[] }): VNode {
  return (
    <Table
      {...useSlices(volumes, AT_ONCE)}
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
          <button type="button" class="primary" onClick={() => setRegistering(true)}>
            Register a bucket
          </button>
        )}
      </Heading>
      <NetworkVolumesPanel from={volumes} atOnce={AT_ONCE} />
      <Panel title="Global and external volumes">
        <Loaded from={volumes}>
          {(all) => <OtherVolumes volumes={all.filter(({ kind }) => kind !== "network")} />}
        </Loaded>
      </Panel>
      {isRegistering && <RegisterBucketDialog onClose={() => setRegistering(false)} />}
    </>
  );
}
