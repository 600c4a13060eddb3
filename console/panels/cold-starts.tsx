import type { VNode } from "preact";
import { counted, formatSize, sum, withCommas } from "../../protocol/quantities.ts";
import type { ColdStartFigures, ColdStarts } from "../../protocol/wire/monitoring.ts";
import { Chart } from "../charts/chart.tsx";
import type { Series, Step } from "../charts/series.ts";
import { SOURCE_NAMES, SOURCES } from "../charts/sources.ts";
import { formatClock, formatDay, formatSeconds, formatShare } from "../format.ts";
import { Choice, Panel } from "../parts/layout.tsx";
import { Meter, None } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, type Resource, useResource } from "../resource.ts";
import { useChoice } from "../routes.ts";

const SPANS: ColdStarts["span"][] = ["1h", "24h", "7d", "30d"];
const DAY_SECONDS = 86_400;

export function useColdStarts(endpoint?: string): Resource<ColdStarts> {
  const [span] = useChoice("span", SPANS, "24h");
  const pace = span === "1h" ? PACE_MS.usual : PACE_MS.slow;
  return useResource(`${span} ${endpoint}`, (api) => api.get<ColdStarts>("/cold-starts", { span, endpoint }), pace);
}

/** The share of the bytes that did not have to come from a model's home. */
export function nearShare({ sources }: ColdStartFigures): string | undefined {
  const all = sum(SOURCE_NAMES, (name) => sources[name]);
  return all === 0 ? undefined : formatShare(sources.disk + sources.network, all);
}

function stepsOf({ points, stepSeconds }: ColdStarts): Step[] {
  const isDaily = stepSeconds >= DAY_SECONDS;
  const isLong = stepSeconds * points.length > 2 * DAY_SECONDS;
  return points.map(({ at, count }) => {
    const day = formatDay(at, isDaily ? "UTC" : undefined);
    const when = isDaily ? `${day} (UTC)` : `${day}, ${formatClock(at)}`;
    return { tick: isLong ? day : formatClock(at), label: `${when}: ${counted(count, "cold start")}` };
  });
}

function Charts({ starts }: { starts: ColdStarts }): VNode {
  const { points, total } = starts;
  const steps = stepsOf(starts);
  const seriesOf = (look: Omit<Series, "values">, pick: (figures: ColdStartFigures) => number | undefined): Series => ({
    ...look,
    values: points.map(pick),
    overall: pick(total),
  });
  return (
    <div class="charts">
      <Chart
        title="Duration"
        kind="lines"
        steps={steps.map((step, at) => ({
          ...step,
          alarm: points[at]?.failures ? `${points[at].failures} failed` : "",
        }))}
        series={[
          seriesOf({ label: "Median", paint: "paint-1" }, ({ medianSeconds }) => medianSeconds),
          seriesOf({ label: "95th percentile", paint: "paint-2" }, ({ p95Seconds }) => p95Seconds),
        ]}
        format={formatSeconds}
      />
      <Chart
        title="Bytes by source"
        kind="bars"
        steps={steps}
        series={SOURCE_NAMES.map((name) => seriesOf(SOURCES[name], ({ sources }) => sources[name]))}
        format={formatSize}
      />
    </div>
  );
}

function ByRegion({ regions }: Pick<ColdStarts, "regions">): VNode {
  const seconds = (value?: number): string | VNode => (value === undefined ? <None /> : formatSeconds(value));
  return (
    <Table
      rows={regions}
      keyOf={({ region }) => region ?? ""}
      columns={[
        { title: "Region", cell: ({ region }) => region ?? <span class="note">Unknown</span> },
        { title: "Cold starts", isMinor: true, kind: "number", cell: ({ count }) => withCommas(count) },
        { title: "Failed", kind: "number", cell: ({ failures }) => (failures ? withCommas(failures) : <None />) },
        { title: "Median", kind: "number", cell: ({ medianSeconds }) => seconds(medianSeconds) },
        { title: "95th", kind: "number", cell: ({ p95Seconds }) => seconds(p95Seconds) },
        { title: "Slowest", isMinor: true, kind: "number", cell: ({ slowestSeconds }) => seconds(slowestSeconds) },
        {
          title: "Sources",
          isMinor: true,
          kind: "wide",
          cell: (figures) => (
            <span class="fullness">
              <Meter
                parts={SOURCE_NAMES.map((name) => ({ ...SOURCES[name], amount: figures.sources[name] }))}
                whole={sum(SOURCE_NAMES, (name) => figures.sources[name])}
              />
              <strong>{nearShare(figures) ?? <None />}</strong>
              <span class="note">disk or network</span>
            </span>
          ),
        },
      ]}
    />
  );
}

/** For one endpoint, it also compares the regions. */
export function ColdStartsPanel({ from, endpoint }: { from: Resource<ColdStarts>; endpoint?: string }): VNode {
  const [span, choose] = useChoice("span", SPANS, "24h");
  const { count = 0, failures = 0 } = from.data?.total ?? {};
  return (
    <Panel
      title="Cold starts"
      note={count + failures > 0 && `${withCommas(count)} succeeded, ${withCommas(failures)} failed`}
      actions={<Choice label="How far back" choices={SPANS} chosen={span} onChoose={choose} />}
    >
      <Loaded from={from}>
        {(starts) =>
          count + failures === 0 ? (
            <Empty
              title={`No cold starts in the last ${span}`}
              command={`warmstart pull ./model --endpoint ${endpoint ?? "ENDPOINT"}`}
            >
              A worker reports each pull when it ends.
            </Empty>
          ) : (
            <>
              <Charts starts={starts} />
              {endpoint && <ByRegion regions={starts.regions} />}
            </>
          )
        }
      </Loaded>
    </Panel>
  );
}
