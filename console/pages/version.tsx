// The lower half of a model's page: one version, or how two differ.

import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { counted, formatSize, sum, withCommas } from "../../protocol/quantities.ts";
import type { VersionDetail, VersionFile } from "../../protocol/wire/models.ts";
import { type Api, at } from "../api.ts";
import { command } from "../commands.ts";
import { usePages, useSlices } from "../lists.ts";
import { Panel } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Badge, Labels, None } from "../parts/marks.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, useResource } from "../resource.ts";
import { changed, linkTo, useRoute } from "../routes.ts";

const FILES_PER_PAGE = 50;
const KINDS = { file: "", pack: "a pack of small files", executable: "an executable", folder: "an empty folder" };
const TONES = { added: "good", changed: "busy", removed: "bad" } as const;

/** Gives the address of another version or comparison, at which the list of versions stays as it is. */
export function useVersionLink(model: string): (version: string, against?: string) => string {
  const { query } = useRoute();
  const kept = { search: query.getAll("search"), after: query.getAll("after") };
  return (version, against) =>
    changed({ path: linkTo.model(model), query: new URLSearchParams() }, { version, against, ...kept });
}

function describeContent({ kind, weights }: VersionFile): string {
  if (!weights) return KINDS[kind];
  return `${counted(weights.tensors, "tensor")}, ${weights.quantisation ?? Object.keys(weights.dtypes).join(", ")}`;
}

function Publishes({ publishes }: Pick<VersionDetail, "publishes">): VNode {
  return (
    <Table
      rows={publishes}
      columns={[
        { title: "When", cell: (publish) => <Age time={publish.at} /> },
        { title: "Key", cell: ({ key }) => key?.name ?? <None /> },
        { title: "Tag", isMinor: true, cell: ({ tag }) => tag ?? <None /> },
        { title: "Labels", kind: "wide", cell: ({ labels }) => <Labels labels={labels} /> },
      ]}
    />
  );
}

/** A version's files, and the publishes that made it. */
export function VersionPanels({ model, version, publishes }: VersionDetail): VNode {
  const path = at`/models/${`${model}@${version}`}/files`;
  const files = usePages<VersionFile>("files", { path, query: { limit: FILES_PER_PAGE }, pace: PACE_MS.never });
  const note = <span class="id">{shortVersion(version)}</span>;
  return (
    <>
      <ListPanel title="Files" noun="file" list={files} note={note}>
        {(rows) => (
          <Table
            rows={rows}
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
      </ListPanel>
      <Panel title="Publishes" note={note}>
        <Publishes publishes={publishes} />
      </Panel>
    </>
  );
}

interface FileChange {
  path: string;
  kind: keyof typeof TONES;
  before?: VersionFile;
  after?: VersionFile;
}

interface Comparison {
  changes: FileChange[];
  unchanged: number;
}

/** The files that differ between two versions, by path. */
async function compare(api: Api, model: string, from: string, to: string): Promise<Comparison> {
  const filesOf = async (version: string): Promise<Map<string, VersionFile>> => {
    const files = await api.all<VersionFile>(at`/models/${`${model}@${version}`}/files`);
    return new Map(files.map((file) => [file.path, file]));
  };
  const [old, fresh] = await Promise.all([filesOf(from), filesOf(to)]);
  const changes = [...new Set([...old.keys(), ...fresh.keys()])].sort().flatMap((path): FileChange[] => {
    const [before, after] = [old.get(path), fresh.get(path)];
    if (before?.digest === after?.digest) return [];
    return [{ path, before, after, kind: !before ? "added" : !after ? "removed" : "changed" }];
  });
  return { changes, unchanged: fresh.size - changes.filter(({ after }) => after).length };
}

function Changes({ changes, unchanged, rows, command }: Comparison & { rows: FileChange[]; command: string }): VNode {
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
        rows={rows}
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
  const comparison = useResource(`${from} ${to}`, (api) => compare(api, model, from, to), PACE_MS.never);
  const list = useSlices(
    "changes",
    { ...comparison, data: comparison.data?.changes },
    FILES_PER_PAGE,
    ({ path }) => path,
  );
  const linkFor = useVersionLink(model);
  const [before, after] = [shortVersion(from), shortVersion(to)];
  return (
    <ListPanel
      title="Differences"
      noun="file"
      list={list}
      empty={{ title: "These versions have the same files" }}
      note={
        <>
          from <span class="id">{before}</span> to <span class="id">{after}</span>
        </>
      }
      actions={
        <>
          <a href={linkFor(from, to)}>Swap</a>
          <a href={linkFor(to)}>Show all files</a>
        </>
      }
    >
      {(rows) =>
        comparison.data && (
          <Changes
            {...comparison.data}
            rows={rows}
            command={command("model diff", `${model}@${before}`, `${model}@${after}`)}
          />
        )
      }
    </ListPanel>
  );
}
