import { counted, sum } from "../../protocol/quantities.ts";
import type { ColdStartFigures, StuckList } from "../../protocol/wire/monitoring.ts";
import { percent } from "./text.ts";

const PLACES = { disk: "disk", network: "network volumes", global: "global volumes", external: "external volumes" };

/** The reports of one endpoint's pulls over a day, in a line. */
export function describeColdStarts({ count, failures, medianSeconds, p95Seconds, sources }: ColdStartFigures): string {
  const bytes = sum(Object.values(sources), Number);
  const shares = Object.entries(PLACES).flatMap(([source, place]) => {
    const part = sources[source as keyof typeof PLACES];
    return part > 0 ? `${percent(part, bytes)} from ${place}` : [];
  });
  const seconds = (value = 0): string => `${Number(value.toPrecision(2))} s`;
  const parts = [
    `${counted(count, "cold start")} in the last day${failures > 0 ? `, and ${failures} that failed` : ""}`,
    count > 0 && `median ${seconds(medianSeconds)}, 95% within ${seconds(p95Seconds)}`,
    shares.length > 0 && `bytes ${shares.join(", ")}`,
  ];
  return `${parts.filter(Boolean).join("; ")}.`;
}

/** Without the rollouts, which each endpoint's own lines tell of. */
export function describeStuck({ items, more }: StuckList): string[] {
  const lines = items.flatMap(({ kind, message, hint }) => (kind === "rollout" ? [] : [`  ${message}`, `    ${hint}`]));
  return lines.length > 0 ? ["", "Stuck in this account:", ...lines, ...(more ? ["  There is more."] : [])] : [];
}
