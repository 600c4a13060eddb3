// Names in another case, and globs that match nothing.

import { sql } from "drizzle-orm";
import { describe, expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

const service = useService();

describe("a model's name", () => {
  async function fromHub(model, key = OPERATOR_KEY) {
    const reply = await fetch(`${service.url}/hub/${model}/resolve/main/a`, {
      headers: { authorization: `Bearer ${key}` },
    });
    return reply.ok ? reply.text() : reply.status;
  }

  async function workerKey(endpoint, request) {
    await service.client.deploy(endpoint, request);
    return (await service.client.createKey({ name: endpoint, role: "worker", endpoint })).key;
  }

  test("is found on the Hub's routes in any case, by the keys that may read it", async () => {
    for (const name of ["Acme/Tiny", "Acme/Lora", "Secret"])
      await service.client.publish(folderWith({ a: name }), name);
    const key = await workerKey("chat", { models: ["Acme/Tiny"], allow: ["Acme/L*"] });
    const asked = ["acme/tiny", "ACME/LORA", "secret"];
    expect(await Promise.all(asked.map((name) => fromHub(name)))).toEqual(["Acme/Tiny", "Acme/Lora", "Secret"]);
    expect(await Promise.all(asked.map((name) => fromHub(name, key)))).toEqual(["Acme/Tiny", "Acme/Lora", 404]);
  });

  test("is refused if it differs from another only in case, before any upload", async () => {
    await service.client.publish(folderWith({ a: "1" }), "Org/Big");
    for (const model of ["org/big", "org"]) {
      const { status, body } = await service.call("POST", "/publishes", { model });
      expect([status, body.detail]).toEqual([409, expect.stringContaining('beside "Org/Big"')]);
    }
  });

  test("stays apart from a twin that exists", async () => {
    for (const name of ["Twin", "other"]) await service.client.publish(folderWith({ a: "old" }), name);
    await service.rows(sql`update models set name = 'twin' where name = 'other'`);
    await service.client.publish(folderWith({ a: "lower" }), "twin");
    expect([await fromHub("Twin"), await fromHub("twin"), await fromHub("TWIN")]).toEqual(["old", "lower", 404]);
    expect(await fromHub("twin", await workerKey("twins", { models: ["Twin"] }))).toBe(404);
  });
});

describe("an --include that matches nothing", () => {
  const FILES = { "config.json": "{}", "weights/model.npy": "w" };
  const TYPO = ["--include", "config.json", "--include", "*.npz"];
  const NAMED = `--include '*.npz' matches no file. The nearest is "weights/model.npy".`;

  test.each(PULLERS)("is named by a %s pull, also of a current folder, which takes one request", async (puller) => {
    const [{ name, dir }, proxy] = [await service.deployed(FILES), await FaultProxy.start(service.url)];
    onTestFinished(() => proxy.stop());
    const cli = cliWith({ WARMSTART_URL: proxy.url, WARMSTART_KEY: OPERATOR_KEY }, puller);
    for (const _ of ["new", "current"]) {
      proxy.reset();
      const { code, stderr } = await cli.run(["pull", dir, "--model", name, ...TYPO]);
      expect([code, stderr.match(/--include.*/g)]).toEqual([0, [NAMED]]);
    }
    expect(proxy.requests).toHaveLength(1);
    expect(await cli.fails(["pull", scratch(), "--model", name, ...TYPO.slice(2)])).toContain(NAMED);
  });

  test("is told from one that matches on a later page of the plan, in either layout", async () => {
    const many = Object.fromEntries(range(0, PAGE_FILES + 1).map((at) => [`a/${at}`, ""]));
    await service.client.publish(folderWith({ ...many, ...FILES }), "paged");
    for (const layout of [undefined, "hf"]) {
      const include = ["a", "./weights", "*.npz"];
      expect((await service.client.resolve({ model: "paged", include, layout, purpose: "list" })).warnings).toEqual([
        NAMED,
      ]);
    }
  });

  test("is named by cp and warm", async () => {
    const { name, source } = await service.deployed(FILES, { regions: ["eu-1"], lazy: true });
    for (const command of [
      ["cp", "-r", source, "vol://global/some"],
      ["warm", name],
    ])
      expect(await service.cli.run([...command, ...TYPO])).toMatchObject({
        code: 0,
        stderr: expect.stringContaining(NAMED),
      });
    expect((await service.cli.run(["cp", "-r", "vol://global/some", scratch(), ...TYPO])).stderr).toContain(
      "'*.npz' matches no",
    );
  });
});
