import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { formatSize, withCommas } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Version } from "../../protocol/wire/models.ts";
import { at } from "../api.ts";
import { DifferencesPanel } from "../panels/differences.tsx";
import { PublishesPanel } from "../panels/publishes.tsx";
import { VersionFilesPanel } from "../panels/version-files.tsx";
import { Labels } from "../parts/labels.tsx";
import { Heading, Panel } from "../parts/layout.tsx";
import { Age, Badge, Tags } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { type Paging, usePages } from "../resource.ts";
import { linkTo } from "../routes.ts";

const AT_ONCE = 10;

function Versions(props: { rows: Version[]; paging: Paging; shown: string; against?: string }): VNode {
  const { rows, paging, shown, against } = props;
  const comparison = ({ model, version }: Version): VNode => {
    if (version.startsWith(shown)) return <Badge tone="calm">shown</Badge>;
    if (against && version.startsWith(against)) return <Badge tone="calm">compared</Badge>;
    return (
      <a href={linkTo.model(model, shown, version)} aria-label={`Compare with ${shortVersion(version)}`}>
        Compare
      </a>
    );
  };
  return (
    <Table
      rows={rows}
      paging={paging}
      keyOf={({ version }) => version}
      isCurrent={({ version }) => version.startsWith(shown)}
      columns={[
        {
          title: "Version",
          cell: ({ model, version }) => (
            <a class="id" href={linkTo.model(model, version)}>
              {shortVersion(version)}
            </a>
          ),
        },
        { title: "Tags", cell: ({ tags }) => <Tags tags={tags} /> },
        { title: "Labels", isMinor: true, kind: "wide", cell: ({ labels }) => <Labels labels={labels} /> },
        { title: "Files", isMinor: true, kind: "number", cell: ({ files }) => withCommas(files) },
        { title: "Size", isMinor: true, kind: "number", cell: ({ bytes }) => formatSize(bytes) },
        { title: "Published", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
        { title: "Comparison", kind: "action", cell: comparison },
      ]}
    />
  );
}

/** Shows one version, the newest unless the address names it, or how that differs from the version `against`. */
export function ModelPage({ name, version, against }: { name: string; version?: string; against?: string }): VNode {
  const versions = usePages(name, (api, cursor) =>
    api.get<Page<Version>>(at`/models/${name}/versions`, { cursor, limit: AT_ONCE }),
  );
  const [first] = versions.data ?? [];
  const shown = version ?? first?.version ?? "";
  return (
    <>
      <Heading title={name} parent={{ label: "Models", href: linkTo.models }} />
      <Panel title="Versions" note="The newest first">
        <Loaded from={versions}>
          {(rows) => <Versions rows={rows} paging={versions.paging} shown={shown} against={against} />}
        </Loaded>
      </Panel>
      {first &&
        (against ? (
          <DifferencesPanel model={first.model} from={against} to={shown} />
        ) : (
          <VersionFilesPanel model={first.model} version={shown} />
        ))}
      {first && !against && <PublishesPanel model={first.model} version={shown} />}
    </>
  );
}
