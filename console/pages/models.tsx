import type { VNode } from "preact";
import { withCommas } from "../../protocol/quantities.ts";
import type { Model } from "../../protocol/wire/models.ts";
import { usePages } from "../lists.ts";
import { Heading } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Badge, Tags } from "../parts/marks.tsx";
import { Table } from "../parts/table.tsx";
import { linkTo } from "../routes.ts";

const MODELS_PER_PAGE = 50;

function Keeps({ retention, protected: isProtected }: Model): VNode {
  if (isProtected) return <Badge tone="calm">protected</Badge>;
  return <span class="note">{retention ? `the newest ${retention.keep}` : "all"}</span>;
}

export function ModelsPage(): VNode {
  const models = usePages<Model>("", { path: "/models", query: { limit: MODELS_PER_PAGE } });
  const advice = "Publish a folder, and it becomes the model's first version.";
  return (
    <>
      <Heading title="Models" />
      <ListPanel
        title="Models"
        noun="model"
        list={models}
        empty={{ title: "No models yet", command: "warmstart publish ./llama acme/llama", text: advice }}
      >
        {(rows) => (
          <Table
            rows={rows}
            keyOf={({ name }) => name}
            columns={[
              { title: "Model", cell: ({ name }) => <a href={linkTo.model(name)}>{name}</a> },
              { title: "Tags", kind: "wide", cell: ({ tags }) => <Tags tags={Object.keys(tags)} /> },
              { title: "Versions", kind: "number", cell: ({ versions }) => withCommas(versions) },
              { title: "Keeps", isMinor: true, cell: (model) => <Keeps {...model} /> },
              { title: "Home", isMinor: true, cell: ({ home }) => <a href={linkTo.volume(home)}>{home}</a> },
              { title: "Made", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
            ]}
          />
        )}
      </ListPanel>
    </>
  );
}
