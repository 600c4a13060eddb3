// The list of models, and one model's page.
import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import { formatSize, withCommas } from "../../protocol/quantities.ts";
import type { Model, Version } from "../../protocol/wire/models.ts";
import { at } from "../api.ts";
import { Heading, Panel } from "../parts/layout.tsx";
import { Age, Badge, Labels, Tags } from "../parts/marks.tsx";
import { PagedTable } from "../parts/table.tsx";
import { type Pages, usePages } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { DifferencesPanel, VersionPanels } from "./version.tsx";

const MODELS_PER_PAGE = 50;
const VERSIONS_PER_PAGE = 10;

function Keeps({ retention, protected: isProtected }: Model): VNode {
  if (isProtected) return <Badge tone="calm">protected</Badge>;
  return <span class="note">{retention ? `the newest ${retention.keep}` : "all"}</span>;
}

export function ModelsPage(): VNode {
  const models = usePages<Model>("/models", { limit: MODELS_PER_PAGE });
  const advice = "Publish a folder, and it becomes the model's first version.";
  return (
    <>
      <Heading title="Models" />
      <div class="panel">
        <PagedTable
          from={models}
          keyOf={({ name }) => name}
          empty={{ title: "No models yet", command: "warmstart publish ./llama acme/llama", text: advice }}
          columns={[
            { title: "Model", cell: ({ name }) => <a href={linkTo.model(name)}>{name}</a> },
            { title: "Tags", kind: "wide", cell: ({ tags }) => <Tags tags={Object.keys(tags)} /> },
            { title: "Versions", kind: "number", cell: ({ versions }) => withCommas(versions) },
            { title: "Keeps", isMinor: true, cell: (model) => <Keeps {...model} /> },
            { title: "Home", isMinor: true, cell: ({ home }) => <a href={linkTo.volume(home)}>{home}</a> },
            { title: "Made", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
          ]}
        />
      </div>
    </>
  );
}

function VersionsPanel({ from, shown, against }: { from: Pages<Version>; shown: string; against?: string }): VNode {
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
    <Panel title="Versions" note="The newest first">
      <PagedTable
        from={from}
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
    </Panel>
  );
}

/** Shows one version, the newest unless the address names it, or how that differs from the version `against`. */
export function ModelPage({ name, version, against }: { name: string; version?: string; against?: string }): VNode {
  const versions = usePages<Version>(at`/models/${name}/versions`, { limit: VERSIONS_PER_PAGE });
  const [first] = versions.data ?? [];
  const shown = version ?? first?.version ?? "";
  return (
    <>
      <Heading title={name} parent={{ label: "Models", href: linkTo.models }} />
      <VersionsPanel from={versions} shown={shown} against={against} />
      {first && against && <DifferencesPanel model={first.model} from={against} to={shown} />}
      {first && !against && <VersionPanels model={first.model} version={shown} />}
    </>
  );
}
