import { resolve } from "node:path";
import { expect } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { scratch } from "./files.ts";
import { launch } from "./processes.ts";

export const BIN = resolve("dist/warmstart.js");

/** The built command, with only these variables and a home folder of its own. `puller` says whose `commands` it has. */
export function cliWith(variables, puller = "TypeScript", commands = ["pull"]) {
  const base = {
    PATH: process.env.PATH,
    HOME: scratch(),
    NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
    SSL_CERT_FILE: process.env.NODE_EXTRA_CA_CERTS,
    PYTHONPATH: resolve("python"),
    ...variables,
  };
  const commandFor = (args) =>
    puller === "Python" && commands.includes(args[0])
      ? [`${PYTHON_ENVIRONMENTS.clients}/bin/python`, "-m", "warmstart", ...args]
      : [process.execPath, BIN, ...args];
  const start = (args, { env, ...options } = {}) =>
    launch(commandFor(args)[0], commandFor(args).slice(1), { ...options, env: { ...base, ...env } });
  const run = (args, options) => start(args, options).finished;
  return {
    env: base,
    commandFor,
    start,
    run,
    async json(args, options) {
      const { code, stdout, stderr } = await run([...args, "--json"], options);
      expect(code, stderr || stdout).toBe(0);
      return JSON.parse(stdout);
    },
    /** Gives the error's text. */
    async fails(args, { code = 1, ...options } = {}) {
      const result = await run(args, options);
      expect(result.code, result.stderr).toBe(code);
      expect(result.stderr).not.toMatch(/^\s+at .*:\d+|^Traceback/m);
      return result.stderr;
    },
  };
}
