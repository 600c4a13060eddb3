import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { counted } from "../../protocol/quantities.ts";
import type { EndpointOverview } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts, Stuck, StuckList } from "../../protocol/wire/monitoring.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { formatSeconds } from "../format.ts";
import { useSlices } from "../lists.ts";
import { ColdStartsPanel, nearShare, useColdStarts } from "../parts/cold-starts.tsx";
import { type Figure, Figures, Heading } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Button, Icon, None, Seconds } from "../parts/marks.tsx";
import { withCode } from "../parts/states.tsx";
import { paceFor, stateOf, WarmGrid, WarmthLegend } from "../parts/warmth.tsx";
import { type Resource, useGet, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayDeploy, useSession } from "../session.ts";
import { DeployDialog } from "./deploy-dialog.tsx";
import { NetworkVolumesPanel } from "./volumes.tsx";

/** Few enough that the grid stays in sight on a bad day. */
const STUCK_PER_PAGE = 4;
const ENDPOINTS_PER_PAGE = 20;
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
  const list = useSlices("stuck", { ...from, data: from.data?.items }, STUCK_PER_PAGE, ({ message }) => message);
  if (!from.data?.items.length && (from.data || !from.problem)) return null;
  return (
    <ListPanel title="Stuck" noun="problem" list={list} note={from.data?.more && "There is more than is listed"}>
      {(rows) => (
        <ul class="stuck">
          {rows.map((item, index) => (
            <StuckItem key={index} {...item} />
          ))}
        </ul>
      )}
    </ListPanel>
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
      value:
        cells.length > 0 ? (
          `${cells.filter(({ live, storeProblem }) => live.warm && !storeProblem).length} of ${cells.length}`
        ) : (
          <None />
        ),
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

function EndpointsPanel({ from }: { from: Resource<EndpointOverview[]> }): VNode {
  const list = useSlices("", from, ENDPOINTS_PER_PAGE, ({ name, models }) => [name, ...models].join(" "));
  const command = "warmstart publish ./llama acme/llama\nwarmstart deploy chat --model acme/llama --regions REGION";
  const empty = {
    title: "No endpoints yet",
    command,
    text: "Publish a model and deploy it. Each region then turns warm here.",
  };
  return (
    <ListPanel title="Endpoints" noun="endpoint" list={list} empty={empty} actions={list.data?.[0] && <WarmthLegend />}>
      {(rows) => <WarmGrid endpoints={rows} />}
    </ListPanel>
  );
}

export function OverviewPage(): VNode {
  const endpoints = useResource("overview", (api) => api.all<EndpointOverview>("/overview"), paceFor);
  const stuck = useGet<StuckList>("/stuck");
  const volumes = useResource("volumes", (api) => api.all<Volume>("/volumes"));
  const starts = useColdStarts();
  const { identity } = useSession();
  const [isDeploying, setDeploying] = useState(false);
  return (
    <>
      <Heading title="Overview">
        {mayDeploy(identity) && <Button label="Deploy" class="primary" onClick={() => setDeploying(true)} />}
      </Heading>
      <Figures figures={figuresOf(endpoints.data, stuck.data, starts.data)} />
      <StuckPanel from={stuck} />
      <EndpointsPanel from={endpoints} />
      <ColdStartsPanel from={starts} />
      <NetworkVolumesPanel from={volumes} pageSize={VOLUMES_PER_PAGE} />
      {isDeploying && <DeployDialog onClose={() => setDeploying(false)} />}
    </>
  );
}
