import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { freePort, launch, ready } from "../support/processes.ts";
import { folder, newRepository, newUser, typeCheck } from "./outside.ts";

const { version } = JSON.parse(readFileSync("package.json", "utf8"));
const WEIGHTS = "weights ".repeat(300_000);
const PROGRAM = `import { Warmstart } from "warmstart";

const { release } = await new Warmstart().pull("pulled", { endpoint: "chat", region: "eu-1" });
console.log(release);
// @ts-expect-error: without the declarations, anything would do here.
new Warmstart().noSuchMethod;
`;

let user;
let repository;
let model;

beforeAll(async () => {
  [user, repository] = await Promise.all([newUser(), newRepository()]);
  model = folder("model");
  writeFileSync(join(model, "weights.bin"), WEIGHTS);
});

async function tarball() {
  const [clone, packed] = [await repository.clone(), folder("packed")];
  await user.run(clone, "npm", "pack", "--pack-destination", packed);
  // Nothing that is installed may lean on the clone.
  rmSync(clone, { recursive: true });
  return join(packed, `warmstart-${version}.tgz`);
}

async function projectWith(spec) {
  const project = folder("project");
  writeFileSync(join(project, "package.json"), "{}");
  await user.run(project, "npm", "install", spec);
  return { project, bin: join(project, "node_modules/.bin/warmstart") };
}

async function expectDemo(...command) {
  expect(await user.run(folder("empty"), ...command)).toMatch(/^Warm region: .*\n(.*\n)*Every block was checked/m);
}

describe.each(["npm pack", "a git URL"])("installed in a project from %s", (way) => {
  let project;
  let bin;
  let server;
  let url;

  beforeAll(async () => {
    ({ project, bin } = await projectWith(way === "npm pack" ? await tarball() : repository.url));
    const port = await freePort();
    url = `http://127.0.0.1:${port}`;
    server = launch(bin, ["serve", "--port", String(port)], { cwd: project, env: user.env });
    await ready(server, "the service answers", async () => (await fetch(`${url}/healthz`)).ok);
    await user.run(project, "sh", "-c", '"$0" login "$1" < warmstart-data/operator.key', bin, url);
    await user.run(project, bin, "publish", model, "llama");
    await user.run(project, bin, "deploy", "chat", "--model", "llama", "--regions", "eu-1", "--wait");
  });
  afterAll(() => server?.stop());

  test("the demo runs", () => expectDemo(bin, "demo"));

  test("the library pulls, and has its types", async () => {
    await typeCheck(project, PROGRAM);
    writeFileSync(join(project, "pull.mjs"), PROGRAM);
    expect(await user.run(project, "node", "pull.mjs")).toMatch(/^rel-\w+\n$/);
    expect(readFileSync(join(project, "pulled/weights.bin"), "utf8")).toBe(WEIGHTS);
  });

  test("the console is served, with its script", async () => {
    const reply = await fetch(`${url}/console`);
    expect(reply.headers.get("content-type")).toMatch(/^text\/html/);
    expect(await reply.text()).toMatch(/<title>Warmstart<\/title>.*<script type="module">.{10000}/s);
  });

  test("the package holds the build, the migrations and the docs, and no path of the machine that built it", () => {
    const installed = join(project, "node_modules/warmstart");
    const files = readdirSync(installed, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name).slice(installed.length + 1))
      .filter((file) => !file.startsWith("node_modules/"));
    const belongs =
      /^(package\.json|README\.md|dist\/.+\.(js|d\.ts)|migrations\/(\w+\.sql|meta\/_journal\.json)|docs\/.+\.(md|png))$/;
    expect(files.filter((file) => !belongs.test(file))).toEqual([]);
    const hasPath = (file) => /warmstart-package-|_cacache/.test(readFileSync(join(installed, file), "latin1"));
    expect(files.filter(hasPath)).toEqual([]);
    expect(existsSync(join(project, "node_modules/wrangler"))).toBe(false);
  });

  if (way === "npm pack") {
    test("the Python client pulls from it, installed from built wheels with no registry", async () => {
      const [clone, place] = [await repository.clone(), folder("python")];
      await user.run(place, "python3", "-m", "venv", "venv");
      const python = (...args) => user.run(place, join(place, "venv/bin/python"), ...args);
      await python("-m", "pip", "wheel", join(clone, "python"));
      rmSync(clone, { recursive: true });
      await python("-m", "pip", "install", "--no-index", "--find-links", ".", `warmstart[fast]==${version}`);

      await python("-m", "warmstart", "pull", "first", "--endpoint", "chat", "--region", "eu-1");
      await python("-c", "import warmstart; warmstart.pull('second', endpoint='chat', region='eu-1')");
      for (const name of ["first", "second"]) {
        expect(readFileSync(join(place, name, "weights.bin"), "utf8")).toBe(WEIGHTS);
      }
      const listed = await python("-c", "import importlib.metadata as m; print(*m.files('warmstart'))");
      const files = listed.trim().split(" ");
      expect(files).toContain("warmstart/py.typed");
      expect(files.filter((file) => !/^warmstart(\/.+\.(pyc?|typed)|-.+\.dist-info\/[\w.]+)$/.test(file))).toEqual([]);
    });
  }
});

test("npx runs the demo from a git URL", () => expectDemo("npx", "--yes", repository.url, "demo", model));

describe("a global install from a git URL", () => {
  test("gives the command, with --install-links", async () => {
    await user.run(folder("empty"), "npm", "install", "--global", "--install-links", repository.url);
    await expectDemo(join(user.prefix, "bin/warmstart"), "demo", model);
  });

  test("is refused without it, since npm would leave a link to a deleted folder", async () => {
    const { run, prefix } = await newUser();
    mkdirSync(join(prefix, "bin"));
    await expect(run(folder("empty"), "npm", "install", "--global", repository.url)).rejects.toThrow("Add that flag");
    expect(readdirSync(join(prefix, "bin"))).toEqual([]);
  });
});
