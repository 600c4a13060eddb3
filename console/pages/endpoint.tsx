import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { formatSize, percent } from "../../protocol/quantities.ts";
import type { CompactStatus, Endpoint, Release } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { ColdStartsPanel, useColdStarts } from "../parts/cold-starts.tsx";
import { Heading, Panel } from "../parts/layout.tsx";
import { Button, None } from "../parts/marks.tsx";
import { Fullness } from "../parts/meter.tsx";
import { useOutcome } from "../parts/outcome.tsx";
import { Loaded, Notice } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { paceFor, Traits, WarmthCell } from "../parts/warmth.tsx";
import { refresh, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayChangeEndpoint, useSession } from "../session.ts";
import { DeployDialog } from "./deploy-dialog.tsx";
import { PromoteDialog, RollBackDialog, WarmDialog } from "./endpoint-dialogs.tsx";
import { CanaryPanel, ReleasesPanel, WorkersPanel } from "./releases.tsx";

function RegionsPanel({ endpoint: { name, regions, next } }: { endpoint: Endpoint }): VNode {
  const command = `warmstart deploy ${name} --regions REGION`;
  return (
    <Panel title="Regions">
      <Table
        rows={regions}
        keyOf={({ region }) => region}
        empty={{ title: "It has no regions", command, text: "Its workers read from the home volume." }}
        columns={[
          { title: "Region", cell: ({ region }) => <strong>{region}</strong> },
          { title: "Live release", cell: (region) => <WarmthCell {...region} warmth={region.live} /> },
          next !== undefined && {
            title: next.state === "canary" ? "Canary" : "Next release",
            cell: (region) => region.next && <WarmthCell {...region} warmth={region.next} />,
          },
          { title: "Volume", isMinor: true, cell: ({ volume }) => <a href={linkTo.volume(volume)}>{volume}</a> },
          { title: "Used", isMinor: true, kind: "wide", cell: (region) => <Fullness {...region} /> },
        ]}
      />
    </Panel>
  );
}

/** It takes no room unless some file of the live release has a compact form, or is getting one. */
function CompactPanel({ endpoint: { compactForms } }: { endpoint: Endpoint }): VNode | null {
  const forms = compactForms.filter(({ readyBytes, pendingBytes }) => readyBytes + pendingBytes > 0);
  if (forms.length === 0) return null;
  const size = (bytes: number): VNode | string => (bytes > 0 ? formatSize(bytes) : <None />);
  const share = ({ storedBytes, readyBytes }: CompactStatus): VNode | string =>
    readyBytes > 0 ? percent(storedBytes, readyBytes) : <None />;
  return (
    <Panel title="Compact form" note="Of the live release">
      <Table
        rows={forms}
        keyOf={({ volume }) => volume}
        columns={[
          { title: "Volume", kind: "wide", cell: ({ volume }) => <a href={linkTo.volume(volume)}>{volume}</a> },
          { title: "Plain", isMinor: true, kind: "number", cell: ({ readyBytes }) => size(readyBytes) },
          { title: "Compact", kind: "number", cell: ({ storedBytes }) => size(storedBytes) },
          { title: "Share", kind: "number", cell: share },
          { title: "Still to code", isMinor: true, kind: "number", cell: ({ pendingBytes }) => size(pendingBytes) },
        ]}
      />
    </Panel>
  );
}

/** The dialog that is open. A release is one to roll back to. */
type Question = "change" | "warm" | "promote" | Release;

function Actions({ endpoint, ask }: { endpoint: Endpoint; ask(question: Question): void }): VNode {
  const { live, next, previous, regions } = endpoint;
  const isCanary = next?.state === "canary";
  return (
    <>
      <Button label="Change" onClick={() => ask("change")} />
      {regions.length > 0 && <Button label="Warm" onClick={() => ask("warm")} />}
      {next && <Button label={isCanary ? "Roll back the canary" : "Cancel rollout"} onClick={() => ask(live)} />}
      {previous && !isCanary && <Button label="Roll back" onClick={() => ask(previous)} />}
      {isCanary && <Button label="Promote" class="primary" onClick={() => ask("promote")} />}
    </>
  );
}

function Troubles({ endpoint: { regions, warnings } }: { endpoint: Endpoint }): VNode {
  return (
    <>
      {regions.map(({ region, live, next, storeProblem }) => {
        const [problem, waiting] = [next?.problem ?? live.problem, next?.waiting ?? live.waiting];
        if (storeProblem)
          return (
            <Notice
              key={region}
              tone="bad"
              message={`The store of ${region} is down, so its workers read from elsewhere.`}
              hint={storeProblem}
            />
          );
        if (problem) return <Notice key={region} tone="bad" message={`${region} is held.`} hint={problem} />;
        return waiting && <Notice key={region} tone="busy" message={`${region} is waiting.`} hint={waiting} />;
      })}
      {warnings.map((warning) => (
        <Notice key={warning} tone="bad" message={warning} />
      ))}
    </>
  );
}

function Description({ endpoint }: { endpoint: Endpoint }): VNode {
  const { models, lazy, pin, allow, compact, compileCache, canary } = endpoint;
  const clauses = [
    `Mounts ${models.join(", ")}`,
    lazy && pin.length > 0 && `pins ${pin.join(", ")}`,
    allow.length > 0 && `allows ${allow.join(", ")}`,
    canary > 0 && `gives each new release to ${canary}% of workers first`,
    !compact && "has the compact form off",
    compileCache && "keeps compile caches",
  ];
  return (
    <span class="row">
      {clauses.filter(Boolean).join("; ")}
      <Traits endpoint={endpoint} />
    </span>
  );
}

function Details({ endpoint, onRollBack }: { endpoint: Endpoint; onRollBack?(to: Release): void }): VNode {
  const starts = useColdStarts(endpoint.name);
  return (
    <>
      <Troubles endpoint={endpoint} />
      <CanaryPanel endpoint={endpoint} />
      <RegionsPanel endpoint={endpoint} />
      <ReleasesPanel endpoint={endpoint} starts={starts.data} onRollBack={onRollBack} />
      <WorkersPanel name={endpoint.name} />
      <CompactPanel endpoint={endpoint} />
      <ColdStartsPanel from={starts} endpoint={endpoint.name} />
    </>
  );
}

export function EndpointPage({ name }: { name: string }): VNode {
  const { api, identity } = useSession();
  const resource = useResource<Endpoint>(
    name,
    (api) => api.get(at`/endpoints/${name}`, { poll: true }),
    (endpoint) => paceFor([endpoint]),
  );
  // A call that does not poll has the service check users' buckets for changed objects. The page does not wait for a
  // bucket, and what the check finds comes with the next poll.
  useEffect(() => void api.get(at`/endpoints/${name}`).then(refresh, () => {}), [api, name]);
  const [question, ask] = useState<Question | undefined>(undefined);
  const endpoint = resource.data;
  const [notice, onDone] = useOutcome(endpoint);
  const mayChange = mayChangeEndpoint(identity, name);
  const outcome = { onDone, onClose: () => ask(undefined) };
  return (
    <>
      <Heading
        title={name}
        parent={{ label: "Endpoints", href: linkTo.overview }}
        note={endpoint && <Description endpoint={endpoint} />}
      >
        {endpoint && <a href={linkTo.audit(name)}>History</a>}
        {endpoint && mayChange && <Actions endpoint={endpoint} ask={ask} />}
      </Heading>
      {notice}
      <Loaded from={resource}>
        {(endpoint) => <Details endpoint={endpoint} onRollBack={mayChange ? ask : undefined} />}
      </Loaded>
      {endpoint && question === "change" && <DeployDialog endpoint={endpoint} {...outcome} />}
      {endpoint && question === "promote" && <PromoteDialog endpoint={endpoint} {...outcome} />}
      {endpoint && question === "warm" && <WarmDialog endpoint={endpoint} {...outcome} />}
      {endpoint && typeof question === "object" && <RollBackDialog endpoint={endpoint} to={question} {...outcome} />}
    </>
  );
}
