import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { formatSize, sum, withCommas } from "../../protocol/quantities.ts";
import type { VersionFile } from "../../protocol/wire/models.ts";
import { type Api, at } from "../api.ts";
import { type FileChange, fileChanges } from "../file-changes.ts";
import { Panel } from "../parts/layout.tsx";
import { Badge, None, type Tone } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table, useSlices } from "../parts/table.tsx";
import { PACE_MS, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";

const AT_ONCE = 50;
const TONES: Record<FileChange["kind"], Tone> = { added: "good", changed: "busy", removed: "bad" };

interface Comparison {
  changes: FileChange[];
  unchanged: number;
}

async function compare(api: Api, from: string, to: string): Promise<Comparison> {
  const filesOf = (ref: string): Promise<VersionFile[]> => api.all(at`/models/${ref}/files`);
  const [before, after] = await Promise.all([filesOf(from), filesOf(to)]);
  const changes = fileChanges(before, after);
  return { changes, unchanged: after.length - changes.filter((change) => change.after).length };
}

function Changes({ changes, unchanged, command }: Comparison & { command: string }): VNode {
  const slices = useSlices(changes, AT_ONCE);
  if (changes.length === 0) return <Empty title="These versions have the same files" />;
  const counts = Object.keys(TONES).map(
    (kind) => `${withCommas(changes.filter((change) => change.kind === kind).length)} ${kind}`,
  );
  const sizeOf = (file?: VersionFile): string | VNode => (file ? formatSize(file.size) : <None />);
  return (
    <>
      <p class="remark">
        {counts.join(", ")}, {withCommas(unchanged)} unchanged. The added and changed files hold{" "}
        {formatSize(sum(changes, ({ after }) => after?.size ?? 0))}.
      </p>
      <Table
        {...slices}
        keyOf={({ path }) => path}
        columns={[
          { title: "Change", cell: ({ kind }) => <Badge tone={TONES[kind]}>{kind}</Badge> },
          { title: "Path", kind: "wide", cell: ({ path }) => <span class="path">{path}</span> },
          { title: "Before", kind: "number", cell: ({ before }) => sizeOf(before) },
          { title: "After", kind: "number", cell: ({ after }) => sizeOf(after) },
        ]}
      />
      <p class="remark note">
        To see which tensors differ: <code>{command}</code>
      </p>
    </>
  );
}

export function DifferencesPanel({ model, from, to }: { model: string; from: string; to: string }): VNode {
  const comparison = useResource(
    `${from} ${to}`,
    (api) => compare(api, `${model}@${from}`, `${model}@${to}`),
    PACE_MS.never,
  );
  const [before, after] = [shortVersion(from), shortVersion(to)];
  return (
    <Panel
      title="Differences"
      note={
        <>
          from <span class="id">{before}</span> to <span class="id">{after}</span>
        </>
      }
      actions={
        <>
          <a href={linkTo.model(model, from, to)}>Swap</a>
          <a href={linkTo.model(model, to)}>Show all files</a>
        </>
      }
    >
      <Loaded from={comparison}>
        {(found) => <Changes {...found} command={`warmstart model diff ${model}@${before} ${model}@${after}`} />}
      </Loaded>
    </Panel>
  );
}
