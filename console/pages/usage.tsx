import type { VNode } from "preact";
import { groupBy } from "../../protocol/batches.ts";
import { VOLUME_KINDS } from "../../protocol/names.ts";
import { formatSize, percent, sum, withCommas } from "../../protocol/quantities.ts";
import type { Usage, UsageDay } from "../../protocol/wire/monitoring.ts";
import { formatCost, formatDay } from "../format.ts";
import { Chart, type Series, SOURCES } from "../parts/chart.tsx";
import { Figures, Heading, Panel, SpanChoice } from "../parts/layout.tsx";
import { Badge, None } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, useGet } from "../resource.ts";
import { useSpan } from "../routes.ts";

const SPANS = ["7d", "30d", "90d"];
const VOLUMES_PER_PAGE = 25;

function ByDay({ usage: { days, currency }, count }: { usage: Usage; count: number }): VNode {
  const dates = daysUpTo(days.at(-1)?.day ?? "", count);
  const steps = dates.map((date) => ({ tick: formatDay(date, "UTC"), label: formatDay(date, "UTC") }));
  const seriesOf = (field: "cost" | "plannedBytes" | "storedBytes"): Series[] =>
    VOLUME_KINDS.map((kind) => {
      const values = dates.map((date) => sum(days, (day) => (day.day === date && day.kind === kind ? day[field] : 0)));
      return { ...SOURCES[kind], values, overall: field === "storedBytes" ? values.at(-1) : sum(values, Number) };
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
        <Chart title="Stored" kind="bars" steps={steps} series={seriesOf("storedBytes")} format={formatSize} />
      )}
      <Chart title="Planned reads" kind="bars" steps={steps} series={seriesOf("plannedBytes")} format={formatSize} />
    </div>
  );
}

function ByVolume({ usage: { days, currency } }: { usage: Usage }): VNode {
  return (
    <Table
      rows={byVolume(days)}
      pageSize={VOLUMES_PER_PAGE}
      keyOf={({ volume }) => volume}
      columns={[
        { title: "Volume", kind: "wide", cell: ({ volume }) => volume },
        { title: "Kind", isMinor: true, cell: ({ kind }) => <Badge>{kind}</Badge> },
        { title: "Stored", kind: "number", cell: ({ storedBytes }) => formatSize(storedBytes) },
        { title: "Planned reads", isMinor: true, kind: "number", cell: ({ plannedBytes }) => formatSize(plannedBytes) },
        { title: "Read requests", isMinor: true, kind: "number", cell: ({ readRequests }) => withCommas(readRequests) },
        { title: "Write requests", isMinor: true, kind: "number", cell: (row) => withCommas(row.writeRequests) },
        currency !== undefined && { title: "Cost", kind: "number", cell: ({ cost }) => formatCost(cost, currency) },
      ]}
    />
  );
}

function Report({ usage, count }: { usage: Usage; count: number }): VNode {
  const { total, currency, days, estimates } = usage;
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
            label: "Cost",
            value: currency ? formatCost(total.cost, currency) : <None />,
            note: !currency && "the configuration has no [rates]",
          },
          { label: "Stored today", value: formatSize(total.storedBytes) },
          { label: "Planned reads", value: formatSize(total.plannedBytes) },
          {
            label: "Hit rate",
            value: total.hitRate === undefined ? <None /> : percent(total.hitRate, 1),
            note: "of bytes, on network volumes",
          },
        ]}
      />
      <Panel title="By day" note="In UTC, by kind of volume">
        <ByDay usage={usage} count={count} />
      </Panel>
      <Panel title="By volume">
        <ByVolume usage={usage} />
      </Panel>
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
  const span = useSpan(SPANS, "30d");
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

/** Each volume over all the days, the most costly first. What it stores is as of its last day. */
function byVolume(days: UsageDay[]): UsageDay[] {
  const totals = [...groupBy(days, ({ volume }) => volume).values()].map((own) => ({
    ...(own.at(-1) ?? own[0]),
    readRequests: sum(own, (day) => day.readRequests),
    writeRequests: sum(own, (day) => day.writeRequests),
    plannedBytes: sum(own, (day) => day.plannedBytes),
    cost: sum(own, (day) => day.cost),
  }));
  return totals.sort((a, b) => b.cost - a.cost || b.storedBytes - a.storedBytes);
}

/** The `count` days that end with `last`, oldest first. */
function daysUpTo(last: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => {
    const day = new Date(last);
    day.setUTCDate(day.getUTCDate() - (count - 1 - index));
    return day.toISOString().slice(0, 10);
  });
}
