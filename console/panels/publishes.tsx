import type { VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import type { VersionDetail } from "../../protocol/wire/models.ts";
import { at } from "../api.ts";
import { Labels } from "../parts/labels.tsx";
import { Panel } from "../parts/layout.tsx";
import { Age, None } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { useResource } from "../resource.ts";

export function PublishesPanel({ model, version }: { model: string; version: string }): VNode {
  const ref = `${model}@${version}`;
  const detail = useResource(ref, (api) => api.get<VersionDetail>(at`/models/${ref}`));
  return (
    <Panel title="Publishes" note={<span class="id">{shortVersion(version)}</span>}>
      <Loaded from={detail}>
        {({ publishes }) => (
          <Table
            rows={publishes}
            keyOf={(publish) => String(publishes.indexOf(publish))}
            columns={[
              { title: "When", cell: (publish) => <Age time={publish.at} /> },
              { title: "Key", cell: ({ key }) => key?.name ?? <None /> },
              { title: "Tag", isMinor: true, cell: ({ tag }) => tag ?? <None /> },
              { title: "Labels", kind: "wide", cell: ({ labels }) => <Labels labels={labels} /> },
            ]}
          />
        )}
      </Loaded>
    </Panel>
  );
}
