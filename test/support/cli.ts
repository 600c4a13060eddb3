import { resolve } from "node:path";
import { expect } from "vitest";
import { scratch } from "./files.ts";
import { launch } from "./processes.ts";

export const BIN = resolve("dist/warmstart.js");

/** The built command, with only these variables and a home folder of its own. */
export function cliWith(variables) {
  const base = {
    PATH: process.env.PATH,
    HOME: scratch(),
    NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
    ...variables,
  };
  const start = (args, { env, ...options } = {}) =>
    launch(process.execPath, [BIN, ...args], { ...options, env: { ...base, ...env } });
  const run = (args, options) => start(args, options).finished;
  return {
    env: base,
    start,
    run,
    async json(args, options) {
      const { code, stdout, stderr } = await run([...args, "--json"], options);
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout);
    },
    /** Gives the error's text. */
    async fails(args, { code = 1, ...options } = {}) {
      const result = await run(args, options);
      expect(result.code, result.stderr).toBe(code);
      expect(result.stderr).not.toMatch(/^\s+at .*:\d+/m);
      return result.stderr;
    },
  };
}
