import { cpSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { has } from "../support/available.ts";
import { cliWith } from "../support/cli.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { launch } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const ONE_PYTHON_READER = `
import threading
real = threading.Thread.start
def start(thread):
    if thread.name == "warmstart-read" and any(each.name == thread.name for each in threading.enumerate()):
        raise RuntimeError("can't start new thread")
    real(thread)
threading.Thread.start = start
`;

describe.each([
  ["plain HTTP", false],
  ["TLS", true],
])("a pull's reading threads, over %s,", (_, tls) => {
  const service = useService({ tls });
  const deployed = (mib, request) => service.deployed({ "w.bin": seeded(fresh("weights"), mib * MIB + 17) }, request);
  const FAILED = /A reading thread failed: .*/g;

  /** Gives the failures that the pull reported. Its threads are given the start of the file. */
  async function pullsRight({ name, dir, source }, { dist = resolve("dist"), flags = [], node = [] } = {}) {
    const args = [...node, join(dist, "warmstart.js"), "pull", dir, "--endpoint", name, "--json", ...flags];
    const env = { ...service.cli.env, WARMSTART_THREADS: "2" };
    const { code, stdout, stderr } = await launch(process.execPath, args, { env }).finished;
    expect(code, stderr).toBe(0);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    expect(stderr).not.toMatch(/signature/i);
    const { bytes, bytesFetched } = JSON.parse(stdout);
    expect(bytesFetched).toBe(bytes);
    return stderr.match(FAILED) ?? [];
  }

  /** Spoils the first read of the file's start. */
  function spoilThread(fault) {
    let reads = 0;
    service.proxies.global.onReads((seen) => (seen.first === 0 && reads++ === 0 ? fault(seen) : undefined));
  }

  test("read their share once, through a redirect too, and report nothing", async () => {
    const model = await deployed(12);
    spoilThread(({ url }) => ({ status: 307, headers: { location: url } }));
    expect(await pullsRight(model)).toEqual([]);
    // Theirs are four spans of two blocks. On a busy machine the pull may take over one of its own reads, of the rest.
    const theirs = service.proxies.global.requests.filter(({ isSigned, first }) => isSigned && first < 8 * MIB);
    expect(theirs.reduce((bytes, { down }) => bytes + down, 0)).toBe(8 * MIB);
  });

  const wrongRange = (headers) => Object.assign(headers, { "content-range": "bytes 1-2/3" });
  const FAULTS = [
    ["a reset", { reset: true }, /./],
    ["a body that ends after a good block", { cutAfter: MIB + 100 }, /./],
    ["a flipped bit", { flipAt: MIB + 12 }, /byte 1048576 failed its checksum/],
    ["an expired URL", { status: 403 }, /answered 403/],
    ["a lost object", { status: 404 }, /answered 404/],
    ["429", { status: 429 }, /answered 429/],
    ["500", { status: 500 }, /answered 500/],
    ["503", { status: 503, headers: { "retry-after": "1" } }, /answered 503/],
    ["a store that ignores Range", { dropRange: true }, /ignored the Range header/],
    ["a wrong Content-Range", { editHeaders: wrongRange }, /Content-Range/],
    ["a connection that never answers", { stall: true }, /took more than/],
    ["a connection that stops in the body", { stallAfter: 5000 }, /took more than/],
    ["a trickle", { trickle: true }, /took more than/],
  ];
  // Only a connection's own faults differ under TLS.
  test.each(tls ? FAULTS.slice(0, 3) : FAULTS)("report %s, and the pull gets over it", async (_, fault, reason) => {
    const model = await deployed(9);
    spoilThread(() => fault);
    const failures = await pullsRight(model);
    expect(failures).toEqual([expect.stringContaining('on "w.bin"')]);
    expect(failures[0]).toMatch(reason);
  });

  if (tls) return;

  test("leave a region's bad replica to the pull, which goes to the global volume", async () => {
    const model = await deployed(9, { regions: ["eu-1"] });
    service.proxies["eu-1"].onReads(() => ({ flipAt: 3 }));
    const flags = ["--region", "eu-1", "--cache", scratch()];
    expect(await pullsRight(model, { flags })).toEqual([expect.stringContaining("failed its checksum")]);
  });

  /** Runs the real program of a thread, and `ending` once that has written a block. */
  const endingWith = (ending) => (program) => {
    renameSync(program, program.replace(".js", "-real.js"));
    writeFileSync(
      program,
      `import fs from "node:fs";
      import { syncBuiltinESMExports } from "node:module";
      const { writeSync } = fs;
      fs.writeSync = (...args) => (setImmediate(() => { ${ending} }), writeSync(...args));
      syncBuiltinESMExports();
      await import("./reading-thread-real.js");`,
    );
  };

  test.each([
    ["cannot be loaded", (program) => rmSync(program), /Cannot find module/],
    ["crash in a read", endingWith('throw new Error("out of luck");'), /out of luck/],
    ["end in a read", endingWith("process.exit(7);"), /ended with code 7/],
  ])("are reported if they %s", async (how, spoil, reason) => {
    const dist = join(scratch(), "dist");
    cpSync("dist", dist, { recursive: true, filter: (path) => !path.endsWith("types") });
    for (const name of ["node_modules", "package.json"]) symlinkSync(resolve(name), join(dist, "..", name));
    spoil(join(dist, "reading-thread.js"));
    const model = await deployed(9);
    // So that the thread cannot finish its read before it ends.
    if (how !== "cannot be loaded") spoilThread(() => ({ stallAfter: MIB + 100 }));
    expect(await pullsRight(model, { dist })).toEqual([expect.stringMatching(reason)]);
  });

  test("are reported if the system refuses a thread", async () => {
    const refuse = `import threads from "node:worker_threads"; import { syncBuiltinESMExports } from "node:module";
      threads.Worker = function () { throw new Error("EAGAIN"); }; syncBuiltinESMExports();`;
    const node = ["--import", `data:text/javascript,${encodeURIComponent(refuse)}`];
    expect(await pullsRight(await deployed(3), { node })).toEqual([expect.stringContaining("EAGAIN")]);
  });

  if (has.clients)
    test("are reported in Python too, if the system refuses all but one", async () => {
      const { name, dir, source } = await deployed(9);
      const hooks = folderWith({ "sitecustomize.py": ONE_PYTHON_READER });
      const { code, stderr } = await cliWith(service.cli.env, "Python").run(["pull", dir, "--endpoint", name], {
        env: { PYTHONPATH: hooks + delimiter + service.cli.env.PYTHONPATH },
      });
      expect([code, stderr.match(FAILED)], stderr).toEqual([0, [expect.stringContaining("can't start new thread")]]);
      expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    });

  test("cannot be given a number that is none", async () => {
    const args = ["pull", scratch(), "--endpoint", "any"];
    expect(await service.cli.fails(args, { env: { WARMSTART_THREADS: "many" } })).toContain("from 0 to 16");
  });
});
