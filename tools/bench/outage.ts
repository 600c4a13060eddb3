import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { inParallel, range } from "../../protocol/batches.ts";
import { coldStart, SilenceableRelay } from "../../test/support/outages.ts";
import { until } from "../../test/support/processes.ts";
import { startPostgres } from "../../test/support/servers.ts";
import { wranglerIn } from "../../test/support/wrangler.ts";
import { atMost, type Finding, seconds } from "./measure.ts";
import { deployAndWait, type Rig } from "./rig.ts";

const COLD_STARTS = 1000;
const AT_ONCE = 12;
const MOST_MS = 2000;

const asMs = (ms: number): string => `${Math.round(ms)} ms`;

/** The slowest resolve of an outage. The first ones count, which have to notice it. */
export async function coldStartsInAnOutage(rig: Rig): Promise<Finding[]> {
  const postgres = await startPostgres(rig.path("own-postgres"));
  const relay = await SilenceableRelay.start(postgres.url);
  rig.cleanUps.push(postgres.stop, () => relay.stop());
  const old = await rig.serve({}, { DATABASE_URL: relay.url });
  for (const folder of ["model", "edge"]) await mkdir(rig.path(folder));
  await writeFile(join(rig.path("model"), "weights"), "small");
  await old.client.publish(rig.path("model"), "model");
  await deployAndWait(old.client, "chat", { models: ["model"], regions: ["eu-1"] });
  const { key } = await old.client.createKey({ name: "workers", role: "worker", endpoint: "chat" });
  const edge = await wranglerIn(rig.path("edge"), old, { straight: true });
  rig.cleanUps.push(edge.stop);

  const outages = {
    stopped: { begin: postgres.stop, end: postgres.start },
    silent: { begin: () => relay.silence(), end: () => relay.resume() },
  };
  const findings: Finding[] = [];
  for (const [name, { begin, end }] of Object.entries(outages)) {
    const times: number[] = [];
    const startThrough = (urls: string[], count: number): Promise<unknown> =>
      inParallel(range(0, count), AT_ONCE, async (at) => {
        times.push((await coldStart(urls[at % urls.length] ?? "", key, "chat", "eu-1")).resolveMs);
      });
    await begin();
    await startThrough([old.url, edge.url], AT_ONCE);
    const fresh = await rig.serve({}, {}, old);
    const urls = [old.url, fresh.url, edge.url];
    await startThrough(urls, COLD_STARTS - AT_ONCE);
    await end();
    const isBack = async (url: string): Promise<boolean> =>
      (await (await fetch(`${url}/healthz`)).text()).includes("ok");
    const back = await seconds(() => Promise.all(urls.map((url) => until("the outage ends", () => isBack(url)))));
    await fresh.process.stop();
    findings.push(
      atMost(`slowest of ${COLD_STARTS} resolves, with Postgres ${name}`, Math.max(...times), MOST_MS, asMs),
      { name: "from its return until every process uses it", result: asMs(back * 1000) },
    );
  }
  return findings;
}
