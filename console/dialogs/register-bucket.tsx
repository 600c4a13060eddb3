import type { VNode } from "preact";
import { ADDRESSINGS } from "../../protocol/names.ts";
import type { Volume, VolumeRequest } from "../../protocol/wire/volumes.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Choice, Field } from "../parts/field.tsx";
import { linkTo } from "../routes.ts";
import { useSession } from "../session.ts";

const STYLES = { "": "Virtual host for AWS, path for others", path: "Path", virtual: "Virtual host" };

export function RegisterBucketDialog({ onClose }: { onClose(): void }): VNode {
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
    <Dialog title="Register a bucket" verb="Register" act={act} onClose={onClose}>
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
      <Choice name="addressing" label="Addressing" choices={STYLES} />
    </Dialog>
  );
}
