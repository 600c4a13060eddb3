import type { VNode } from "preact";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { Fullness, FullnessLegend } from "../parts/fullness.tsx";
import { Panel } from "../parts/layout.tsx";
import { Links } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table, useSlices } from "../parts/table.tsx";
import type { Resource } from "../resource.ts";
import { linkTo } from "../routes.ts";

const shareOf = ({ usedBytes, size = 1 }: Volume): number => usedBytes / size;

export function NetworkVolumesPanel({ from, atOnce }: { from: Resource<Volume[]>; atOnce: number }): VNode {
  const all = (from.data ?? []).filter(({ kind }) => kind === "network").sort((a, b) => shareOf(b) - shareOf(a));
  const { rows, paging } = useSlices(all, atOnce);
  return (
    <Panel title="Network volumes" note={all.length > 1 && "The fullest first"} actions={all[0] && <FullnessLegend />}>
      <Loaded from={from}>
        {() =>
          rows.length === 0 ? (
            <Empty title="No network volumes yet" command="warmstart deploy ENDPOINT --model MODEL --regions REGION">
              A deploy makes one in each of its regions.
            </Empty>
          ) : (
            <Table
              rows={rows}
              paging={paging}
              keyOf={({ id }) => id}
              columns={[
                { title: "Volume", cell: ({ name }) => <a href={linkTo.volume(name)}>{name}</a> },
                { title: "Region", isMinor: true, cell: ({ region }) => region },
                { title: "Tier", isMinor: true, cell: ({ tier }) => <span class="note">{tier}</span> },
                { title: "Used", kind: "wide", cell: (volume) => <Fullness {...volume} /> },
                {
                  title: "Endpoints",
                  isMinor: true,
                  cell: ({ endpoints }) => <Links names={endpoints} to={linkTo.endpoint} />,
                },
              ]}
            />
          )
        }
      </Loaded>
    </Panel>
  );
}
