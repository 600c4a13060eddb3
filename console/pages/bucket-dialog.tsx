import type { VNode } from "preact";
import { ADDRESSINGS } from "../../protocol/names.ts";
import { checkVolumeName } from "../../protocol/places.ts";
import type { Volume, VolumeRequest } from "../../protocol/wire/volumes.ts";
import { command, flag } from "../commands.ts";
import type { Form } from "../form.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Field } from "../parts/fields.tsx";
import { linkTo } from "../routes.ts";
import { useSession } from "../session.ts";

const STYLES = { "": "Virtual host for AWS, path for others", path: "Path", virtual: "Virtual host" };

function createCommand(form: Form): string {
  return command(
    "volume create",
    form.optional("name") ?? "NAME",
    flag("bucket", form.optional("bucket") ?? "BUCKET"),
    flag("prefix", form.optional("prefix")),
    // A URL that was pasted may hold a password or a signature.
    flag("endpoint-url", form.optional("endpointUrl")?.replace(/(?<=\/\/).*@|\?.*/g, "")),
    flag("s3-region", form.optional("s3Region")),
    flag("addressing", form.optional("addressing")),
  );
}

export function RegisterBucketDialog({ onClose }: { onClose(): void }): VNode {
  const { api } = useSession();
  const act = async (form: Form): Promise<void> => {
    const request: VolumeRequest = {
      kind: "external",
      name: form.parsed("name", checkVolumeName) ?? "",
      bucket: form.text("bucket"),
      prefix: form.optional("prefix"),
      endpointUrl: form.optional("endpointUrl"),
      s3Region: form.optional("s3Region"),
      addressing: ADDRESSINGS.find((style) => style === form.text("addressing")),
      accessKeyId: form.text("accessKeyId"),
      secretAccessKey: form.text("secretAccessKey"),
    };
    const { name } = await api.post<Volume>("/volumes", request, { waitsFor: "The bucket" });
    location.assign(linkTo.volume(name));
  };
  return (
    <Dialog title="Register a bucket" submitLabel="Register" command={createCommand} act={act} onClose={onClose}>
      <p class="note">It becomes an external volume, and its data stays where it is.</p>
      <Field name="name" label="Volume name" help="Lowercase letters, digits and dashes." />
      <div class="pair">
        <Field name="bucket" label="Bucket" />
        <Field name="prefix" label="Prefix" isOptional />
        <Field name="endpointUrl" label="Provider's URL" placeholder="AWS" isOptional />
        <Field name="s3Region" label="S3 region" placeholder="us-east-1" isOptional />
        <Field name="accessKeyId" label="Access key id" help="For the command: AWS_ACCESS_KEY_ID." />
        <Field name="secretAccessKey" label="Secret access key" kind="secret" help="And AWS_SECRET_ACCESS_KEY." />
      </div>
      <Field name="addressing" label="Addressing" options={STYLES} />
    </Dialog>
  );
}
