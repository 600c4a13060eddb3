// The panels of an endpoint's page that are about its releases: the canary, the list of all, and who ran which.
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { formatSize, withCommas } from "../../protocol/quantities.ts";
import type { Cause, Endpoint, Release, SideFigures } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts } from "../../protocol/wire/monitoring.ts";
import type { WorkerRun } from "../../protocol/wire/workers.ts";
import { at } from "../api.ts";
import { usePages } from "../lists.ts";
import { Panel } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Badge, Button, Mounts, None, Seconds, type Tone } from "../parts/marks.tsx";
import { Table } from "../parts/table.tsx";

const ROWS_PER_PAGE = 8;
const TONES: Partial<Record<Release["state"], Tone>> = {
  live: "good",
  warming: "busy",
  canary: "busy",
  previous: "calm",
};

function describeFailures({ count, updates, failures }: SideFigures): string {
  return failures > 0
    ? `${withCommas(failures)} (${Number(((100 * failures) / (count + updates + failures)).toPrecision(2))}%)`
    : "0";
}

/** It takes no room unless there is a canary. */
export function CanaryPanel({
  endpoint: { live, next, canary, comparison, followers },
}: {
  endpoint: Endpoint;
}): VNode | null {
  if (!next || !comparison) return null;
  const measures: Record<string, (figures: SideFigures, release: Release) => ComponentChildren> = {
    Release: (_, { id }) => <span class="path">{id}</span>,
    Models: (_, { models }) => <Mounts models={models} />,
    Followers: (_, { id }) => withCommas(followers[id] ?? 0),
    "Cold starts": ({ count }) => withCommas(count),
    Median: ({ medianSeconds }) => <Seconds of={medianSeconds} />,
    "95th percentile": ({ p95Seconds }) => <Seconds of={p95Seconds} />,
    Updates: ({ updates }) => withCommas(updates),
    Failed: describeFailures,
  };
  return (
    <Panel title="Canary" note={`What workers reported in the last ${comparison.span}`}>
      <Table
        rows={Object.entries(measures)}
        columns={[
          { title: "Measure", cell: ([label]) => <span class="note">{label}</span> },
          {
            title: `Live, ${Number((100 - canary).toFixed(4))}%`,
            cell: ([, measure]) => measure(comparison.live, live),
          },
          { title: `Canary, ${canary}%`, kind: "wide", cell: ([, measure]) => measure(comparison.canary, next) },
        ]}
      />
    </Panel>
  );
}

function describeCause({ action, tag, from, keyName }: Cause): string {
  const did = {
    deploy: from ? `deployed from ${from}` : "deployed",
    tag: `moved ${tag}`,
    promote: "promoted it",
    rollback: "rolled back to it",
  };
  return `${keyName} ${did[action]}`;
}

function Origin({ models, cause, switchedBy }: Release): VNode {
  return (
    <>
      <Mounts models={models} />
      <span class="note">{[cause, switchedBy].flatMap((each) => (each ? describeCause(each) : [])).join("; ")}</span>
    </>
  );
}

interface Props {
  endpoint: Endpoint;
  starts?: ColdStarts;
  /** Left out for a key that may not roll back. */
  onRollBack?(to: Release): void;
}

export function ReleasesPanel({ endpoint, starts, onRollBack }: Props): VNode {
  const list = usePages<Release>("releases", {
    path: at`/endpoints/${endpoint.name}/releases`,
    query: { limit: ROWS_PER_PAGE },
  });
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
    <ListPanel title="Releases" noun="release" list={list} note="The newest first">
      {(rows) => (
        <Table
          rows={rows.map(fresher)}
          keyOf={({ id }) => id}
          columns={[
            {
              title: "Release",
              cell: ({ id, models }) => (
                <>
                  <span class="id">{id}</span>
                  <div class="narrow-only">
                    <Mounts models={models} />
                  </div>
                </>
              ),
            },
            { title: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{state}</Badge> },
            { title: "Models", isMinor: true, kind: "wide", cell: (release) => <Origin {...release} /> },
            { title: "Size", isMinor: true, kind: "number", cell: ({ bytes }) => formatSize(bytes) },
            { title: "Pulls, last hour", isMinor: true, kind: "number", cell: ({ id }) => pullsOf(id) },
            Object.keys(endpoint.followers).length > 0 && {
              title: "Followers",
              isMinor: true,
              kind: "number",
              cell: ({ id }) => withCommas(endpoint.followers[id] ?? 0),
            },
            { title: "Median start", isMinor: true, kind: "number", cell: ({ id }) => <Seconds of={medianOf(id)} /> },
            { title: "Made", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
            onRollBack !== undefined && { title: "Action", kind: "action", cell: rollBackButton },
          ]}
        />
      )}
    </ListPanel>
  );
}

/** It takes no room until some worker has been seen. */
export function WorkersPanel({ name }: { name: string }): VNode | null {
  const path = at`/endpoints/${name}/workers`;
  const list = usePages<WorkerRun>("workers", { path, query: { limit: ROWS_PER_PAGE } });
  const [wasSeen, setSeen] = useState(false);
  if (!wasSeen && (list.data?.length || list.search)) setSeen(true);
  if (!wasSeen) return null;
  return (
    <ListPanel title="Workers" noun="run" list={list} note="The latest first">
      {(rows) => (
        <Table
          rows={rows}
          columns={[
            { title: "Worker", kind: "wide", cell: ({ worker }) => worker },
            { title: "Release", cell: ({ release }) => <span class="id">{release}</span> },
            { title: "Region", isMinor: true, cell: ({ region }) => region ?? <None /> },
            { title: "Since", isMinor: true, cell: ({ since }) => <Age time={since} /> },
            {
              title: "Last seen",
              cell: (run) => (run.following ? <Badge tone="good">following</Badge> : <Age time={run.lastSeen} />),
            },
          ]}
        />
      )}
    </ListPanel>
  );
}
