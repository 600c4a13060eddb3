import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { formatSize, percent, withCommas } from "../../protocol/quantities.ts";
import type { CompactStatus, Endpoint, Release } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts } from "../../protocol/wire/monitoring.ts";
import { at } from "../api.ts";
import { ColdStartsPanel, useColdStarts } from "../parts/cold-starts.tsx";
import { Heading, Panel } from "../parts/layout.tsx";
import { Age, Badge, Button, Mounts, None, Seconds, type Tone } from "../parts/marks.tsx";
import { Fullness } from "../parts/meter.tsx";
import { Loaded, Notice } from "../parts/states.tsx";
import { PagedTable, Table } from "../parts/table.tsx";
import { paceFor, Traits, WarmthCell } from "../parts/warmth.tsx";
import { usePages, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayChangeEndpoint, useSession } from "../session.ts";
import { RollBackDialog, WarmDialog } from "./endpoint-dialogs.tsx";

const RELEASES_PER_PAGE = 8;
const TONES: Partial<Record<Release["state"], Tone>> = { live: "good", warming: "busy", previous: "calm" };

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
          { title: "Live release", cell: ({ live }) => <WarmthCell warmth={live} /> },
          next !== undefined && { title: "Next release", cell: ({ next }) => next && <WarmthCell warmth={next} /> },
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

interface DetailsProps {
  endpoint: Endpoint;
  /** Left out for a key that may not roll back. */
  onRollBack?(to: Release): void;
}

function ReleasesPanel({ endpoint, starts, onRollBack }: DetailsProps & { starts?: ColdStarts }): VNode {
  const releases = usePages<Release>(at`/endpoints/${endpoint.name}/releases`, { limit: RELEASES_PER_PAGE });
  // The endpoint is asked for more often than this list, and the two must not disagree on one screen.
  const current = [endpoint.live, endpoint.next, endpoint.previous];
  const fresher = (release: Release): Release => current.find((known) => known?.id === release.id) ?? release;
  const medianOf = (id: string): number | undefined =>
    starts?.releases.find(({ release }) => release === id)?.medianSeconds;
  const pullsOf = (id: string): string => withCommas(endpoint.recentPulls[id] ?? 0);
  const rollBackButton = (release: Release): VNode | false =>
    (release.state === "previous" || release.state === "retired") && (
      <Button label="Roll back to" aria-label={`Roll back to ${release.id}`} onClick={() => onRollBack?.(release)} />
    );
  return (
    <Panel title="Releases" note="The newest first">
      <PagedTable
        from={{ ...releases, data: releases.data?.map(fresher) }}
        keyOf={({ id }) => id}
        columns={[
          { title: "Release", cell: ({ id }) => <span class="id">{id}</span> },
          { title: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{state}</Badge> },
          { title: "Models", isMinor: true, kind: "wide", cell: ({ models }) => <Mounts models={models} /> },
          { title: "Size", isMinor: true, kind: "number", cell: ({ bytes }) => formatSize(bytes) },
          { title: "Pulls, last hour", isMinor: true, kind: "number", cell: ({ id }) => pullsOf(id) },
          { title: "Median start", isMinor: true, kind: "number", cell: ({ id }) => <Seconds of={medianOf(id)} /> },
          { title: "Made", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
          onRollBack !== undefined && { title: "Action", kind: "action", cell: rollBackButton },
        ]}
      />
    </Panel>
  );
}

/** The dialog that is open: to warm, or to roll back to a release. */
type Question = "warm" | Release;

function Actions({ endpoint, ask }: { endpoint: Endpoint; ask(question: Question): void }): VNode {
  const { live, next, previous, regions } = endpoint;
  return (
    <>
      {regions.length > 0 && <Button label="Warm" onClick={() => ask("warm")} />}
      {next && <Button label="Cancel rollout" onClick={() => ask(live)} />}
      {previous && <Button label="Roll back" onClick={() => ask(previous)} />}
    </>
  );
}

function Troubles({ endpoint: { regions, warnings } }: { endpoint: Endpoint }): VNode {
  return (
    <>
      {regions.map(({ region, live, next }) => {
        const [problem, waiting] = [next?.problem ?? live.problem, next?.waiting ?? live.waiting];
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
  const { models, lazy, pin, allow, compact, compileCache } = endpoint;
  const clauses = [
    `Mounts ${models.join(", ")}`,
    lazy && pin.length > 0 && `pins ${pin.join(", ")}`,
    allow.length > 0 && `allows ${allow.join(", ")}`,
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

function Details({ endpoint, onRollBack }: DetailsProps): VNode {
  const starts = useColdStarts(endpoint.name);
  return (
    <>
      <Troubles endpoint={endpoint} />
      <RegionsPanel endpoint={endpoint} />
      <CompactPanel endpoint={endpoint} />
      <ReleasesPanel endpoint={endpoint} starts={starts.data} onRollBack={onRollBack} />
      <ColdStartsPanel from={starts} endpoint={endpoint.name} />
    </>
  );
}

export function EndpointPage({ name }: { name: string }): VNode {
  const { identity } = useSession();
  const resource = useResource<Endpoint>(
    name,
    // Only the first load makes the service check users' buckets for changed objects. Later ones say that they poll.
    (api, last) => api.get(at`/endpoints/${name}`, { poll: last !== undefined }),
    (endpoint) => paceFor([endpoint]),
  );
  const [question, ask] = useState<Question | undefined>(undefined);
  const [done, onDone] = useState("");
  const endpoint = resource.data;
  const mayChange = mayChangeEndpoint(identity, name);
  const outcome = { onDone, onClose: () => ask(undefined) };
  return (
    <>
      <Heading
        title={name}
        parent={{ label: "Endpoints", href: linkTo.overview }}
        note={endpoint && <Description endpoint={endpoint} />}
      >
        {endpoint && mayChange && <Actions endpoint={endpoint} ask={ask} />}
      </Heading>
      {done && <Notice tone="good" message={done} />}
      <Loaded from={resource}>
        {(endpoint) => <Details endpoint={endpoint} onRollBack={mayChange ? ask : undefined} />}
      </Loaded>
      {endpoint && question === "warm" && <WarmDialog endpoint={endpoint} {...outcome} />}
      {endpoint && typeof question === "object" && <RollBackDialog endpoint={endpoint} to={question} {...outcome} />}
    </>
  );
}
