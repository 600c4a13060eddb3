import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { splitGlobs } from "../../protocol/globs.ts";
import { counted, parseDuration } from "../../protocol/quantities.ts";
import type { Key, NewKey, Revocation } from "../../protocol/wire/accounts.ts";
import { at, withQuery } from "../api.ts";
import { command, flag } from "../commands.ts";
import type { Form } from "../form.ts";
import { Dialog, Modal } from "../parts/dialog.tsx";
import { Check, Field } from "../parts/fields.tsx";
import { Facts } from "../parts/layout.tsx";
import { Age, Button, Copyable } from "../parts/marks.tsx";
import type { ActionProps } from "../parts/outcome.tsx";
import { useSession } from "../session.ts";

const ROLES = { read: "read: looks at and pulls everything", worker: "worker: pulls for one endpoint" };
const OPERATORS_ROLES = { ...ROLES, write: "write: also publishes, deploys and deletes" };
const SCOPES = { models: "Only these models", tags: "Only these tags", endpoints: "Only these endpoints" };

function createCommand(form: Form): string {
  const once = ["role", "endpoint", ...Object.keys(SCOPES), "expires"].map((name) => flag(name, form.optional(name)));
  return command(
    "key create",
    form.optional("name") ?? "NAME",
    once,
    flag("read", form.list("read")),
    flag("write", form.list("write")),
  );
}

function requestIn(form: Form): object {
  const scope = Object.keys(SCOPES).flatMap((name) => (form.text(name) ? [[name, splitGlobs(form.text(name))]] : []));
  return {
    name: form.text("name"),
    role: form.text("role"),
    endpoint: form.optional("endpoint"),
    read: form.list("read"),
    write: form.list("write"),
    scope: scope.length > 0 ? Object.fromEntries(scope) : undefined,
    expiresInMs: form.parsed("expires", parseDuration),
  };
}

/** The secret lives only in this dialog's state, and goes with it. */
function Secret({ made, onClose }: { made: NewKey; onClose(): void }): VNode {
  return (
    <Modal title={`The key ${made.name}`} onClose={onClose}>
      <div class="stack">
        <p>Save it now. It is shown only this once.</p>
        <Copyable label="Key" text={made.key} />
        <Copyable
          label="For the S3 API"
          text={`AWS_ACCESS_KEY_ID=${made.accessKeyId}\nAWS_SECRET_ACCESS_KEY=${made.secretAccessKey}`}
        />
        <div class="actions">
          <Button
            label="I have saved it"
            class="primary"
            onClick={({ currentTarget }) => currentTarget.closest("dialog")?.close()}
          />
        </div>
      </div>
    </Modal>
  );
}

export function MakeKeyDialog({ onClose }: { onClose(): void }): VNode {
  const { api, identity } = useSession();
  const reply = useRef<NewKey | undefined>(undefined);
  const [made, show] = useState<NewKey | undefined>(undefined);
  if (made) return <Secret made={made} onClose={onClose} />;
  const act = async (form: Form): Promise<void> => {
    reply.current = await api.post<NewKey>("/keys", requestIn(form));
  };
  const places = { kind: "lines", help: "A vol://VOLUME/PATH on each line.", isOptional: true } as const;
  return (
    <Dialog
      title="Make a key"
      submitLabel="Make the key"
      command={createCommand}
      act={act}
      onClose={() => (reply.current ? show(reply.current) : onClose())}
    >
      {(form) => (
        <>
          <Field name="name" label="Name" help="Say what it is for, such as chat-workers." />
          <Field name="role" label="Role" options={identity.role === "operator" ? OPERATORS_ROLES : ROLES} />
          {form.text("role") === "worker" && <Field name="endpoint" label="Endpoint" />}
          {form.text("role") === "worker" && <Field name="read" label="May also read" {...places} />}
          {form.text("role") === "write" && (
            <div class="pair">
              {Object.entries(SCOPES).map(([name, label]) => (
                <Field key={name} name={name} label={label} help="Globs, with commas between." isOptional />
              ))}
            </div>
          )}
          {["worker", "write"].includes(form.text("role")) && (
            <Field name="write" label="May write files in" {...places} />
          )}
          <Field
            name="expires"
            label="Expires in"
            help="Such as 30d. It lasts no longer than your own key."
            isOptional
          />
        </>
      )}
    </Dialog>
  );
}

/** `listed` is the list as it is now. */
export function RevokeDialog({
  target,
  listed,
  onDone,
  onClose,
}: ActionProps<Key[]> & { target: Key; listed?: Key[] }): VNode {
  const { api, identity } = useSession();
  const { id, name, role, lastUsedAt } = target;
  const act = async (form: Form): Promise<void> => {
    const cascade = form.has("cascade");
    const { made, notInStandby = "" } = await api.send<Revocation>("DELETE", withQuery(at`/keys/${id}`, { cascade }));
    const others =
      made.length > 0 ? ` It made ${counted(made.length, "key")}, ${cascade ? "revoked too" : "still working"}.` : "";
    onDone(() => `${name} is revoked.${others} ${notInStandby}`.trim());
  };
  return (
    <Dialog
      title={`Revoke ${name}?`}
      submitLabel="Revoke"
      command={(form) => command("key revoke", id, form.has("cascade") && "--cascade")}
      outdated={() =>
        listed?.find((key) => key.id === id)?.state !== "active" && "This key is no longer listed as working."
      }
      act={act}
      onClose={onClose}
    >
      <Facts facts={{ Key: `${id} (${role})`, "Last used": lastUsedAt ? <Age time={lastUsedAt} /> : "never" }} />
      <p>
        It stops working within seconds, for good. {id === identity.id && <strong>You are signed in with it.</strong>}
      </p>
      {role === "write" && <Check name="cascade" label="Also revoke the keys that it made" />}
    </Dialog>
  );
}
