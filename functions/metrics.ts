import { EXPOSITION_TYPE, readMetrics, toExposition } from "../server/core/reporting/metrics.ts";
import { bearerKey, type Exchange } from "./http.ts";

export async function answerMetrics(c: Exchange): Promise<Response> {
  const text = toExposition(await readMetrics(c.env.ctx, bearerKey(c)));
  return c.body(text, 200, { "content-type": EXPOSITION_TYPE, "cache-control": "no-store" });
}
