import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { parseDuration } from "../../protocol/quantities.ts";
import type { AuditEntry } from "../../protocol/wire/accounts.ts";
import { command, flag } from "../commands.ts";
import { formatClock, formatDay } from "../format.ts";
import { usePages } from "../lists.ts";
import { Heading, SpanChoice } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Labels } from "../parts/marks.tsx";
import { Table } from "../parts/table.tsx";
import { linkTo, useChoice, useRoute } from "../routes.ts";

const ENTRIES_PER_PAGE = 25;
const SPANS = ["24h", "7d", "30d", "all"];

function describeDetails(details: AuditEntry["details"]): Record<string, string> {
  const textOf = (value: unknown): string =>
    typeof value === "string"
      ? value.replace(/(?<=^|@)[0-9a-f]{40}\b/, shortVersion)
      : Array.isArray(value)
        ? value.map(textOf).join(", ")
        : JSON.stringify(value);
  return Object.fromEntries(
    Object.entries(details)
      .map(([name, value]) => [name, textOf(value)])
      .filter(([, text]) => text),
  );
}

function Change({ action, subject, details }: AuditEntry): VNode {
  return (
    <>
      <strong>{action}</strong> <a href={linkTo.audit(subject)}>{subject}</a>
      {Object.keys(details).length > 0 && <Labels labels={describeDetails(details)} />}
    </>
  );
}

export function AuditPage(): VNode {
  const subject = useRoute().query.get("subject") || undefined;
  const span = useChoice("span", SPANS, "all");
  const since = span === "all" ? undefined : span;
  const query = { limit: ENTRIES_PER_PAGE, subject, withinMs: since && parseDuration(since) };
  const list = usePages<AuditEntry>("", { path: "/audit", query });
  return (
    <>
      <Heading
        title={subject ?? "Audit log"}
        parent={subject ? { label: "Audit log", href: linkTo.audit() } : undefined}
        note={<code>{command("audit", subject, flag("since", since))}</code>}
      >
        <SpanChoice spans={SPANS} chosen={span} />
      </Heading>
      <ListPanel
        title="Changes"
        noun="change"
        list={list}
        note="The newest first"
        empty={{ title: "No change is recorded" }}
      >
        {(rows) => (
          <Table
            rows={rows}
            columns={[
              {
                title: "When and who",
                cell: ({ at, key }) => (
                  <>
                    <time dateTime={at} title={at}>
                      {formatDay(at)}, {formatClock(at)}
                    </time>
                    <div title={key?.id}>{key?.name ?? <span class="note">the service</span>}</div>
                  </>
                ),
              },
              { title: "Change", kind: "wide", cell: (entry) => <Change {...entry} /> },
            ]}
          />
        )}
      </ListPanel>
    </>
  );
}
