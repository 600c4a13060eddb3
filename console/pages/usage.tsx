import type { VNode } from "preact";
import { VOLUME_KINDS } from "../../protocol/names.ts";
import { counted, formatSize, percent, sum, withCommas } from "../../protocol/quantities.ts";
import type { EndpointUsage, Usage, UsageDay, VolumeUsage } from "../../protocol/wire/monitoring.ts";
import { formatCost, formatDay } from "../format.ts";
import { useSlices } from "../lists.ts";
import { Chart, type Series, SOURCES } from "../parts/chart.tsx";
import { Figures, Heading, Panel, SpanChoice } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Badge, None } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { PACE_MS, useGet } from "../resource.ts";
import { useChoice } from "../routes.ts";

const SPANS = ["1d", "7d", "30d", "90d"];
const ROWS_PER_PAGE = 25;

function ByDay({ usage: { days, currency }, count }: { usage: Usage; count: number }): VNode {
  const dates = daysUpTo(Math.max(Date.now(), Date.parse(days.at(-1)?.day ?? "")), count);
  const steps = dates.map((date) => ({ tick: formatDay(date, "UTC"), label: formatDay(date, "UTC") }));
  const seriesOf = (field: "cost" | "plannedBytes" | "storedBytes"): Series[] =>
    VOLUME_KINDS.map((kind) => {
      const values = dates.map((date) => sum(days, (day) => (day.day === date && day.kind === kind ? day[field] : 0)));
      return { ...SOURCES[kind], values, overall: field === "storedBytes" ? Math.max(...values) : sum(values, Number) };
    });
  return (
    <div class="charts">
      {currency ? (
        <Chart
          title={`Cost in ${currency}`}
          kind="bars"
          steps={steps}
          series={seriesOf("cost")}
          format={(cost) => formatCost(cost, currency)}
          formatTick={(cost) => String(Number(cost.toPrecision(3)))}
        />
      ) : (
        <Chart
          title="The most stored in a day"
          kind="bars"
          steps={steps}
          series={seriesOf("storedBytes")}
          format={formatSize}
        />
      )}
      <Chart title="Planned reads" kind="bars" steps={steps} series={seriesOf("plannedBytes")} format={formatSize} />
    </div>
  );
}

type Traffic = Pick<UsageDay, "plannedBytes" | "readRequests" | "writeRequests" | "cost">;

function trafficColumns(currency?: string): (Column<Traffic> | false)[] {
  return [
    {
      title: "Planned reads",
      isMinor: currency !== undefined,
      kind: "number",
      cell: ({ plannedBytes }) => formatSize(plannedBytes),
    },
    { title: "Read requests", isMinor: true, kind: "number", cell: ({ readRequests }) => withCommas(readRequests) },
    { title: "Write requests", isMinor: true, kind: "number", cell: (row) => withCommas(row.writeRequests) },
    currency !== undefined && { title: "Cost", kind: "number", cell: ({ cost }) => formatCost(cost, currency) },
  ];
}

function ByVolume({ usage: { volumes, currency }, span }: { usage: Usage; span: string }): VNode {
  const data = volumes.toSorted((a, b) => b.cost - a.cost || b.storedBytes - a.storedBytes);
  const list = useSlices("volumes", { data }, ROWS_PER_PAGE, ({ volume }) => volume);
  // What a user's own bucket holds is not counted, which is not to say that it is empty.
  const stored = (kind: string, bytes: number): VNode | string => (kind === "external" ? <None /> : formatSize(bytes));
  return (
    <ListPanel title="By volume" noun="volume" list={list} note={span}>
      {(rows) => (
        <Table<VolumeUsage>
          rows={rows}
          columns={[
            { title: "Volume", kind: "wide", cell: ({ volume }) => volume },
            { title: "Kind", isMinor: true, cell: ({ kind }) => <Badge>{kind}</Badge> },
            { title: "Stored now", kind: "number", cell: ({ kind, storedBytes }) => stored(kind, storedBytes) },
            {
              title: "At its peak",
              isMinor: true,
              kind: "number",
              cell: ({ kind, peakStoredBytes }) => stored(kind, peakStoredBytes),
            },
            ...trafficColumns(currency),
          ]}
        />
      )}
    </ListPanel>
  );
}

function ByEndpoint({ usage: { endpoints, currency }, span }: { usage: Usage; span: string }): VNode {
  const list = useSlices("endpoints", { data: endpoints }, ROWS_PER_PAGE, ({ endpoint = "" }) => endpoint);
  const rest = <span class="note">The rest: storage, publishes and files</span>;
  return (
    <ListPanel title="By endpoint" noun="row" list={list} note={span}>
      {(rows) => (
        <Table<EndpointUsage>
          rows={rows}
          columns={[
            { title: "Endpoint", kind: "wide", cell: ({ endpoint }) => endpoint ?? rest },
            ...trafficColumns(currency),
          ]}
        />
      )}
    </ListPanel>
  );
}

function Report({ usage, count }: { usage: Usage; count: number }): VNode {
  const { total, currency, days, estimates } = usage;
  const today = useGet<Usage>("/usage?days=1", PACE_MS.slow).data;
  const span = `last ${counted(count, "day")}`;
  const costOf = (cost?: number): VNode | string =>
    currency && cost !== undefined ? formatCost(cost, currency) : <None />;
  if (days.length === 0)
    return (
      <div class="panel">
        <Empty title="Nothing was stored or read in these days" command="warmstart publish ./llama acme/llama" />
      </div>
    );
  return (
    <>
      <Figures
        figures={[
          {
            label: "Cost today",
            value: costOf(today?.total.cost),
            note: currency ? "so far, in UTC" : "the configuration has no [rates]",
          },
          { label: `Cost, ${span}`, value: costOf(total.cost) },
          {
            label: "Stored now",
            value: formatSize(total.storedBytes),
            note: `${formatSize(total.peakStoredBytes)} at its peak`,
          },
          {
            label: `Planned reads, ${span}`,
            value: formatSize(total.plannedBytes),
            note: total.hitRate !== undefined && `hit rate ${percent(total.hitRate, 1)}`,
          },
        ]}
      />
      <Panel title="By day" note={`The ${span}, in UTC, by kind of volume`}>
        <ByDay usage={usage} count={count} />
      </Panel>
      <ByVolume usage={usage} span={span} />
      <ByEndpoint usage={usage} span={span} />
      <details class="note">
        <summary>These counts are estimates</summary>
        {Object.entries(estimates).map(([name, why]) => (
          <p key={name}>
            <strong>{name.replace(/[A-Z]/, (letter) => ` ${letter.toLowerCase()}`)}:</strong> {why}
          </p>
        ))}
      </details>
    </>
  );
}

export function UsagePage(): VNode {
  const span = useChoice("span", SPANS, "30d");
  const days = Number.parseInt(span, 10);
  const usage = useGet<Usage>(`/usage?days=${days}`, PACE_MS.slow);
  return (
    <>
      <Heading title="Usage and cost">
        <SpanChoice spans={SPANS} chosen={span} />
      </Heading>
      <Loaded from={usage}>{(found) => <Report usage={found} count={days} />}</Loaded>
    </>
  );
}

/** The `count` days that end with `last`, oldest first. */
function daysUpTo(last: number, count: number): string[] {
  return Array.from({ length: count }, (_, index) => {
    const day = new Date(last);
    day.setUTCDate(day.getUTCDate() - (count - 1 - index));
    return day.toISOString().slice(0, 10);
  });
}
