// The blocks of the README, the tutorial and the guides that go on from it, as printed and in order, in a fresh clone.
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launch, ready } from "../support/processes.ts";
import { newRepository, newUser, typeCheck } from "./outside.ts";

const PAGES = ["README.md", "docs/tutorial.md", "docs/guides/serve-a-model.md", "docs/guides/ship-from-a-pipeline.md"];
const SERVE = "warmstart serve\n";
/** CI runs this itself. */
const SUITE = /^npm test\b.*\n/m;

/** The tutorial names this port, and its commands must not reach a service that someone already has there. */
async function requireFreePort() {
  const server = createServer().listen(8787, "127.0.0.1");
  await once(server, "listening");
  await once(server.close(), "close");
}

test("the commands and programs of the README, the tutorial and the guides work", async () => {
  await requireFreePort();
  const [{ env, run }, clone] = await Promise.all([newUser(), newRepository().then(({ clone }) => clone())]);
  const pages = PAGES.map((page) => readFileSync(join(clone, page), "utf8")).join("");
  const blocks = [...pages.matchAll(/^```(.*)\n([\s\S]*?)^```$/gm)].map(([, language, text]) => ({ language, text }));
  const saved = (name, text) => {
    writeFileSync(join(clone, name), text);
    return name;
  };
  const asShell = {
    // The README's sketch, with prompts and made-up paths.
    console: () => "",
    // Its handler, which needs PyTorch. test/engines/ runs the same calls.
    py: () => "",
    sh: (text) => text.replace(SUITE, ""),
    ts: (text, at) => `node ${saved(`block-${at}.mjs`, text)}\n`,
    python: (text, at) => `python ${saved(`block-${at}.py`, text)}\n`,
  };
  const inOneTerminal = (some) => {
    const script = some.map(({ language, text }, at) => asShell[language](text, at)).join("");
    return run(clone, "bash", "-euxo", "pipefail", "-c", script);
  };
  const serveAt = blocks.findIndex(({ text }) => text === SERVE);

  expect(await inOneTerminal(blocks.slice(0, serveAt))).toContain("Every block was checked");
  const server = launch("bash", ["-c", `exec ${SERVE}`], { cwd: clone, env });
  onTestFinished(() => server.stop());
  await ready(server, "the service is serving", async () => server.output().includes("is serving"));
  const printed = await inOneTerminal(blocks.slice(serveAt + 1));

  const weightsIn = (name) => readFileSync(join(clone, "scratch", name, "model.safetensors"));
  for (const folder of ["worker-1", "worker-2", "worker-3", "models", "gpu-0", "gpu-1"])
    expect(weightsIn(folder).equals(weightsIn("model")), folder).toBe(true);
  expect(existsSync(join(clone, "scratch/worker-1/README.md")), "the rollback took the new file away").toBe(false);
  expect(printed.match(/^layers\.\d\.weight \(1024, 2048\)$/gm)).toHaveLength(2);
  for (const { text } of blocks.filter(({ language }) => language === "ts")) await typeCheck(clone, text);
  expect(await run(clone, "git", "status", "--porcelain", "--", ":!block-*", ":!typed.mts")).toBe("");
});
