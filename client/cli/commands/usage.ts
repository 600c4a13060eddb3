import type { Command } from "commander";
import { formatSize, withCommas } from "../../../protocol/quantities.ts";
import type { Usage, UsageDay, UsageQuery } from "../../../protocol/wire/monitoring.ts";
import { wholeNumber, withAccount } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { percent, table } from "../text.ts";

type Figures = Omit<UsageDay, "day" | "volume" | "kind">;

function describeUsage({ account, currency, days, total, estimates }: Usage): string[] {
  const cells = ({ storedBytes, readRequests, writeRequests, plannedBytes, hitRate, cost }: Figures): string[] => [
    formatSize(storedBytes),
    withCommas(readRequests),
    withCommas(writeRequests),
    formatSize(plannedBytes),
    hitRate === undefined ? "-" : percent(hitRate, 1),
    currency ? `${cost.toFixed(cost < 1 ? 4 : 2)} ${currency}` : "-",
  ];
  const bySource = Object.entries(total.plannedBySource).map(([kind, bytes]) => `${kind} ${formatSize(bytes)}`);
  return [
    ...table([
      ["DAY", "VOLUME", "STORED", "READS", "WRITES", "PLANNED", "HIT RATE", "COST"],
      ...days.map((day) => [day.day, day.volume, ...cells(day)]),
      ["total", `of "${account}"`, ...cells(total)],
    ]),
    `Planned by source: ${bySource.join(", ")}.`,
    ...(currency ? [] : ["There are no prices, since the configuration has no [rates]."]),
    "",
    "These are estimates:",
    ...table(
      Object.entries(estimates).map(([name, why]) => [
        `  ${name.replace(/[A-Z]/, (letter) => ` ${letter.toLowerCase()}`)}`,
        why,
      ]),
    ),
  ];
}

export function addUsageCommand(program: Command): void {
  const command = program
    .command("usage")
    .summary("show each volume's use and cost, by day")
    .description("show what each volume held and did by day, and what that cost")
    .option("--days <count>", "how many days, up to today (default: 30)", wholeNumber(1, 366));
  withAccount(command).action(async (flags: Partial<UsageQuery>) => {
    const { client, print } = invocationOf(command);
    const usage = await client.usage(flags);
    print(usage, describeUsage(usage));
  });
}
