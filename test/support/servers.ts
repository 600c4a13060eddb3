// Real Postgres, MinIO and SeaweedFS on loopback, for the tests and the benchmarks.
import { type SpawnOptions, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chmod, mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { CreateBucketCommand, DeleteBucketCommand, S3Client } from "@aws-sdk/client-s3";
import postgres from "postgres";
import { findProgram } from "../../tools/find-program.mjs";
import { freePort, launch, type Running, ready, succeed } from "./processes.ts";

export interface Server {
  url: string;
  stop(): Promise<unknown>;
}

/** A server that can be started again after its process has ended, with the same folder and port. */
export interface Restartable extends Server {
  process(): Running;
  start(): Promise<void>;
}

export const CREDENTIALS = { accessKeyId: "warmstart-test", secretAccessKey: "warmstart-test-secret" };
const NOBODY = 65_534;

export function requireProgram(name: string): string {
  const path = findProgram(name);
  if (!path) throw new Error(`This needs ${name}. Install it, or install micromamba so that it can be fetched.`);
  return path;
}

/** Postgres refuses to run as root. Where `nobody` cannot reach its files, root takes that name in a user namespace. */
export function unprivileged(program: string, args: string[], cwd: string): [string, string[], SpawnOptions] {
  if (process.getuid?.() !== 0) return [program, args, { cwd }];
  const asNobody = { uid: NOBODY, gid: NOBODY, cwd };
  if (spawnSync(program, ["--version"], asNobody).status === 0) return [program, args, asNobody];
  return ["unshare", [`--map-user=${NOBODY}`, `--map-group=${NOBODY}`, program, ...args], { cwd }];
}

async function restartable(
  url: string,
  begin: () => Running,
  isUp: () => Promise<unknown>,
  stopSignal: NodeJS.Signals,
): Promise<Restartable> {
  let running: Running;
  const start = (): Promise<void> => {
    running = begin();
    return ready(running, `${url} answers`, isUp);
  };
  await start();
  return { url, start, process: () => running, stop: () => running.stop(stopSignal) };
}

export async function startPostgres(folder: string, settings: string[] = []): Promise<Restartable> {
  const program = requireProgram("postgres");
  await mkdir(folder, { recursive: true });
  await chmod(folder, 0o777);
  const data = join(folder, "data");
  const flags = ["-D", data, "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
  await succeed(...unprivileged(join(dirname(program), "initdb"), flags, folder));
  const port = await freePort();
  const all = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    `port=${port}`,
    ...settings,
  ];
  const command = unprivileged(program, ["-D", data, ...all.flatMap((setting) => ["-c", setting])], folder);
  const url = `postgres://postgres:unused@127.0.0.1:${port}/postgres`;
  return restartable(
    url,
    () => launch(...command),
    () => query(url, "select 1"),
    "SIGINT",
  );
}

/** Runs `work` on one connection of its own. */
export function withConnection<T>(url: string, work: (client: postgres.Sql) => Promise<T>): Promise<T> {
  const client = postgres(url, { max: 1, connect_timeout: 10, fetch_types: false, onnotice: false });
  return work(client).finally(() => client.end({ timeout: 1 }));
}

export async function query(url: string, text: string): Promise<Record<string, unknown>[]> {
  const result = await withConnection(url, (client) => client.unsafe(text));
  // Several statements give a plain list of results.
  return Array.from("command" in result ? result : ((result as postgres.Row[][]).at(-1) ?? []));
}

/** How to delete each database and bucket that this process has made. */
const made: { server: string; remove(): Promise<unknown> }[] = [];

/** For Postgres and MinIO. */
export async function deleteAllMadeOn(url: string | undefined): Promise<void> {
  for (const each of made.filter(({ server }) => server === url)) {
    made.splice(made.indexOf(each), 1);
    await each.remove();
  }
}

/** Gives the URL of a new database, which is empty unless it copies another. */
export async function createDatabase(serverUrl: string, template = "template0"): Promise<string> {
  const name = `test_${randomBytes(6).toString("hex")}`;
  await query(serverUrl, `create database ${name} template ${template}`);
  made.push({ server: serverUrl, remove: () => query(serverUrl, `drop database if exists ${name} with (force)`) });
  return serverUrl.replace(/[^/]*$/, name);
}

export function s3Client(endpoint: string, region = "us-east-1"): S3Client {
  return new S3Client({
    endpoint,
    region,
    requestChecksumCalculation: "WHEN_REQUIRED",
    credentials: { ...CREDENTIALS },
    forcePathStyle: true,
    maxAttempts: 1,
  });
}

/** Gives the name of a new, empty bucket. */
export async function createBucket(endpoint: string, region?: string): Promise<string> {
  const name = `test-${randomBytes(6).toString("hex")}`;
  const client = s3Client(endpoint, region);
  await client.send(new CreateBucketCommand({ Bucket: name })).finally(() => client.destroy());
  made.push({ server: endpoint, remove: () => deleteMinioBucket(endpoint, name) });
  return name;
}

/** With all its objects, in one call. */
async function deleteMinioBucket(endpoint: string, name: string): Promise<void> {
  const client = s3Client(endpoint);
  const command = new DeleteBucketCommand({ Bucket: name });
  command.middlewareStack.add(
    (next) => (args) => {
      Object.assign((args.request as { headers: object }).headers, { "x-minio-force-delete": "true" });
      return next(args);
    },
    { step: "build" },
  );
  await client
    .send(command)
    .catch((error: Error) => (error.name === "NoSuchBucket" ? undefined : Promise.reject(error)))
    .finally(() => client.destroy());
}

export async function startMinio(folder: string, settings: NodeJS.ProcessEnv = {}): Promise<Restartable> {
  const address = `127.0.0.1:${await freePort()}`;
  const env = {
    HOME: folder,
    MINIO_UPDATE: "off",
    MINIO_BROWSER: "off",
    // Lets it use a folder on the system's own disk.
    MINIO_CI_CD: "1",
    MINIO_ROOT_USER: CREDENTIALS.accessKeyId,
    MINIO_ROOT_PASSWORD: CREDENTIALS.secretAccessKey,
  };
  await mkdir(join(folder, "data"), { recursive: true });
  const flags = ["server", join(folder, "data"), "--address", address, "--quiet"];
  const begin = (): Running =>
    launch(requireProgram("minio"), flags, { env: { ...env, ...settings, PATH: process.env.PATH } });
  const url = `http://${address}`;
  return restartable(url, begin, () => createBucket(url, settings.MINIO_SITE_REGION), "SIGKILL");
}

export async function startSeaweed(folder: string): Promise<Server> {
  await mkdir(folder, { recursive: true });
  const credentials = [{ accessKey: CREDENTIALS.accessKeyId, secretKey: CREDENTIALS.secretAccessKey }];
  const identities = [{ name: "test", credentials, actions: ["Admin", "Read", "Write", "List"] }];
  await writeFile(join(folder, "s3.json"), JSON.stringify({ identities }));
  const s3Port = await freePort();
  const flags = [
    "server",
    "-s3",
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    `-dir=${folder}`,
    "-s3.config=s3.json",
    `-s3.port=${s3Port}`,
  ];
  for (const name of [
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "s3.port.grpc",
  ]) {
    flags.push(`-${name}=${await freePort()}`);
  }
  flags.push("-volume.max=200", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0");
  // The flags that an older or newer release lacks are left out.
  const { stdout, stderr } = await launch(requireProgram("weed"), ["server", "-h"]).finished;
  flags.push(
    ...["-master.telemetry=false", "-s3.port.iceberg=0"].filter((flag) =>
      (stdout + stderr).includes(flag.split("=")[0] ?? ""),
    ),
  );
  const server = launch(requireProgram("weed"), flags, { cwd: folder });
  await ready(server, "SeaweedFS answers", () => createBucket(`http://127.0.0.1:${s3Port}`));
  return { url: `http://127.0.0.1:${s3Port}`, stop: () => server.stop("SIGKILL") };
}
