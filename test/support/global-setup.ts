import { chmod, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generate } from "selfsigned";
import { migrate } from "../../server/runtimes/node/start.ts";
import { has, suitesLeftOut } from "./available.ts";
import { startPgBouncer } from "./pgbouncer.ts";
import { startMinio, startPostgres, startSeaweed } from "./servers.ts";

/** Nothing here outlives the run. Tables are never analysed in time, so Postgres would compile small queries for seconds. */
const QUICK_POSTGRES = ["fsync=off", "synchronous_commit=off", "jit=off"];

export default async function setup(project) {
  const leftOut = suitesLeftOut.length > 0 && `Left out, for want of programs: ${suitesLeftOut.join("; ")}.`;
  if (leftOut && process.env.REQUIRE_ALL_SUITES) throw new Error(`${leftOut} CI runs every suite.`);

  const root = await mkdtemp(join(tmpdir(), "warmstart-test-"));
  // Postgres may run as another user.
  await chmod(root, 0o755);
  const started = await Promise.allSettled([
    has.postgres && startPostgres(join(root, "postgres"), QUICK_POSTGRES),
    has.minio && startMinio(join(root, "minio")),
    has.weed && project.name === "tests" && startSeaweed(join(root, "seaweed")),
    // An embedded database takes seconds to make, so the tests copy this one.
    !has.postgres && migrate({ data: join(root, "embedded"), environment: {} }),
  ]);
  const [postgres, minio, seaweed] = started.map((result) => result.value || undefined);
  let pooler;
  const teardown = async () => {
    await pooler?.stop();
    await Promise.all([postgres, minio, seaweed].map((server) => server?.stop()));
    await rm(root, { recursive: true, force: true });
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
  const trusted = process.env.NODE_EXTRA_CA_CERTS ? await readFile(process.env.NODE_EXTRA_CA_CERTS, "utf8") : "";
  await writeFile(join(root, "ca.pem"), `${trusted}\n${pems.cert}`);
  // The test processes start after this, and so trust the certificate.
  process.env.NODE_EXTRA_CA_CERTS = join(root, "ca.pem");
  project.provide("shared", {
    root,
    postgres: (pooler ?? postgres)?.url,
    minio: minio?.url,
    seaweed: seaweed?.url,
    tls: { key: pems.private, cert: pems.cert },
  });
  return teardown;
}
