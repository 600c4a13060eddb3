import { expect } from "vitest";
import { has } from "./available.ts";
import { cliWith } from "./cli.ts";

/** `python -m warmstart`, for all the commands that it has. */
export function pythonCli(variables) {
  return cliWith(variables, "Python", [
    "publish",
    "deploy",
    "pull",
    "status",
    "promote",
    "rollback",
    "model",
    "--json",
    "--help",
  ]);
}

async function byPython(variables, source, model, options) {
  const flags = Object.entries(options).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => (value === true ? `--${name}` : `--${name}=${value}`)),
  );
  const { code, stdout, stderr } = await pythonCli(variables).run(["publish", source, model, ...flags, "--json"]);
  const lines = stderr.split("\n").filter((line) => line && !/^\w+: \d+% \(/.test(line));
  if (code === 0) return { version: JSON.parse(stdout).version, notes: lines.sort() };
  return { refusal: lines.slice(lines.findIndex((line) => line.startsWith("error: "))) };
}

/**
 * `client.publish`, which the Python command then does again, with the same version and notes or the same refusal.
 * With the `key` of another account, it has to send the bytes too.
 */
export async function publishByBoth({ client, cli }, source, model, { key, ...options } = {}) {
  const notes = [];
  const publishing = client.publish(source, model, { ...options, onNote: (note) => notes.push(note) });
  const expected = await publishing.then(
    ({ version }) => ({ version, notes: notes.toSorted() }),
    ({ message, hint }) => ({ refusal: [`error: ${message}`, ...(hint ? [`hint: ${hint}`] : [])] }),
  );
  // Only the library can be made to change a file at a given moment.
  if (has.clients && !options.onProgress) {
    const variables = { ...cli.env, ...(key && { WARMSTART_KEY: key }) };
    // Soft, since a caller that expects a refusal would take this failure for one.
    expect.soft(await byPython(variables, source, model, options), "the Python client").toEqual(expected);
  }
  return { ...(await publishing), notes };
}
