// A model whose home store is across the far link, for workers and runners alike, and a region that has none of it.

import { rm } from "node:fs/promises";
import { freePort, type Running, succeed, until } from "../../test/support/processes.ts";
import { createBucket, createDatabase } from "../../test/support/servers.ts";
import { pullWith } from "./contestants.ts";
import { FAR_LINK, seconds, type Traffic } from "./measure.ts";
import { deployAndWait, type Rig, type Service } from "./rig.ts";

const REGION = "eu-1";

export interface ColdStart {
  /** For each worker, its client. */
  clients: string[];
  /** Of the link, in bytes a second. */
  rate?: number;
  /** The runner reaches the link through a narrower one of its own. */
  runnerRate?: number;
  /** The workers name no region, so they read from home and no fill runs. */
  isDirect?: boolean;
  /** The runner is a process of its own, and is killed once this share of the model has crossed the link. */
  killAt?: number;
  /** Waits until the region is warm, and compares each worker's folder with the model. */
  isThorough?: boolean;
}

export interface Outcome {
  /** Of the slowest worker. */
  seconds: number;
  /** What has crossed the link, to the model's bytes. */
  crossed: number;
  /** The workers that failed, or have wrong bytes. */
  wrong: number;
}

export class ColdRegion {
  private constructor(
    private readonly rig: Rig,
    private readonly source: string,
    private readonly bucket: string,
    private readonly environment: NodeJS.ProcessEnv,
    readonly bytes: number,
  ) {}

  /** Publishes on loopback. The endpoint is lazy, so that the first miss starts the fill. */
  static async prepare(rig: Rig, name: string, model: { mib: number; bf16?: boolean }): Promise<ColdRegion> {
    const [source, service] = [await rig.writeModel(name, model), await rig.serve()];
    const { client, buckets, environment } = service;
    const { bytes } = await client.publish(source, "model");
    // This makes the compact form at home, where the model has one.
    await deployAndWait(client, "bench", { models: ["model"] });
    await deployAndWait(client, "bench", { regions: [REGION], lazy: true });
    await service.process.stop();
    return new ColdRegion(rig, source, buckets[0] ?? "", environment, bytes);
  }

  /** Each start has a copy of the database as it was after the deploy, and an empty store in the region. */
  start(start: ColdStart): Promise<Outcome> {
    const { rig } = this;
    const run = async (takeTraffic: () => Promise<Traffic>): Promise<Outcome> => {
      const [regional, runnerLink] = [await createBucket(rig.minio), `http://127.0.0.1:${await freePort()}`];
      const running = start.runnerRate ? [await rig.relay(runnerLink, rig.far, 0, start.runnerRate)] : [];
      const link = { endpoint_url: start.runnerRate ? runnerLink : rig.far, public_url: rig.far };
      const stores = {
        global: { ...rig.storeAt(this.bucket), ...link },
        eu: { ...rig.storeAt(regional), region: REGION },
      };
      const template = new URL(this.environment.DATABASE_URL ?? "").pathname.slice(1);
      const environment = { ...this.environment, DATABASE_URL: await createDatabase(rig.postgres, template) };
      const service = await rig.serveStores(stores, environment, ...(start.killAt ? ["--no-jobs"] : []));
      try {
        return await this.#measure(start, service, start.killAt ? await rig.work(service) : undefined, takeTraffic);
      } finally {
        for (const each of [service.process, ...running]) await each.stop("SIGKILL");
        await rig.emptyBucket(regional);
      }
    };
    return rig.overFarLink(run, 0, start.rate ?? FAR_LINK.rate);
  }

  async #measure(
    { clients, isDirect, killAt = 0, isThorough }: ColdStart,
    service: Service,
    runner: Running | undefined,
    takeTraffic: () => Promise<Traffic>,
  ): Promise<Outcome> {
    await takeTraffic();
    let crossed = 0;
    const count = async (): Promise<number> => {
      crossed += (await takeTraffic()).bytes / this.bytes;
      return crossed;
    };
    const folders = clients.map((_, worker) => this.rig.path(`worker-${worker}`));
    const flags = isDirect ? [] : ["--region", REGION];
    const pulls = folders.map((dir, worker) => pullWith(clients[worker] ?? "", service, dir, ...flags));
    const timing = seconds(() => Promise.allSettled(pulls));
    if (runner) {
      await until("the fill is under way", async () => (await count()) >= killAt);
      await runner.stop("SIGKILL");
    }
    const time = await timing;
    const isWarm = async (): Promise<boolean> =>
      (await service.client.status("bench")).regions[0]?.live?.readyBytes === this.bytes;
    if (isThorough && !runner) await until("the region is warm", isWarm);
    let wrong = 0;
    for (const [worker, dir] of folders.entries()) {
      const compare = (): Promise<string> => succeed("diff", ["-rq", "-x.warmstart", this.source, dir]);
      const checked = pulls[worker]?.then(isThorough ? compare : undefined);
      await checked?.catch((error: unknown) => {
        if (!isThorough) throw error;
        console.error(error);
        wrong++;
      });
      await rm(dir, { recursive: true, force: true });
    }
    return { seconds: time, crossed: await count(), wrong };
  }

  async remove(): Promise<void> {
    await rm(this.source, { recursive: true });
    await this.rig.emptyBucket(this.bucket);
  }
}
