import { join } from "node:path";
import { afterAll, beforeAll, expect, inject, onTestFinished, test } from "vitest";
import { inParallel, range } from "../../protocol/batches.ts";
import { serve, wranglerDev } from "../support/deployments.ts";
import { createInstallation } from "../support/installation.ts";
import { coldStart, resolveWith, SilenceableRelay } from "../support/outages.ts";
import { until } from "../support/processes.ts";
import { startPostgres } from "../support/servers.ts";
import { callApi, startService } from "../support/service.ts";

let postgres, relay, old, edge, endpoint, working, revoked;

beforeAll(async () => {
  postgres = await startPostgres(join(inject("shared").root, "outage"), ["fsync=off"]);
  relay = await SilenceableRelay.start(postgres.url);
  const installation = await createInstallation({ direct: true, regions: ["eu-1"] });
  installation.environment.DATABASE_URL = relay.url;
  old = await startService({ installation });
  endpoint = await old.deployed({ weights: "small" }, { regions: ["eu-1"] });
  const workerKey = (name) => old.client.createKey({ name, role: "worker", endpoint: endpoint.name });
  [working, revoked] = [await workerKey("working"), await workerKey("revoked")];
  await old.client.revokeKey("revoked");
});

afterAll(async () => {
  await Promise.all([edge?.stop(), old?.stop()]);
  relay?.stop();
  await postgres?.stop();
});

const OUTAGES = {
  stopped: { begin: () => postgres.stop(), end: () => postgres.start() },
  silent: { begin: () => relay.silence(), end: () => relay.resume() },
};

test.for(Object.keys(OUTAGES))(
  "1,000 cold starts succeed with Postgres %s, and a revoked key gets none",
  async (name) => {
    await OUTAGES[name].begin();
    // The isolate is new in the first outage, and old in the second.
    edge ??= await wranglerDev(old.installation, { straight: true });
    const fresh = await serve(["--config", old.config], old.environment);
    onTestFinished(() => fresh.stop("SIGKILL"));
    const urls = [old.url, fresh.url, edge.url];
    await inParallel(range(0, 1000), 12, async (at) => {
      const { plan } = await coldStart(urls[at % urls.length], working.key, endpoint.name, "eu-1");
      expect([plan.release, plan.degraded, plan.files.length]).toEqual([endpoint.release, true, 1]);
    });
    const report = { release: endpoint.release, seconds: 1, sources: { disk: 0, network: 5, global: 0, external: 0 } };
    for (const url of urls) {
      expect((await resolveWith(url, revoked.key, endpoint.name, "eu-1")).status).toBe(401);
      const { status, headers } = await callApi(url, edge.key, "POST", "/keys", { name: "refused", role: "read" });
      expect([status, headers.get("retry-after")]).toEqual([503, "1"]);
      const sent = {
        method: "POST",
        headers: { authorization: `Bearer ${working.key}` },
        body: JSON.stringify(report),
      };
      expect((await fetch(`${url}/v1/endpoints/${endpoint.name}/reports`, sent)).status).toBe(204);
    }

    await OUTAGES[name].end();
    for (const url of urls) {
      await until(
        "it uses the database",
        async () => !(await coldStart(url, working.key, endpoint.name, "eu-1")).plan.degraded,
      );
      expect(
        (await callApi(url, edge.key, "POST", "/keys", { name: "afterwards", role: "read" })).body.key,
      ).toBeDefined();
    }
    await old.deployed({ weights: `after it was ${name}` }, { regions: ["eu-1"] });
    await old.settle();
  },
);
