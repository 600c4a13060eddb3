import type { VNode } from "preact";
import { formatSize, withCommas } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Endpoint, Release } from "../../protocol/wire/endpoints.ts";
import type { ColdStarts } from "../../protocol/wire/monitoring.ts";
import { at } from "../api.ts";
import { formatSeconds } from "../format.ts";
import { Panel } from "../parts/layout.tsx";
import { Age, Badge, Mounts, None, type Tone } from "../parts/marks.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { usePages } from "../resource.ts";

const AT_ONCE = 8;
const TONES: Partial<Record<Release["state"], Tone>> = { live: "good", warming: "busy", previous: "calm" };

interface Props {
  endpoint: Endpoint;
  starts?: ColdStarts;
  /** Left out for a key that may not. */
  onRollBack?(to: Release): void;
}

export function ReleasesPanel({ endpoint, starts, onRollBack }: Props): VNode {
  const releases = usePages(endpoint.name, (api, cursor) =>
    api.get<Page<Release>>(at`/endpoints/${endpoint.name}/releases`, { cursor, limit: AT_ONCE }),
  );
  // The endpoint is asked for more often than this list, and the two must not disagree on one screen.
  const current = [endpoint.live, endpoint.next, endpoint.previous];
  const fresher = (release: Release): Release => current.find((known) => known?.id === release.id) ?? release;
  const medianOf = (id: string): string | VNode => {
    const seconds = starts?.releases.find(({ release }) => release === id)?.medianSeconds;
    return seconds === undefined ? <None /> : formatSeconds(seconds);
  };
  return (
    <Panel title="Releases" note="The newest first">
      <Loaded from={releases}>
        {(rows) => (
          <Table
            rows={rows.map(fresher)}
            paging={releases.paging}
            keyOf={({ id }) => id}
            columns={[
              { title: "Release", cell: ({ id }) => <span class="id">{id}</span> },
              { title: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{state}</Badge> },
              { title: "Models", isMinor: true, kind: "wide", cell: ({ models }) => <Mounts models={models} /> },
              { title: "Size", isMinor: true, kind: "number", cell: ({ bytes }) => formatSize(bytes) },
              {
                title: "Pulls, last hour",
                isMinor: true,
                kind: "number",
                cell: ({ id }) => withCommas(endpoint.recentPulls[id] ?? 0),
              },
              { title: "Median start", isMinor: true, kind: "number", cell: ({ id }) => medianOf(id) },
              { title: "Made", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
              onRollBack !== undefined && {
                title: "Action",
                kind: "action",
                cell: (release) =>
                  (release.state === "previous" || release.state === "retired") && (
                    <button type="button" aria-label={`Roll back to ${release.id}`} onClick={() => onRollBack(release)}>
                      Roll back to
                    </button>
                  ),
              },
            ]}
          />
        )}
      </Loaded>
    </Panel>
  );
}
