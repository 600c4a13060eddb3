import { launch, ready, until } from "../test/support/processes.ts";

/** Rates are in bytes a second. */
export const FAR_LINK = { latencyMs: 40, connectionRate: 10e6, rate: 200e6, slowFactor: 10 };

/** Runs `work` with a new relay, so that every run finds the slow connections in the same places. 0 means none. */
export async function overFarLink<T>(
  from: string,
  to: string,
  slowEvery: number,
  work: (bytesRelayed: () => Promise<number>) => Promise<T>,
): Promise<T> {
  const relay = launch(process.execPath, [
    ".tools/bench/far-link.js",
    new URL(from).port,
    new URL(to).port,
    String(slowEvery),
  ]);
  await ready(relay, "the relay listens", async () => relay.output().includes("listening"));
  const bytesRelayed = async (): Promise<number> => {
    const before = relay.output().length;
    relay.child.kill("SIGUSR2");
    return Number(await until("the relay has counted", () => relay.output().slice(before)));
  };
  return work(bytesRelayed).finally(() => relay.stop());
}
