import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";

/** A Python process that keeps its names from one call to the next, so that tests share its imports. */
export function pythonSession(environment, env) {
  const child = spawn(`${PYTHON_ENVIRONMENTS[environment]}/bin/python`, ["test/support/session.py"], {
    env,
    stdio: "pipe pipe pipe pipe".split(" "),
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (text) => {
      output += text;
    });
  }
  const closed = once(child, "close");
  const lines = createInterface(child.stdio[3])[Symbol.asyncIterator]();
  return {
    child,
    output: () => output,

    /** Gives the value of the code's last expression. `values` become its variables. */
    async run(code, values = {}) {
      const indent = /^\n( *)/.exec(code)?.[1] ?? "";
      child.stdin.write(`${JSON.stringify([code.replaceAll(`\n${indent}`, "\n"), values])}\n`);
      const { value: line } = await lines.next();
      if (!line) throw new Error(`Python has ended: ${output}`);
      const { value, error, trace } = JSON.parse(line);
      if (error) throw new Error(error, { cause: new Error(trace) });
      return value;
    },

    /** Lets it exit as a program does, and gives its exit status. */
    async end() {
      child.stdin.end();
      return (await closed)[0];
    },
  };
}
