import type { VNode } from "preact";
import { counted } from "../../protocol/quantities.ts";
import type { EndpointOverview } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts, StuckList } from "../../protocol/wire/monitoring.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { formatSeconds } from "../format.ts";
import { ColdStartsPanel, nearShare, useColdStarts } from "../panels/cold-starts.tsx";
import { NetworkVolumesPanel } from "../panels/network-volumes.tsx";
import { StuckPanel } from "../panels/stuck.tsx";
import { WarmGrid } from "../panels/warm-grid.tsx";
import { type Figure, Figures, Heading, Panel } from "../parts/layout.tsx";
import { None } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { WarmthLegend } from "../parts/warmth-cell.tsx";
import { useResource } from "../resource.ts";
import { paceFor, stateOf } from "../warmth.ts";

const VOLUMES_AT_ONCE = 6;

function figuresOf(endpoints?: EndpointOverview[], stuck?: StuckList, starts?: ColdStarts): Figure[] {
  // What is cached on demand is neither warm nor meant to be.
  const cells = endpoints?.flatMap(({ regions }) => regions).filter(({ live }) => stateOf(live) !== "on demand") ?? [];
  const rollouts = endpoints?.filter(({ next }) => next).length;
  const { medianSeconds, p95Seconds } = starts?.total ?? {};
  return [
    {
      label: "Live releases warm",
      value: cells.length > 0 ? `${cells.filter(({ live }) => live.warm).length} of ${cells.length}` : <None />,
      note: rollouts ? `${counted(rollouts, "rollout")} under way` : endpoints && "no rollout under way",
    },
    {
      label: "Stuck",
      value: stuck ? stuck.items.length > 0 ? `${stuck.items.length}${stuck.more ? "+" : ""}` : "Nothing" : <None />,
      isBad: Boolean(stuck?.items.length),
    },
    {
      label: `Median cold start${starts ? `, ${starts.span}` : ""}`,
      value: medianSeconds === undefined ? <None /> : formatSeconds(medianSeconds),
      note: p95Seconds !== undefined && `95% within ${formatSeconds(p95Seconds)}`,
    },
    {
      label: "Bytes from nearby",
      value: (starts && nearShare(starts.total)) ?? <None />,
      note: "disk or network volume",
    },
  ];
}

export function OverviewPage(): VNode {
  const endpoints = useResource("overview", (api) => api.all<EndpointOverview>("/overview"), paceFor);
  const stuck = useResource("stuck", (api) => api.get<StuckList>("/stuck"));
  const volumes = useResource("volumes", (api) => api.all<Volume>("/volumes"));
  const starts = useColdStarts();
  return (
    <>
      <Heading title="Overview" />
      <Figures figures={figuresOf(endpoints.data, stuck.data, starts.data)} />
      <StuckPanel from={stuck} />
      <Panel title="Endpoints" note="How warm each is in each region" actions={endpoints.data?.[0] && <WarmthLegend />}>
        <Loaded from={endpoints}>
          {(all) =>
            all.length > 0 ? (
              <WarmGrid endpoints={all} />
            ) : (
              <Empty
                title="No endpoints yet"
                command={
                  "warmstart publish ./llama acme/llama\nwarmstart deploy chat --model acme/llama --regions REGION"
                }
              >
                Publish a model and deploy it. Each region then turns warm here.
              </Empty>
            )
          }
        </Loaded>
      </Panel>
      <ColdStartsPanel from={starts} />
      <NetworkVolumesPanel from={volumes} atOnce={VOLUMES_AT_ONCE} />
    </>
  );
}
