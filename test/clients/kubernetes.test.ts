// The init containers in deploy/kubernetes, started as a kubelet would start them, but outside a container.

import { chmodSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { BIN } from "../support/cli.ts";
import { contentsOf, folderWith, IN_PARTS, pathsIn, seeded } from "../support/files.ts";
import { launch, succeed } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();
const MANIFESTS = [
  "deploy/kubernetes/deployment.yaml",
  "deploy/kubernetes/kserve.yaml",
  "examples/inference-service.yaml",
];
const instruction = (name) => new RegExp(`^${name} (.*)$`, "m").exec(readFileSync("Dockerfile", "utf8"))[1];
const IMAGE = { entrypoint: JSON.parse(instruction("ENTRYPOINT")), user: instruction("USER").split(":")[0] };
/** With Istio's CNI plugin, KServe runs the container as this user, who is not in the image's /etc/passwd. */
const ISTIO_USER = 1337;
/** What a pod gets unasked in a namespace with a Service named warmstart. */
const SERVICE_LINKS = { WARMSTART_PORT: "tcp://127.0.0.1:1", WARMSTART_SERVICE_HOST: "127.0.0.1" };

let pod, storage, inference, secret, source, version;

beforeAll(async () => {
  const python = `${PYTHON_ENVIRONMENTS.clients}/bin/python`;
  const manifests = JSON.parse(await succeed(python, ["test/clients/with_kubernetes.py", ...MANIFESTS]));
  [{ template: pod }, storage, inference] = manifests.map(({ spec }) => spec);
  source = folderWith({ "config.json": "{}", "unet/weights": seeded("w", IN_PARTS), "code/own/run.py": "pass" });
  chmodSync(join(source, "code/own/run.py"), 0o600);
  chmodSync(join(source, "code/own"), 0o700);
  ({ version } = await service.cli.json(["publish", source, "acme/llama:prod", "--pack", "code"]));
  await service.cli.json("deploy chat --model acme/llama:prod --wait".split(" "));
  const { key } = await service.client.createKey({ name: "pods", role: "worker", endpoint: "chat" });
  // A key that was put in from a file ends in a line break.
  secret = { url: service.url, key: `${key}\n` };
});

/** It exists already, belongs to root, and is open to all. */
function emptyDir() {
  const folder = mkdtempSync(join(tmpdir(), "warmstart-pod-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  chmodSync(folder, 0o777);
  return folder;
}

/** Only root can be another user. That user can write nowhere but in the volume. */
function run({ command = IMAGE.entrypoint, args, env }, { user = IMAGE.user, values = secret } = {}) {
  const variables = env.map(({ name, valueFrom: { secretKeyRef } }) => {
    expect(secretKeyRef.name).toBe("warmstart");
    expect(secretKeyRef.key in values || secretKeyRef.optional).toBe(true);
    return [name, values[secretKeyRef.key]];
  });
  const [program, ...words] = [...command, ...args];
  expect(program).toBe("warmstart");
  const become = process.getuid() === 0 ? ["setpriv", `--reuid=${user}`, `--regid=${user}`, "--clear-groups"] : [];
  return launch("sh", ["-c", 'umask 077; exec "$@"', "sh", ...become, process.execPath, BIN, ...words], {
    cwd: "/",
    env: {
      PATH: process.env.PATH,
      HOME: "/",
      TMPDIR: "/nonexistent",
      ...SERVICE_LINKS,
      ...Object.fromEntries(variables),
    },
  }).finished;
}

/** KServe makes a container with these arguments, and lays the manifest's fields over it. */
function runAsKServe(args, options) {
  expect(storage.supportedUriFormats.some(({ prefix }) => args[0].startsWith(prefix))).toBe(true);
  return run({ args, ...storage.container }, options);
}

async function expectModelIn(dir) {
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  const paths = ["", ...readdirSync(dir, { recursive: true })].filter((path) => !path.startsWith(".warmstart"));
  for (const path of paths) {
    const stats = statSync(join(dir, path));
    expect(stats.mode & 0o005, `what other users may do with "${path}"`).toBe(stats.isDirectory() ? 0o005 : 0o004);
  }
}

test("the Deployment's init container fills the volume that its engine reads", async () => {
  const [dir, [init], [engine]] = [emptyDir(), pod.spec.initContainers, pod.spec.containers];
  const [mount] = init.volumeMounts;
  expect(engine.volumeMounts).toMatchObject([mount]);
  expect(engine.args).toContain(mount.mountPath);
  const args = init.args.map((word) => (word === mount.mountPath ? dir : word));
  const { code, stderr } = await run({ ...init, args }, { values: { ...secret, region: "eu-1" } });
  expect(code, stderr).toBe(0);
  await expectModelIn(dir);
});

test("KServe's call pulls an endpoint, and keeps the weights when the pod restarts", async () => {
  const dir = emptyDir();
  mkdirSync(join(dir, "lost+found"), { mode: 0o755 });
  const start = () => runAsKServe([inference.predictor.model.storageUri, dir], { user: ISTIO_USER });
  expect(await start()).toMatchObject({ code: 0, stdout: expect.stringContaining(`${dir} holds acme/llama`) });
  await expectModelIn(dir);
  const { code, stdout } = await start();
  expect([code, stdout]).toEqual([0, expect.stringContaining("262 KB already on disk")]);
  await expectModelIn(dir);
});

test("KServe's call with several URIs pulls a tag and a version, each into a folder of its own", async () => {
  const [byTag, byVersion] = ["a/base", "b"].map((name) => join(emptyDir(), name));
  const { code, stderr } = await runAsKServe([
    ...["warmstart://models/acme/llama:prod/", byTag],
    ...[`warmstart://models/acme/llama@${version}`, byVersion],
  ]);
  expect(code, stderr).toBe(0);
  for (const dir of [byTag, byVersion]) await expectModelIn(dir);
});

test.each([
  ["warmstart://chat", 2, "Write it like warmstart://endpoints/NAME or warmstart://models/REF"],
  ["warmstart://endpoints/chat/unet", 2, "is not a valid endpoint name"],
  ["warmstart://models/acme/llama@xyz", 2, "is not a valid version"],
  ["warmstart://endpoints/other", 1, "other"],
])("%s fails the pod, says why, and leaves no file", async (uri, status, reason) => {
  const dir = emptyDir();
  const { code, stderr } = await runAsKServe([uri, dir]);
  expect([code, stderr, pathsIn(dir)]).toEqual([status, expect.stringContaining(reason), []]);
});

test("a URI without a folder is a wrong call", async () => {
  const { code, stderr } = await runAsKServe(["warmstart://endpoints/chat"]);
  expect([code, stderr]).toEqual([2, expect.stringContaining("Give a folder after each URI.")]);
});
