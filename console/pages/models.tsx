import type { VNode } from "preact";
import { withCommas } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Model } from "../../protocol/wire/models.ts";
import { Heading } from "../parts/layout.tsx";
import { Age, Badge, Tags } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { usePages } from "../resource.ts";
import { linkTo } from "../routes.ts";

const AT_ONCE = 50;

function Keeps({ retention, protected: isProtected }: Model): VNode {
  if (isProtected) return <Badge tone="calm">protected</Badge>;
  return <span class="note">{retention ? `the newest ${retention.keep}` : "all"}</span>;
}

export function ModelsPage(): VNode {
  const models = usePages("models", (api, cursor) => api.get<Page<Model>>("/models", { cursor, limit: AT_ONCE }));
  return (
    <>
      <Heading title="Models" />
      <div class="panel">
        <Loaded from={models}>
          {(rows) =>
            rows.length === 0 && models.paging.number === 1 ? (
              <Empty title="No models yet" command="warmstart publish ./llama acme/llama">
                Publish a folder, and it becomes the model's first version.
              </Empty>
            ) : (
              <Table
                rows={rows}
                paging={models.paging}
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
            )
          }
        </Loaded>
      </div>
    </>
  );
}
