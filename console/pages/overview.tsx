import type { VNode } from "preact";
import { counted } from "../../protocol/quantities.ts";
import type { EndpointOverview } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts, Stuck, StuckList } from "../../protocol/wire/monitoring.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { formatSeconds } from "../format.ts";
import { ColdStartsPanel, nearShare, useColdStarts } from "../parts/cold-starts.tsx";
import { type Figure, Figures, Heading, Panel } from "../parts/layout.tsx";
import { Age, Icon, None, Seconds } from "../parts/marks.tsx";
import { Empty, Loaded, withCode } from "../parts/states.tsx";
import { Pager, useSlices } from "../parts/table.tsx";
import { paceFor, stateOf, WarmGrid, WarmthLegend } from "../parts/warmth.tsx";
import { type Resource, useGet, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { NetworkVolumesPanel } from "./volumes.tsx";

/** Few enough that the grid stays in sight on a bad day. */
const STUCK_PER_PAGE = 4;
const VOLUMES_PER_PAGE = 6;

function StuckItem({ message, hint, since, endpoint, volume, model }: Stuck): VNode {
  return (
    <li>
      <Icon name="alert" />
      <p>
        {withCode(message)}
        <span class="hint">{withCode(hint)}</span>
      </p>
      <span class="row">
        {endpoint && <a href={linkTo.endpoint(endpoint)}>{endpoint}</a>}
        {volume && <a href={linkTo.volume(volume)}>{volume}</a>}
        {model && <a href={linkTo.model(model)}>{model}</a>}
        {since && <Age time={since} />}
      </span>
    </li>
  );
}

/** It takes no room while all is well. */
function StuckPanel({ from }: { from: Resource<StuckList> }): VNode | null {
  const { rows, paging } = useSlices(from.data?.items ?? [], STUCK_PER_PAGE);
  if (rows.length === 0 && (from.data || !from.problem)) return null;
  return (
    <Panel title="Stuck" note={from.data?.more && "There is more than is listed"}>
      <Loaded from={from}>
        {() => (
          <ul class="stuck">
            {rows.map((item, index) => (
              <StuckItem key={index} {...item} />
            ))}
          </ul>
        )}
      </Loaded>
      <Pager {...paging} />
    </Panel>
  );
}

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
      value: <Seconds of={medianSeconds} />,
      note: p95Seconds !== undefined && `95% within ${formatSeconds(p95Seconds)}`,
    },
    {
      label: "Bytes from nearby",
      value: (starts && nearShare(starts.total)) ?? <None />,
      note: "disk or network volume",
    },
  ];
}

function Endpoints({ all }: { all: EndpointOverview[] }): VNode {
  if (all.length > 0) return <WarmGrid endpoints={all} />;
  const command = "warmstart publish ./llama acme/llama\nwarmstart deploy chat --model acme/llama --regions REGION";
  const advice = "Publish a model and deploy it. Each region then turns warm here.";
  return <Empty title="No endpoints yet" command={command} text={advice} />;
}

export function OverviewPage(): VNode {
  const endpoints = useResource("overview", (api) => api.all<EndpointOverview>("/overview"), paceFor);
  const stuck = useGet<StuckList>("/stuck");
  const volumes = useResource("volumes", (api) => api.all<Volume>("/volumes"));
  const starts = useColdStarts();
  return (
    <>
      <Heading title="Overview" />
      <Figures figures={figuresOf(endpoints.data, stuck.data, starts.data)} />
      <StuckPanel from={stuck} />
      <Panel title="Endpoints" note="How warm each is in each region" actions={endpoints.data?.[0] && <WarmthLegend />}>
        <Loaded from={endpoints}>{(all) => <Endpoints all={all} />}</Loaded>
      </Panel>
      <ColdStartsPanel from={starts} />
      <NetworkVolumesPanel from={volumes} pageSize={VOLUMES_PER_PAGE} />
    </>
  );
}
