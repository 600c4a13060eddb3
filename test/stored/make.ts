// `npm run fixture -- N` writes test/fixtures/stored/N.tar.gz: all that this build stores, made through its own
// command line. test/servers/stored.test.ts opens every such file, so one that is released is never made again.

import { chmodSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { create } from "tar";
import { Api } from "../../client/library/api.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { sumsOf } from "../support/compile-caches.ts";
import { freePort, launch, ready, succeed } from "../support/processes.ts";
import { requireProgram, startPostgres } from "../support/servers.ts";
import { FILES, QUESTIONS } from "./contents.ts";

const BIN = resolve("dist/warmstart.js");

function folderWith(folder, files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

/** Runs a service on `data`, and gives `use` both command lines and its URL. */
async function serving(data, variables, flags, use) {
  const port = String(await freePort());
  const env = { PATH: process.env.PATH, HOME: work, WARMSTART_URL: `http://127.0.0.1:${port}`, ...variables };
  const server = launch(process.execPath, [BIN, "serve", "--data", data, "--port", port, ...flags], { env });
  await ready(server, "the service answers", async () => (await fetch(`${env.WARMSTART_URL}/healthz`)).ok);
  env.WARMSTART_KEY = readFileSync(join(data, "operator.key"), "utf8").trim();
  const runner =
    (program, first) =>
    async (...args) =>
      JSON.parse(
        await succeed(program, [...first, ...args, "--json"], { env: { ...env, PYTHONPATH: resolve("python") } }),
      );
  const python = runner(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, ["-m", "warmstart"]);
  return use(runner(process.execPath, [BIN]), python, env.WARMSTART_URL).finally(() => server.stop());
}

async function fill(run) {
  const source = (name) => folderWith(join(work, name), FILES[name]);
  await run("publish", source("first"), "acme/llama", "--label", "run=1", "--pack", "env");
  await run("deploy", "chat", "--model", "acme/llama", "--regions", "eu-1", "--compile-cache", "--wait");
  await run("model", "tag", "acme/llama", "old");
  await run("publish", source("second"), "acme/llama", "--pack", "env", "--wait");
  await run("model", "retain", "acme/llama", "--keep", "5");
  await run("volume", "create", "near", "--kind", "network", "--region", "us-1", "--size", "10GB");
  await run("publish", source("regional"), "regional", "--volume", "near");
  await run("model", "protect", "regional");
  await run("deploy", "library", "--model", "acme/llama:old=base", "--regions", "us-1", "--lazy", "--allow", "lora/*");
  const triton = source("triton");
  chmodSync(join(triton, "run.sh"), 0o755);
  mkdirSync(join(triton, "ensemble/1"), { recursive: true });
  await run("publish", triton, "triton");
  await run("deploy", "rolled-back", "--model", "triton", "--wait");
  await run("publish", source("regional"), "triton", "--from", "triton", "--wait");
  await run("rollback", "rolled-back");
  await run("deploy", "trying", "--model", "acme/llama:old", "--wait");
  await run("deploy", "trying", "--model", "acme/llama", "--canary", "10", "--wait");
  await run("cp", "-r", source("outputs"), "vol://global/outputs");
  await run("account", "create", "team");
  const team = await run("key", "create", "ci", "--role", "write", "--account", "team");
  await run("publish", source("regional"), "theirs", "--key", team.key);
  const worker = await run(
    "key",
    "create",
    "gpu",
    "--role",
    "worker",
    "--endpoint",
    "chat",
    "--read",
    "vol://global/outputs",
  );
  const revoked = await run("key", "create", "leaked", "--role", "read");
  await run("key", "revoke", "leaked");
  return { team, worker, revoked };
}

/** Only a worker saves one, so it has no command. Gives the key that finds it. */
async function saveCompileCache(api, release) {
  const [key, bytes] = [{ release, fingerprint: sha256Hex("device") }, Buffer.from(FILES.compiled["compile-cache"])];
  const sums = sumsOf(bytes);
  const { write } = await api.call("POST", "/endpoints/-/compile-caches", { body: { ...key, ...sums } });
  const blobs = [{ digest: sums.digest, content: bytes.toString("base64") }];
  await api.call("POST", `/writes/${write.id}/blobs`, { body: { blobs } });
  await api.call("POST", `/writes/${write.id}/commit`);
  return key;
}

async function makeInstallation(folder, variables, workers) {
  const made = await serving(folder, variables, [], async (run, python, url) => {
    const keys = await fill(run);
    const { live } = await run("endpoint", "show", "chat");
    const compileCache = await saveCompileCache(new Api(url, keys.worker.key), live.id);
    for (const [client, pull] of Object.entries({ TypeScript: run, Python: python })) {
      const at = join(workers, client);
      await pull("pull", join(at, "folder"), "--endpoint", "chat", "--region", "eu-1", "--cache", join(at, "cache"));
    }
    return { keys, compileCache };
  });
  const answers = await serving(folder, variables, ["--no-jobs"], async (run) => {
    // With no runner, this leaves jobs in the queue.
    await run("deploy", "queued", "--model", "acme/llama", "--regions", "us-1");
    const given = [];
    for (const args of QUESTIONS) given.push({ args, answer: await run(...args) });
    return given;
  });
  writeFileSync(join(folder, "expected.json"), JSON.stringify({ ...made, answers }, null, 2));
}

const number = process.argv[2] ?? "";
const file = resolve(`test/fixtures/stored/${number}.tar.gz`);
if (!/^\d+$/.test(number) || existsSync(file)) {
  console.error("Give the number of a fixture that does not exist yet: npm run fixture -- N");
  process.exit(2);
}
const work = mkdtempSync(join(tmpdir(), "warmstart-fixture-"));
chmodSync(work, 0o755);
const root = join(work, "fixture");
const postgres = await startPostgres(join(work, "server"));
try {
  await makeInstallation(join(root, "embedded"), {}, join(root, "workers"));
  await makeInstallation(join(root, "postgres"), { DATABASE_URL: postgres.url }, join(work, "not kept"));
  const dump = join(dirname(requireProgram("postgres")), "pg_dump");
  await succeed(dump, ["--no-owner", "--inserts", `--file=${join(root, "postgres/database.sql")}`, postgres.url]);
  const hashes = Object.entries(FILES).map(([name, files]) => [
    name,
    Object.fromEntries(Object.entries(files).map(([path, content]) => [path, sha256Hex(content)])),
  ]);
  writeFileSync(join(root, "files.json"), JSON.stringify(Object.fromEntries(hashes), null, 2));
  mkdirSync(dirname(file), { recursive: true });
  await create({ file, cwd: root, gzip: { level: 9 }, portable: true }, ["."]);
  console.log(`Wrote ${file}`);
} finally {
  await postgres.stop();
  rmSync(work, { recursive: true, force: true });
}
