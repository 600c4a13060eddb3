import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { counted, formatSize } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { VersionFile } from "../../protocol/wire/models.ts";
import { at } from "../api.ts";
import { Panel } from "../parts/layout.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, usePages } from "../resource.ts";

const AT_ONCE = 50;
const KINDS = { file: "", pack: "a pack of small files", executable: "an executable", folder: "an empty folder" };

function describeContent({ kind, weights }: VersionFile): string {
  if (!weights) return KINDS[kind];
  return `${counted(weights.tensors, "tensor")}, ${weights.quantisation ?? Object.keys(weights.dtypes).join(", ")}`;
}

export function VersionFilesPanel({ model, version }: { model: string; version: string }): VNode {
  const ref = `${model}@${version}`;
  const files = usePages(
    ref,
    (api, cursor) => api.get<Page<VersionFile>>(at`/models/${ref}/files`, { cursor, limit: AT_ONCE }),
    PACE_MS.never,
  );
  return (
    <Panel title="Files" note={<span class="id">{shortVersion(version)}</span>}>
      <Loaded from={files}>
        {(rows) => (
          <Table
            rows={rows}
            paging={files.paging}
            keyOf={({ path }) => path}
            columns={[
              { title: "Path", kind: "wide", cell: ({ path }) => <span class="path">{path}</span> },
              { title: "Holds", isMinor: true, cell: (file) => <span class="note">{describeContent(file)}</span> },
              { title: "Size", kind: "number", cell: ({ size }) => formatSize(size) },
              {
                title: "Digest",
                isMinor: true,
                cell: ({ digest }) => (
                  <span class="id note" title={digest}>
                    {shortVersion(digest)}
                  </span>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Panel>
  );
}
