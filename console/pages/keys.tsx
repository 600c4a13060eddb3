import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Key } from "../../protocol/wire/accounts.ts";
import { formatDay } from "../format.ts";
import { usePages } from "../lists.ts";
import { Choice, Heading } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Badge, Button, None } from "../parts/marks.tsx";
import { useOutcome } from "../parts/outcome.tsx";
import { Table } from "../parts/table.tsx";
import { linkTo, useChoice } from "../routes.ts";
import { mayRevoke, useSession } from "../session.ts";
import { MakeKeyDialog, RevokeDialog } from "./key-dialogs.tsx";

const KEYS_PER_PAGE = 25;
const SHOWS = ["working", "all"];

function limitsOf({ endpoint, scope, read, write }: Key): string {
  const limits = { serves: endpoint ? [endpoint] : [], ...scope, reads: read, writes: write };
  return Object.entries(limits)
    .flatMap(([name, values]) => (values?.length ? `${name} ${values.join(", ")}` : []))
    .join("; ");
}

export function KeysPage(): VNode {
  const { identity } = useSession();
  const show = useChoice("show", SHOWS, "working");
  const list = usePages<Key>("", { path: "/keys", query: { limit: KEYS_PER_PAGE, all: show === "all" } });
  const [question, ask] = useState<"make" | Key | undefined>(undefined);
  const [notice, onDone] = useOutcome(list.data);
  const onClose = (): void => ask(undefined);
  const action = (key: Key): VNode | false =>
    key.state === "active" ? (
      mayRevoke(identity, key) && <Button label="Revoke" aria-label={`Revoke ${key.name}`} onClick={() => ask(key)} />
    ) : (
      <Badge tone="bad">{key.state}</Badge>
    );
  return (
    <>
      <Heading title="Keys">
        <Button label="Make a key" class="primary" onClick={() => ask("make")} />
      </Heading>
      {notice}
      <ListPanel
        title="Keys"
        noun="key"
        list={list}
        actions={<Choice name="show" label="Which keys" choices={SHOWS} chosen={show} />}
        empty={{ title: "No keys yet", text: "Give each person, pipeline and fleet of workers its own." }}
      >
        {(rows) => (
          <Table
            rows={rows}
            keyOf={({ id }) => id}
            columns={[
              { title: "Name", cell: ({ name }) => <a href={linkTo.audit(name)}>{name}</a> },
              { title: "Id", isMinor: true, cell: ({ id }) => <span class="id note">{id}</span> },
              { title: "Role", cell: ({ role }) => <Badge>{role}</Badge> },
              { title: "Limited to", isMinor: true, kind: "wide", cell: (key) => limitsOf(key) || <None /> },
              {
                title: "Last used",
                cell: ({ lastUsedAt }) => (lastUsedAt ? <Age time={lastUsedAt} /> : <span class="note">never</span>),
              },
              {
                title: "Expires",
                isMinor: true,
                cell: ({ expiresAt }) =>
                  expiresAt ? `${formatDay(expiresAt)}, ${new Date(expiresAt).getFullYear()}` : <None />,
              },
              { title: "Action", kind: "action", cell: action },
            ]}
          />
        )}
      </ListPanel>
      {question === "make" && <MakeKeyDialog onClose={onClose} />}
      {typeof question === "object" && (
        <RevokeDialog target={question} listed={list.data} onDone={onDone} onClose={onClose} />
      )}
    </>
  );
}
