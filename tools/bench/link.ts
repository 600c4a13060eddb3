import { launch, ready, until } from "../../test/support/processes.ts";

/** Rates are in bytes a second. */
export const FAR_LINK = { latencyMs: 40, connectionRate: 10e6, rate: 200e6, slowFactor: 10 };

/** What was relayed, and the time from its first byte to its last. */
export interface Traffic {
  bytes: number;
  /** GETs alone. */
  requests: number;
  seconds: number;
}

/** Runs `work` with a new relay, so that every run finds the slow connections in the same places. 0 means none. */
export async function overFarLink<T>(
  from: string,
  to: string,
  slowEvery: number,
  work: (takeTraffic: () => Promise<Traffic>) => Promise<T>,
): Promise<T> {
  const relay = launch(process.execPath, [
    ".tools/bench/far-link.js",
    new URL(from).port,
    new URL(to).port,
    String(slowEvery),
  ]);
  await ready(relay, "the relay listens", async () => relay.output().includes("listening"));
  const takeTraffic = async (): Promise<Traffic> => {
    const before = relay.output().length;
    relay.child.kill("SIGUSR2");
    return JSON.parse(await until("the relay has counted", () => relay.output().slice(before)));
  };
  return work(takeTraffic).finally(() => relay.stop());
}
