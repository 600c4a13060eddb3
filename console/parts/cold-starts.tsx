import type { VNode } from "preact";
import { counted, formatSize, percent, sum, withCommas } from "../../protocol/quantities.ts";
import type { ColdStartFigures, ColdStarts } from "../../protocol/wire/monitoring.ts";
import { withQuery } from "../api.ts";
import { formatClock, formatDay, formatSeconds } from "../format.ts";
import { PACE_MS, type Resource, useGet } from "../resource.ts";
import { useChoice } from "../routes.ts";
import { Chart, type Series, SOURCE_NAMES, SOURCES, type Step } from "./chart.tsx";
import { Panel, SpanChoice } from "./layout.tsx";
import { None, Seconds } from "./marks.tsx";
import { Meter } from "./meter.tsx";
import { Empty, Loaded } from "./states.tsx";
import { Table } from "./table.tsx";

const SPANS: ColdStarts["span"][] = ["1h", "24h", "7d", "30d"];
const DAY_SECONDS = 86_400;

export function useColdStarts(endpoint?: string): Resource<ColdStarts> {
  const span = useChoice("span", SPANS, "24h");
  const pace = span === "1h" ? PACE_MS.usual : PACE_MS.slow;
  return useGet(withQuery("/cold-starts", { span, endpoint }), pace);
}

/** The share of the bytes that did not have to come from a model's home. */
export function nearShare({ sources }: ColdStartFigures): string | undefined {
  const all = sum(SOURCE_NAMES, (name) => sources[name]);
  return all === 0 ? undefined : percent(sources.disk + sources.network, all);
}

/** What was read from stores, as a share of the files' bytes that it brought. */
function wireShare({ bytesFetched, bytesOnWire }: ColdStartFigures): string | undefined {
  return bytesFetched === 0 ? undefined : percent(bytesOnWire, bytesFetched);
}

function describeTotal(total: ColdStartFigures): string {
  const outcomes = `${withCommas(total.count)} succeeded, ${withCommas(total.failures)} failed`;
  if (total.bytesFetched === 0) return outcomes;
  return `${outcomes}; ${formatSize(total.bytesFetched)} fetched, with ${formatSize(total.bytesOnWire)} on the wire`;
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
  const alarms = points.map(({ failures }) => (failures ? `${failures} failed` : ""));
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
        steps={steps.map((step, at) => ({ ...step, alarm: alarms[at] }))}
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
  return (
    <Table
      rows={regions}
      keyOf={({ region }) => region ?? ""}
      columns={[
        { title: "Region", cell: ({ region }) => region ?? <span class="note">Unknown</span> },
        { title: "Cold starts", isMinor: true, kind: "number", cell: ({ count }) => withCommas(count) },
        { title: "Failed", kind: "number", cell: ({ failures }) => (failures ? withCommas(failures) : <None />) },
        { title: "Median", kind: "number", cell: ({ medianSeconds }) => <Seconds of={medianSeconds} /> },
        { title: "95th", kind: "number", cell: ({ p95Seconds }) => <Seconds of={p95Seconds} /> },
        { title: "Slowest", isMinor: true, kind: "number", cell: (each) => <Seconds of={each.slowestSeconds} /> },
        { title: "On the wire", isMinor: true, kind: "number", cell: (each) => wireShare(each) ?? <None /> },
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
  const span = useChoice("span", SPANS, "24h");
  const total = from.data?.total;
  const note = total && total.count + total.failures > 0 && describeTotal(total);
  const title = `No cold starts in the last ${span}`;
  const command = `warmstart pull ./model --endpoint ${endpoint ?? "ENDPOINT"}`;
  const content = (starts: ColdStarts): VNode => {
    if (!note) return <Empty title={title} command={command} text="A worker reports each pull when it ends." />;
    return (
      <>
        <Charts starts={starts} />
        {endpoint && <ByRegion regions={starts.regions} />}
      </>
    );
  };
  return (
    <Panel title="Cold starts" note={note} actions={<SpanChoice spans={SPANS} chosen={span} />}>
      <Loaded from={from}>{content}</Loaded>
    </Panel>
  );
}
