import { chmod, mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { stringify } from "smol-toml";
import { type SampleModel, writeSampleModel } from "../../client/cli/sample-model.ts";
import { Warmstart } from "../../client/library/warmstart.ts";
import type { DeployRequest } from "../../protocol/wire/endpoints.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { freePort, launch, type Running, ready, succeed, until } from "../../test/support/processes.ts";
import {
  CREDENTIALS,
  createBucket,
  createDatabase,
  requireProgram,
  startMinio,
  startPostgres,
} from "../../test/support/servers.ts";
import { PYTHON_ENVIRONMENTS } from "../find-program.mjs";
import { FAR_LINK, type Finding, type Settings, type Traffic } from "./measure.ts";

export const KEY = "the-operator-key-of-the-benchmarks";
const BIN = resolve("dist/warmstart.js");
/** The clients get these from the benchmark's own environment, to try what a choice of theirs is worth. */
export const OVERRIDES = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => ["WARMSTART_FORM", "WARMSTART_THREADS"].includes(name)),
);

/** One benchmark. It gets a rig of its own, and gives its lines of the results. */
export type Case = (rig: Rig, settings: Settings) => Promise<Finding[]>;

/** A `warmstart serve` in a process of its own. */
export class Service {
  readonly client: Warmstart;
  /** Those of its global store and its region, if `Rig.serve` made it. */
  buckets: string[] = [];

  constructor(
    readonly url: string,
    readonly config: string,
    readonly environment: NodeJS.ProcessEnv,
    readonly process: Running,
  ) {
    this.client = new Warmstart({ url, key: KEY });
  }

  /** Runs Node with its address and key, and gives what it prints. */
  node(args: string[], more: NodeJS.ProcessEnv = {}): Promise<string> {
    const env = { WARMSTART_URL: this.url, WARMSTART_KEY: KEY, ...OVERRIDES, ...more };
    return succeed(process.execPath, args, { env });
  }

  /** Starts the command line of a client, `warmstart` or `python`, against it. */
  start(client: string, args: string[]): Running {
    const env = { WARMSTART_URL: this.url, WARMSTART_KEY: KEY, PYTHONPATH: resolve("python"), ...OVERRIDES };
    if (client !== "python") return launch(process.execPath, [BIN, ...args], { env });
    return launch(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, ["-m", "warmstart", ...args], { env });
  }

  /** Runs the command line against it, and gives the JSON that it prints. */
  async cli<T>(args: string[], more: NodeJS.ProcessEnv = {}): Promise<T> {
    return JSON.parse(await this.node([BIN, ...args, "--json"], more));
  }

  /** Runs Python, with the client on its path, and gives what it prints. */
  python(name: keyof typeof PYTHON_ENVIRONMENTS, args: string[], more: NodeJS.ProcessEnv = {}): Promise<string> {
    const env = { WARMSTART_URL: this.url, WARMSTART_KEY: KEY, PYTHONPATH: resolve("python"), ...OVERRIDES, ...more };
    return succeed(`${PYTHON_ENVIRONMENTS[name]}/bin/python`, args, { env });
  }
}

export async function deployAndWait(client: Warmstart, endpoint: string, request: DeployRequest): Promise<void> {
  await client.wait({ endpoint, release: (await client.deploy(endpoint, request)).release });
}

/** Postgres and MinIO, with their files under one folder. */
export class Rig {
  /** Run at the end, the last one first. */
  readonly cleanUps: (() => unknown)[] = [];
  folder = "";
  postgres = "";
  minio = "";
  /** Where a relay to MinIO listens, while there is one. */
  far = "";

  static async run<T>(parent: string, work: (rig: Rig) => Promise<T>): Promise<T> {
    const rig = new Rig();
    try {
      rig.folder = await mkdtemp(join(parent, "warmstart-bench-"));
      rig.cleanUps.push(() => rm(rig.folder, { recursive: true, force: true }));
      // Postgres may run as another user.
      await chmod(rig.folder, 0o755);
      for (const name of ["postgres", "minio"] as const) {
        const server = await (name === "postgres" ? startPostgres : startMinio)(rig.path(name));
        rig.cleanUps.push(server.stop);
        rig[name] = server.url;
      }
      rig.far = `http://127.0.0.1:${await freePort()}`;
      return await work(rig);
    } finally {
      for (const cleanUp of rig.cleanUps.reverse()) await cleanUp();
    }
  }

  path(name: string): string {
    return join(this.folder, name);
  }

  /** Writes a sample model, of four shards unless it says otherwise, and gives its folder. */
  async writeModel(name: string, model: Pick<SampleModel, "mib"> & Partial<SampleModel>): Promise<string> {
    await writeSampleModel(this.path(name), { shards: 4, ...model });
    return this.path(name);
  }

  /**
   * A service with a database and buckets of its own, or those of `beside`. `global` adds to the settings of its global
   * store or, with a `url`, replaces them.
   */
  async serve(
    global: Record<string, string> = {},
    variables: NodeJS.ProcessEnv = {},
    beside?: Service,
  ): Promise<Service> {
    const buckets = beside?.buckets ?? [await createBucket(this.minio), await createBucket(this.minio)];
    const [first = {}, second] = buckets.map((bucket) => this.storeAt(bucket));
    const stores = { global: global.url ? global : { ...first, ...global }, eu: { ...second, region: "eu-1" } };
    const environment = beside?.environment ?? (await this.newEnvironment());
    return Object.assign(await this.serveStores(stores, { ...environment, ...variables }), { buckets });
  }

  storeAt(place: string): Record<string, string> {
    return {
      url: `s3://${place}`,
      endpoint_url: this.minio,
      access_key_id: CREDENTIALS.accessKeyId,
      secret_access_key: CREDENTIALS.secretAccessKey,
    };
  }

  /** The variables of an installation with an empty database. */
  async newEnvironment(): Promise<NodeJS.ProcessEnv> {
    return { DATABASE_URL: await createDatabase(this.postgres), WARMSTART_ADMIN_KEY: KEY, WARMSTART_SECRET: KEY };
  }

  async serveStores(stores: object, env: NodeJS.ProcessEnv, ...flags: string[]): Promise<Service> {
    const port = String(await freePort());
    const [config, url] = [this.path(`${port}.toml`), `http://127.0.0.1:${port}`];
    await writeFile(config, stringify({ stores }));
    const server = launch(process.execPath, [BIN, "serve", "--config", config, "--port", port, ...flags], { env });
    this.cleanUps.push(() => server.stop("SIGKILL"));
    await ready(server, "the service answers", async () => (await fetch(`${url}/healthz`)).ok);
    return new Service(url, config, env, server);
  }

  /** Starts a `warmstart work` for a service that leaves its jobs to one. */
  async work({ config, environment }: Service): Promise<Running> {
    const runner = launch(process.execPath, [BIN, "work", "--config", config], { env: environment });
    this.cleanUps.push(() => runner.stop("SIGKILL"));
    await ready(runner, "the runner has started", async () => runner.output().includes("Running jobs"));
    return runner;
  }

  /** Starts a service without jobs in this process, so that its context can be looked into. */
  startHere(
    { config, environment }: Pick<Service, "config" | "environment">,
    log?: () => void,
  ): ReturnType<typeof start> {
    return start({ config, environment, log, data: this.folder, jobs: false, listen: { host: "127.0.0.1", port: 0 } });
  }

  /** Starts a far link from one address on this machine to another. */
  async relay(from: string, to: string, slowEvery: number, rate: number): Promise<Running> {
    const ports = [from, to].map((url) => new URL(url).port);
    const relay = launch(process.execPath, [".tools/bench/far-link.js", ...ports, String(slowEvery), String(rate)]);
    await ready(relay, "the relay listens", async () => relay.output().includes("listening"));
    return relay;
  }

  /** Runs `work` with a new relay, so that every run finds the slow connections in the same places. 0 means none. */
  async overFarLink<T>(
    work: (takeTraffic: () => Promise<Traffic>) => Promise<T>,
    slowEvery = 0,
    rate = FAR_LINK.rate,
  ): Promise<T> {
    const relay = await this.relay(this.far, this.minio, slowEvery, rate);
    const takeTraffic = async (): Promise<Traffic> => {
      const before = relay.output().length;
      relay.child.kill("SIGUSR2");
      return JSON.parse(await until("the relay has counted", () => relay.output().slice(before)));
    };
    return work(takeTraffic).finally(() => relay.stop());
  }

  /** Runs s5cmd or rclone against an address of MinIO. rclone knows it as the remote `s3:`. */
  peer(name: "s5cmd" | "rclone", endpoint: string, args: string[], more: NodeJS.ProcessEnv = {}): Promise<string> {
    return succeed(requireProgram(name), args, { env: { ...this.peerEnvironment(endpoint), ...more } });
  }

  peerEnvironment(endpoint: string): NodeJS.ProcessEnv {
    return {
      HOME: this.folder,
      AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
      AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
      AWS_REGION: "us-east-1",
      AWS_EC2_METADATA_DISABLED: "true",
      S3_ENDPOINT_URL: endpoint,
      RCLONE_CONFIG_S3_TYPE: "s3",
      RCLONE_CONFIG_S3_PROVIDER: "Minio",
      RCLONE_CONFIG_S3_ENV_AUTH: "true",
      RCLONE_CONFIG_S3_ENDPOINT: endpoint,
    };
  }

  async emptyBucket(bucket: string): Promise<void> {
    await this.peer("rclone", this.minio, ["delete", `s3:${bucket}`]);
    // MinIO keeps what is deleted for some minutes, which on tmpfs would run the machine out of memory.
    const trash = this.path("minio/data/.minio.sys/tmp/.trash");
    for (const name of await readdir(trash)) await rm(join(trash, name), { recursive: true, force: true });
  }
}
