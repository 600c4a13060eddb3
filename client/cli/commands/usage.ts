import { formatSize, percent, withCommas } from "../../../protocol/quantities.ts";
import type { EndpointUsage, Usage, UsageDay, UsageQuery } from "../../../protocol/wire/monitoring.ts";
import type { CliCommand } from "../command.ts";
import { wholeNumber } from "../flags.ts";
import { indented, type Line, table } from "../text.ts";

const GROUPINGS = ["day", "volume", "endpoint"] as const;
type Grouping = (typeof GROUPINGS)[number];
type Figures = EndpointUsage & Pick<UsageDay, "hitRate">;

function tableOf({ account, currency, days, volumes, endpoints, total }: Usage, by: Grouping): string[][] {
  // It is counted for volumes alone.
  const hasHitRate = by !== "endpoint";
  const header = ["READS", "WRITES", "PLANNED", ...(hasHitRate ? ["HIT RATE"] : []), "COST"];
  const cells = ({ readRequests, writeRequests, plannedBytes, hitRate, cost }: Figures): string[] => [
    withCommas(readRequests),
    withCommas(writeRequests),
    formatSize(plannedBytes),
    ...(hasHitRate ? [hitRate === undefined ? "-" : percent(hitRate, 1)] : []),
    currency ? `${cost.toFixed(cost < 1 ? 4 : 2)} ${currency}` : "-",
  ];
  const peak = formatSize(total.peakStoredBytes);
  switch (by) {
    case "endpoint":
      return [
        ["ENDPOINT", ...header],
        ...endpoints.map((each) => [each.endpoint ?? "(storage, and all else)", ...cells(each)]),
        ["total", ...cells(total)],
      ];
    case "volume":
      return [
        ["VOLUME", "STORED NOW", "PEAK STORED", ...header],
        ...volumes.map((each) => [
          each.volume,
          formatSize(each.storedBytes),
          formatSize(each.peakStoredBytes),
          ...cells(each),
        ]),
        ["total", formatSize(total.storedBytes), peak, ...cells(total)],
      ];
    case "day":
      return [
        ["DAY", "VOLUME", "PEAK STORED", ...header],
        ...days.map((day) => [day.day, day.volume, formatSize(day.storedBytes), ...cells(day)]),
        ["total", `of "${account}"`, peak, ...cells(total)],
      ];
  }
}

function describeUsage(usage: Usage, by: Grouping): Line[] {
  const { currency, total, estimates } = usage;
  const bySource = Object.entries(total.plannedBySource).map(([kind, bytes]) => `${kind} ${formatSize(bytes)}`);
  const inWords = (name: string): string => name.replace(/[A-Z]/, (letter) => ` ${letter.toLowerCase()}`);
  return [
    ...table(tableOf(usage, by)),
    `Stored now: ${formatSize(total.storedBytes)}.`,
    `Planned by source: ${bySource.join(", ")}.`,
    !currency && "There are no prices, since the configuration has no [rates].",
    "",
    "These are estimates:",
    ...indented(table(Object.entries(estimates).map(([name, why]) => [inWords(name), why]))),
  ];
}

export function addUsage(program: CliCommand): void {
  program
    .subcommand("usage", "show use and cost, by day, volume or endpoint")
    .description("show requests, bytes and what they cost, by day, volume or endpoint")
    .option("--days <count>", "how many days, up to today (default: 30)", wholeNumber(1, 366))
    .choice("--by <grouping>", "a row for each day (default), volume or endpoint", GROUPINGS)
    .withAccount()
    .run(async ({ client, print }, flags: Partial<UsageQuery> & { by?: Grouping }) => {
      const usage = await client.usage(flags);
      print(usage, describeUsage(usage, flags.by ?? "day"));
    });
}
