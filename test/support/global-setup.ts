import { chmod, mkdtemp, readFile, rm, statfs, writeFile } from "node:fs/promises";
import { freemem, tmpdir } from "node:os";
import { join } from "node:path";
import { drizzle } from "drizzle-orm/postgres-js";
import { migrate } from "drizzle-orm/postgres-js/migrator";
import { generate } from "selfsigned";
import { has, suitesLeftOut } from "./available.ts";
import { startPgBouncer } from "./pgbouncer.ts";
import { succeed } from "./processes.ts";
import { createDatabase, startMinio, startPostgres, startSeaweed, withConnection } from "./servers.ts";

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

/** Nothing here outlives the run. Tables are never analysed in time, so Postgres would compile small queries for seconds. */
const QUICK_POSTGRES = [
  "fsync=off",
  "synchronous_commit=off",
  "jit=off",
  "full_page_writes=off",
  "wal_level=minimal",
  "max_wal_senders=0",
];
/** No test needs its scan of all objects, and memory is cheaper than collecting it often. */
const QUICK_MINIO = { MINIO_SCANNER_SPEED: "slowest", MINIO_API_DELETE_CLEANUP_INTERVAL: "10s", GOGC: "200" };

const IN_MEMORY = "/dev/shm";
/** The large-file test stores 4 GiB, beside the other tests' objects and processes. */
const ROOM_BYTES = 10 * 2 ** 30;

/** The stores wait for the disk at each write, so their files are in memory where there is room. */
async function placeForServers() {
  const { bavail = 0, bsize = 0 } = await statfs(IN_MEMORY).catch(() => ({}));
  return Math.min(bavail * bsize, freemem()) > ROOM_BYTES ? IN_MEMORY : tmpdir();
}

async function folderIn(parent) {
  const folder = await mkdtemp(join(parent, "warmstart-test-"));
  // Postgres may run as another user.
  await chmod(folder, 0o755);
  return folder;
}

/** Postgres with a `template`: a migrated database, which is quicker to copy than to make. */
async function postgresWithTemplate(folder) {
  const server = await startPostgres(folder, QUICK_POSTGRES);
  try {
    const url = await createDatabase(server.url);
    await withConnection(url, (client) => migrate(drizzle(client), { migrationsFolder: "migrations" }));
    return { ...server, template: new URL(url).pathname.slice(1) };
  } catch (error) {
    await server.stop();
    throw error;
  }
}

export default async function setup(project) {
  const leftOut = suitesLeftOut.length > 0 && `Left out, for want of programs: ${suitesLeftOut.join("; ")}.`;
  if (leftOut && process.env.REQUIRE_ALL_SUITES) throw new Error(`${leftOut} CI runs every suite.`);

  const [root, serversRoot] = [await folderIn(tmpdir()), await folderIn(await placeForServers())];
  const started = await Promise.allSettled([
    has.postgres && postgresWithTemplate(join(serversRoot, "postgres")),
    has.minio && startMinio(join(serversRoot, "minio"), QUICK_MINIO),
    has.weed && project.name === "tests" && startSeaweed(join(root, "seaweed")),
    // An embedded database takes seconds to make, so the tests copy this one.
    !has.postgres &&
      succeed(process.execPath, ["dist/warmstart.js", "migrate", "--data", join(root, "embedded")], { env: {} }),
  ]);
  const [postgres, minio, seaweed] = started.map((result) => result.value || undefined);
  let pooler;
  const teardown = async () => {
    await pooler?.stop();
    await Promise.all([postgres, minio, seaweed].map((server) => server?.stop()));
    await Promise.all([root, serversRoot].map((folder) => rm(folder, { recursive: true, force: true })));
    if (leftOut) console.warn(leftOut);
  };
  const failed = started.find(({ status }) => status === "rejected");
  if (failed) await teardown().then(() => Promise.reject(failed.reason));
  if (process.env.THROUGH_PGBOUNCER)
    pooler = await startPgBouncer(join(root, "pgbouncer"), postgres?.url).catch((error) =>
      teardown().then(() => Promise.reject(error)),
    );

  const altNames = [
    { type: 7, ip: "127.0.0.1" },
    { type: 2, value: "localhost" },
  ];
  const pems = await generate([{ name: "commonName", value: "localhost" }], {
    algorithm: "sha256",
    extensions: [{ name: "subjectAltName", altNames }],
  });
  // Only the real models come from outside, and a system's whole list takes a third of a command's start to parse.
  const outside = project.name === "models" && process.env.NODE_EXTRA_CA_CERTS;
  const trusted = outside ? await readFile(outside, "utf8") : "";
  await writeFile(join(root, "ca.pem"), `${trusted}\n${pems.cert}`);
  // The test processes start after this, and so trust the certificate.
  process.env.NODE_EXTRA_CA_CERTS = join(root, "ca.pem");
  project.provide("shared", {
    root,
    serversRoot,
    template: postgres?.template,
    postgres: (pooler ?? postgres)?.url,
    minio: minio?.url,
    seaweed: seaweed?.url,
    tls: { key: pems.private, cert: pems.cert },
  });
  return teardown;
}
