// What a fixture's service is made to store. Each step gets the `scene` that make.ts sets up.

import { chmodSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Api } from "../../client/library/api.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { sumsOf } from "../support/compile-caches.ts";
import { until } from "../support/processes.ts";
import { FILES } from "./contents.ts";
import { fetchOnce, followOnce, SERVICE_URL, s3For } from "./surroundings.ts";

const GONE = 410;

async function storeModels({ run, source }) {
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
  await run("publish", source("base"), "draft");
  await run("deploy", "tuning", "--model", "draft", "--regions", "eu-1", "--wait");
  await run("model", "rename", "draft", "tuned");
  await run("model", "tag", "tuned", "base");
  await run("publish", "hf://acme/repo", "imported");
}

/** The user's bucket is a folder of this very service, through its S3 API. */
async function storeFilesAndKeys({ run, runWith, source }) {
  await run("cp", "-r", source("outputs"), "vol://global/outputs");
  await run("account", "create", "team");
  const key = (name, role, ...flags) => run("key", "create", name, "--role", role, ...flags);
  const team = await key("ci", "write", "--account", "team");
  await run("publish", source("regional"), "theirs", "--key", team.key);
  const worker = await key("gpu", "worker", "--endpoint", "chat", "--read", "vol://global/outputs");
  const scoped = await key("s3", "write", "--write", "vol://global/streamed", "--rate-limit", "1000");
  const revoked = await key("leaked", "read");
  await run("key", "revoke", "leaked");
  const owner = runWith({ AWS_ACCESS_KEY_ID: scoped.accessKeyId, AWS_SECRET_ACCESS_KEY: scoped.secretAccessKey });
  await owner("volume", "create", "bucket", "--bucket", "global", "--prefix", "outputs", "--endpoint-url", SERVICE_URL);
  await run("publish", "vol://bucket", "external");
  return { team, worker, scoped, revoked };
}

/** The first deploy to a region also leaves the pieces of its fill. */
async function storeDeletions({ run, source, receiver }) {
  await run("deploy", "deleted", "--model", "acme/llama", "--regions", "us-1", "--wait");
  await run("endpoint", "delete", "deleted");
  await run("publish", source("imported"), "deleted");
  await run("model", "delete", "deleted");
  await run("webhook", "delete", (await run("webhook", "add", receiver.url)).id);
  await run("volume", "create", "lost", "--region", "gone", "--size", "1GB");
}

/** Only a worker saves one, so it has no command. Gives the key that finds it. */
async function saveCompileCache({ run }, worker) {
  const [api, bytes] = [new Api(SERVICE_URL, worker.key), Buffer.from(FILES.compiled["compile-cache"])];
  const key = { release: (await run("endpoint", "show", "chat")).live.id, fingerprint: sha256Hex("device") };
  const sums = sumsOf(bytes);
  const { write } = await api.call("POST", "/endpoints/-/compile-caches", { body: { ...key, ...sums } });
  const blobs = [{ digest: sums.digest, content: bytes.toString("base64") }];
  await api.call("POST", `/writes/${write.id}/blobs`, { body: { blobs } });
  await api.call("POST", `/writes/${write.id}/commit`);
  return key;
}

async function storeOnWorkers({ runWith, env, workers, work }) {
  for (const client of ["TypeScript", "Python"]) {
    const [at, id] = [(name) => join(workers, client, name), { WARMSTART_WORKER: `gpu-${client}` }];
    const pull = (...args) => runWith(id, client)("pull", ...args, "--region", "eu-1");
    await pull(at("folder"), "--endpoint", "chat", "--cache", at("cache"));
    await pull(join(work, "not kept", client), "--endpoint", "tuning", "--cache", at("cache"));
    for (const model of ["imported", "triton"]) await pull(at("hub"), "--model", model, "--layout", "hf");
    await followOnce(client, at("followed"), { ...env, ...id });
  }
  await fetchOnce(join(workers, "Python/library"), env);
}

/** A home copy is lost, and made again from its replica, which takes a record of its own. */
async function storeRepair({ run, data }) {
  const having = (folder, text) =>
    readdirSync(join(data, "stores/global", folder))
      .map((name) => join(data, "stores/global", folder, name))
      .find((file) => readFileSync(file).includes(text));
  rmSync(having("blobs", FILES.second["config.json"]));
  // It reports the loss by failing.
  await run("check").catch(() => {});
  await until("the new copy is recorded", () => having("records/changes", '"kind":"copy"'));
}

/** One event is delivered and one is given up. `leaveUnfinished` adds one that has yet to be tried. */
async function storeWebhook({ run, receiver }) {
  const webhook = await run("webhook", "add", `${receiver.url}/hook?token=sealed`, "--events", "tag.moved");
  for (const [failed, tag] of ["delivered", "failed"].entries()) {
    receiver.answer = (reply) => reply.writeHead(failed ? GONE : 200).end();
    await run("model", "tag", "imported", tag);
    await until("it is tried", async () => (await run("webhook", "list"))[0].pending === 0);
  }
  return webhook;
}

/** The workers stay one release behind, so that they can go on by the stored deltas. */
export async function fill(scene) {
  const { run, source } = scene;
  await storeModels(scene);
  const keys = await storeFilesAndKeys(scene);
  await storeDeletions(scene);
  const compileCache = await saveCompileCache(scene, keys.worker);
  await storeOnWorkers(scene);
  await run("publish", source("tuned"), "tuned", "--wait");
  await until("the home and the region have the delta", async () => {
    const { deltas } = await run("endpoint", "show", "tuning");
    return deltas.filter(({ readyBytes }) => readyBytes > 0).length === 2;
  });
  await storeRepair(scene);
  return { keys, compileCache, webhook: await storeWebhook(scene) };
}

/** For a service with no runner, whose configuration has lost the store `gone`. Gives the open upload of the S3 API. */
export async function leaveUnfinished({ run, env }, keys) {
  await run("store", "forget", "gone");
  await run("deploy", "queued", "--model", "tuned", "--regions", "us-1");
  await run("model", "tag", "imported", "pending");

  const api = new Api(SERVICE_URL, env.WARMSTART_KEY);
  const { id } = await api.call("POST", "/publishes", { body: { model: "unfinished" } });
  const files = [{ path: "unsent", ...sumsOf(Buffer.from("never sent")) }];
  await api.call("POST", `/publishes/${id}/files`, { body: { files } });

  const s3 = s3For(SERVICE_URL, keys.scoped);
  const inFolder = (name) => ({ Bucket: "global", Key: `streamed/${name}` });
  await s3.putObject({ ...inFolder("whole"), Body: FILES.streamed.whole, Metadata: { run: "1" } });
  const upload = { ...inFolder("parts"), UploadId: (await s3.createMultipartUpload(inFolder("parts"))).UploadId };
  const { ETag } = await s3.uploadPart({ ...upload, PartNumber: 1, Body: FILES.streamed.parts });
  const { Body } = await s3.getObject({ Bucket: "models", Key: "tuned/main/model.safetensors", Range: "bytes=0-7" });
  await Body.transformToByteArray();
  s3.destroy();
  return { ...upload, MultipartUpload: { Parts: [{ PartNumber: 1, ETag }] } };
}
