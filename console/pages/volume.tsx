import type { VNode } from "preact";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { at } from "../api.ts";
import { formatBucket } from "../format.ts";
import { VolumeContentsPanel } from "../panels/volume-contents.tsx";
import { VolumeFilesPanel } from "../panels/volume-files.tsx";
import { Facts, Heading } from "../parts/layout.tsx";
import { Age, Links } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { PACE_MS, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";

export function VolumePage({ name, folder }: { name: string; folder: string }): VNode {
  const volume = useResource(name, (api) => api.get<Volume>(at`/volumes/${name}`), PACE_MS.slow);
  return (
    <>
      <Heading title={volume.data?.name ?? name} parent={{ label: "Volumes", href: linkTo.volumes }} />
      <Loaded from={volume}>
        {({ name, kind, label, region, tier, bucket, endpoints, models, createdAt }) => (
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
