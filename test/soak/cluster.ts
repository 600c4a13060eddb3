// Two API processes, two runners, Postgres, and a MinIO each for the global store and for two regions.

import type { SpawnOptions } from "node:child_process";
import { appendFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { stringify } from "smol-toml";
import { freePort, launch, type Running, ready, succeed } from "../support/processes.ts";
import { CREDENTIALS, createBucket, type Restartable, startMinio, startPostgres } from "../support/servers.ts";
import { Relay } from "./relay.ts";

export const KEY = "the-operator-key-of-the-soak-and-no-other";
export const REGION = "eu-1";
/** It has no runner of its own, so both runners fill it. */
export const COLD_REGION = "us-1";
const BIN = resolve("dist/warmstart.js");

/** The configuration of some stores, by name. */
type Tables = Record<string, object>;
type Launcher = Pick<Restartable, "url" | "start" | "process">;

/** A process that only the soak may end. Its output goes to a file. */
export class Member {
  isUp = false;

  constructor(
    readonly name: string,
    private readonly launcher: Launcher,
    private readonly cluster: Cluster,
  ) {}

  get url(): string {
    return this.launcher.url;
  }

  get pid(): number {
    return this.launcher.process().child.pid as number;
  }

  async start(): Promise<void> {
    await this.launcher.start();
    this.watch();
  }

  watch(): void {
    this.isUp = true;
    void this.launcher.process().finished.then(({ code, stderr }) => {
      appendFileSync(join(this.cluster.folder, `${this.name}.log`), stderr);
      if (this.isUp) this.cluster.violate(`${this.name} ended by itself, with ${code}: ${stderr.slice(-1500)}`);
      this.isUp = false;
    });
  }

  /** Gives its exit code. */
  async end(signal: NodeJS.Signals): Promise<number | null> {
    this.isUp = false;
    return (await this.launcher.process().stop(signal)).code;
  }
}

export interface Bucket {
  store: string;
  name: string;
  url: string;
  /** MinIO's own folder. */
  folder: string;
}

export class Cluster {
  readonly #members = new Map<string, Member>();
  readonly buckets: Bucket[] = [];
  readonly apis: Member[] = [];
  readonly runners: Member[] = [];
  /** All that reaches the global store goes through this, and what workers read in the cold region through the other. */
  readonly farLink = new Relay();
  readonly coldLink = new Relay();

  constructor(
    readonly folder: string,
    readonly violate: (message: string) => void,
  ) {}

  member(name: string): Member {
    const member = this.#members.get(name);
    if (!member) throw new Error(`The cluster has no ${name}.`);
    return member;
  }

  get databaseUrl(): string {
    return this.member("postgres").url;
  }

  /** `waitS` is the policy's `delete_after`. Postgres keeps its defaults, so a commit is on disk before it is answered. */
  async start(waitS: number): Promise<void> {
    this.#add("postgres", await startPostgres(join(this.folder, "postgres"))).watch();
    const stores = {
      ...(await this.#startStores("global-store", async (url) => ({
        global: { endpoint_url: await this.farLink.start(url) },
      }))),
      ...(await this.#startStores("regional-store", async (url) => ({
        small: { region: REGION },
        roomy: { region: REGION, tier: "high-performance" },
        cold: { region: COLD_REGION, public_url: await this.coldLink.start(url) },
      }))),
    };
    const config = this.#config;
    const policy = { url_lifetime: `${waitS - 1}s`, delete_after: `${waitS}s`, allow_private_buckets: true };
    await writeFile(config, stringify({ stores, policy }));
    for (const number of [1, 2]) {
      const port = await freePort();
      const serve = ["serve", "--no-jobs", "--port", String(port), "--config", config];
      this.apis.push(this.#add(`api-${number}`, this.#warmstart(serve, `http://127.0.0.1:${port}`)));
      // One runner is in the region, and the other takes over its jobs while it is away.
      const work = ["work", "--config", config, ...(number === 1 ? ["--region", REGION] : [])];
      this.runners.push(this.#add(`runner-${number}`, this.#warmstart(work)));
    }
    await Promise.all([...this.apis, ...this.runners].map((member) => member.start()));
  }

  async stop(): Promise<void> {
    for (const member of [...this.#members.values()].reverse())
      await member.end(member.name === "postgres" ? "SIGQUIT" : "SIGKILL");
    this.farLink.stop();
    this.coldLink.stop();
  }

  #add(name: string, launcher: Launcher): Member {
    this.#members.set(name, new Member(name, launcher, this));
    return this.member(name);
  }

  async #startStores(name: string, storesAt: (url: string) => Promise<Tables>): Promise<Tables> {
    const folder = join(this.folder, name);
    const minio = await startMinio(folder);
    this.#add(name, minio).watch();
    const tables: Tables = {};
    for (const [store, settings] of Object.entries(await storesAt(minio.url))) {
      const bucket = await createBucket(minio.url);
      this.buckets.push({ store, name: bucket, url: minio.url, folder });
      tables[store] = {
        url: `s3://${bucket}`,
        endpoint_url: minio.url,
        access_key_id: CREDENTIALS.accessKeyId,
        secret_access_key: CREDENTIALS.secretAccessKey,
        ...settings,
      };
    }
    return tables;
  }

  /** Runs a command of the service's own, with its configuration and variables. */
  async command(...args: string[]): Promise<void> {
    await succeed(process.execPath, [BIN, ...args, "--config", this.#config], this.#spawnOptions);
  }

  get #config(): string {
    return join(this.folder, "warmstart.toml");
  }

  get #spawnOptions(): SpawnOptions {
    return {
      env: { DATABASE_URL: this.databaseUrl, WARMSTART_ADMIN_KEY: KEY, WARMSTART_SECRET: KEY },
      cwd: this.folder,
    };
  }

  #warmstart(args: string[], url = ""): Launcher {
    let running: Running;
    const start = (): Promise<void> => {
      running = launch(process.execPath, [BIN, ...args], this.#spawnOptions);
      return ready(running, `${args[0]} has started`, async () => /is serving|Running jobs/.test(running.output()));
    };
    return { url, start, process: () => running };
  }
}
