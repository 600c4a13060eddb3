import type { VNode } from "preact";
import type { Endpoint } from "../../protocol/wire/endpoints.ts";
import { Fullness } from "../parts/fullness.tsx";
import { Panel } from "../parts/layout.tsx";
import { Empty } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { WarmthCell } from "../parts/warmth-cell.tsx";
import { linkTo } from "../routes.ts";

export function RegionsPanel({ endpoint: { name, regions, next } }: { endpoint: Endpoint }): VNode {
  return (
    <Panel title="Regions">
      {regions.length === 0 ? (
        <Empty title="It has no regions" command={`warmstart deploy ${name} --regions REGION`}>
          Its workers read from the home volume.
        </Empty>
      ) : (
        <Table
          rows={regions}
          keyOf={({ region }) => region}
          columns={[
            { title: "Region", cell: ({ region }) => <strong>{region}</strong> },
            { title: "Live release", cell: ({ live }) => <WarmthCell warmth={live} /> },
            next !== undefined && { title: "Next release", cell: ({ next }) => next && <WarmthCell warmth={next} /> },
            { title: "Volume", isMinor: true, cell: ({ volume }) => <a href={linkTo.volume(volume)}>{volume}</a> },
            { title: "Used", isMinor: true, kind: "wide", cell: (region) => <Fullness {...region} /> },
          ]}
        />
      )}
    </Panel>
  );
}
