import type { Span } from "../../../../protocol/wire/monitoring.ts";

/**
 * Each span has rows of its own, one a step. So an endpoint has under 200 rows for each region and release, however
 * many workers report, and a chart reads only the rows that it draws.
 */
export const SPANS: Record<Span, { stepSeconds: number; steps: number }> = {
  "1h": { stepSeconds: 60, steps: 60 },
  "24h": { stepSeconds: 1800, steps: 48 },
  "7d": { stepSeconds: 3 * 3600, steps: 56 },
  "30d": { stepSeconds: 86_400, steps: 30 },
};
