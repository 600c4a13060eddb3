import { has } from "./available.ts";

/** The clients that every scenario of a pull is run with. */
export const PULLERS = ["TypeScript", ...(has.clients ? ["Python"] : [])];

/** `client.pull`, done by a command line. Its error has the command's text, and no code. */
export function pullBy(cli) {
  return async (dir, { onNote, onProgress: _, ...options }) => {
    const flags = Object.entries(options).flatMap(([name, values]) =>
      [values ?? []]
        .flat()
        .flatMap((value) => [
          `--${name.replace("cacheSize", "cache-size")}`,
          ...(value === true ? [] : [String(value)]),
        ]),
    );
    const { code, stdout, stderr } = await cli.run(["pull", dir, ...flags, "--json"]);
    if (code !== 0) throw new Error(stderr.includes("Traceback") ? "It crashed." : stderr, { cause: stderr });
    for (const line of stderr.split("\n").filter(Boolean)) onNote?.(line);
    return JSON.parse(stdout);
  };
}
