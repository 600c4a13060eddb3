import { chmod, mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { stringify } from "smol-toml";
import { Warmstart } from "../../client/library/warmstart.ts";
import { freePort, launch, type Running, ready, succeed } from "../../test/support/processes.ts";
import {
  CREDENTIALS,
  createBucket,
  createDatabase,
  requireProgram,
  startMinio,
  startPostgres,
} from "../../test/support/servers.ts";
import { PYTHON_ENVIRONMENTS } from "../find-program.mjs";

export const KEY = "the-operator-key-of-the-benchmarks";
export const BIN = resolve("dist/warmstart.js");

export interface Service {
  url: string;
  config: string;
  environment: NodeJS.ProcessEnv;
  buckets: string[];
  client: Warmstart;
  process: Running;
  /** Runs the command line against it, and gives the JSON that it prints. */
  cli<T>(args: string[], environment?: NodeJS.ProcessEnv): Promise<T>;
  /** Runs Python, with the client on its path, and gives what it prints. */
  python(name: keyof typeof PYTHON_ENVIRONMENTS, args: string[], environment?: NodeJS.ProcessEnv): Promise<string>;
}

/** Postgres and MinIO, with their files under one folder. */
export class Rig {
  readonly #cleanUps: (() => Promise<unknown>)[] = [];
  folder = "";
  postgres = "";
  minio = "";
  /** Where a relay to MinIO listens, while there is one. */
  far = "";

  static async run<T>(parent: string, work: (rig: Rig) => Promise<T>): Promise<T> {
    const rig = new Rig();
    try {
      rig.folder = await mkdtemp(join(parent, "warmstart-bench-"));
      rig.#cleanUps.push(() => rm(rig.folder, { recursive: true, force: true }));
      await chmod(rig.folder, 0o755);
      for (const [name, start] of [
        ["postgres", startPostgres],
        ["minio", startMinio],
      ] as const) {
        const server = await start(join(rig.folder, name));
        rig.#cleanUps.push(server.stop);
        rig[name] = server.url;
      }
      rig.far = `http://127.0.0.1:${await freePort()}`;
      return await work(rig);
    } finally {
      for (const cleanUp of rig.#cleanUps.reverse()) await cleanUp();
    }
  }

  /** A `serve` with a database and buckets of its own, or those of `beside`. `global` adds to the settings of its global store or, with a `url`, replaces them. */
  async serve(
    global: Record<string, string> = {},
    variables: NodeJS.ProcessEnv = {},
    beside?: Service,
  ): Promise<Service> {
    const buckets = beside?.buckets ?? [await createBucket(this.minio), await createBucket(this.minio)];
    const [first = {}, second] = buckets.map((bucket) => this.storeAt(bucket));
    const stores = { global: global.url ? global : { ...first, ...global }, eu: { ...second, region: "eu-1" } };
    const environment = beside?.environment ?? (await this.newEnvironment());
    return { ...(await this.serveStores(stores, { ...environment, ...variables })), environment, buckets };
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

  async serveStores(
    stores: Record<string, Record<string, string>>,
    environment: NodeJS.ProcessEnv,
    ...flags: string[]
  ): Promise<Omit<Service, "buckets">> {
    const port = await freePort();
    const config = join(this.folder, `${port}.toml`);
    await writeFile(config, stringify({ stores }));
    const server = launch(process.execPath, [BIN, "serve", "--config", config, "--port", String(port), ...flags], {
      env: environment,
    });
    this.#cleanUps.push(() => server.stop("SIGKILL"));
    const url = `http://127.0.0.1:${port}`;
    await ready(server, "the service answers", async () => (await fetch(`${url}/healthz`)).ok);
    const cli = async <T>(args: string[], more: NodeJS.ProcessEnv = {}): Promise<T> =>
      JSON.parse(
        await succeed(process.execPath, [BIN, ...args, "--json"], {
          env: { WARMSTART_URL: url, WARMSTART_KEY: KEY, ...more },
        }),
      );
    const python: Service["python"] = (name, args, more) =>
      succeed(`${PYTHON_ENVIRONMENTS[name]}/bin/python`, args, {
        env: { WARMSTART_URL: url, WARMSTART_KEY: KEY, PYTHONPATH: resolve("python"), ...more },
      });
    return {
      url,
      config,
      environment,
      python,
      client: new Warmstart({ url, key: KEY }),
      process: server,
      cli,
    };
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
    const trash = join(this.folder, "minio/data/.minio.sys/tmp/.trash");
    for (const name of await readdir(trash)) await rm(join(trash, name), { recursive: true, force: true });
  }
}
