import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Entry } from "../../protocol/wire/files.ts";
import { at } from "../api.ts";
import { Icon } from "../parts/icons.tsx";
import { Panel } from "../parts/layout.tsx";
import { Age } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, usePages } from "../resource.ts";
import { linkTo } from "../routes.ts";

const AT_ONCE = 50;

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

export function VolumeFilesPanel({ name, folder }: { name: string; folder: string }): VNode {
  const segments = folder.split("/").filter(Boolean);
  const prefix = segments.map((segment) => `${segment}/`).join("");
  // Users pay for each listing of their buckets, so this is not asked for again and again.
  const entries = usePages(
    `${name}/${prefix}`,
    (api, cursor) => api.get<Page<Entry>>(at`/volumes/${name}/files`, { folder, cursor, limit: AT_ONCE }),
    PACE_MS.never,
  );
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
      <Loaded from={entries}>
        {(rows) =>
          rows.length === 0 && entries.paging.number === 1 && !entries.paging.next ? (
            <Empty title="No files here" command={`warmstart cp ./FILE vol://${name}/`}>
              Models and replicas are not among a volume's files.
            </Empty>
          ) : (
            <Table
              rows={rows}
              paging={entries.paging}
              keyOf={({ path }) => path}
              columns={[
                { title: "Name", kind: "wide", cell: nameOf },
                { title: "Size", kind: "number", cell: (entry) => entry.kind === "file" && formatSize(entry.size) },
                {
                  title: "Changed",
                  isMinor: true,
                  cell: (entry) => entry.kind === "file" && <Age time={entry.modifiedAt} />,
                },
              ]}
            />
          )
        }
      </Loaded>
    </Panel>
  );
}
