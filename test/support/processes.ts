import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { sleep } from "../../protocol/waiting.ts";

export interface Finished {
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface Running {
  child: ChildProcess;
  /** Both streams so far. */
  output(): string;
  finished: Promise<Finished>;
  stop(signal?: NodeJS.Signals): Promise<Finished>;
}

/** Those that `launch` started, and that still run. */
export const children = new Set<ChildProcess>();

export function launch(program: string, args: string[], options: SpawnOptions & { input?: string } = {}): Running {
  const child = spawn(program, args, { ...options, stdio: "pipe" });
  children.add(child.on("close", () => children.delete(child)));
  const seen = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text: string) => {
      seen[name] += text;
    });
  }
  child.stdin.on("error", () => {}).end(options.input);
  const finished = once(child, "close").then(([code]): Finished => ({ code, ...seen }));
  const stop = (signal: NodeJS.Signals = "SIGTERM"): Promise<Finished> => {
    child.kill(signal);
    return finished;
  };
  return { child, output: () => seen.stdout + seen.stderr, finished, stop };
}

export async function succeed(program: string, args: string[], options: SpawnOptions = {}): Promise<string> {
  const { code, stdout, stderr } = await launch(program, args, options).finished;
  if (code !== 0) throw new Error(`${program} ${args.join(" ")} ended with ${code}: ${stderr}${stdout}`);
  return stdout;
}

/** Below those that the system hands out by itself, so that no outgoing connection takes one. */
const PORTS = { first: 10_000, lanes: 8, perLane: 2750 };
const LANE_START = PORTS.first + (Number(process.env.VITEST_POOL_ID ?? 0) % PORTS.lanes) * PORTS.perLane;
let portsTried = Math.floor(Math.random() * PORTS.perLane);

/** A port may stay unbound for a while, so none is given twice, and test files that run at once have a lane each. */
export async function freePort(): Promise<number> {
  for (;;) {
    const server = createServer().listen(LANE_START + (portsTried++ % PORTS.perLane), "127.0.0.1");
    if (
      !(await once(server, "listening").then(
        () => true,
        () => false,
      ))
    )
      continue;
    const { port } = server.address() as AddressInfo;
    await new Promise((closed) => server.close(closed));
    return port;
  }
}

/** Gives the first truthy result. A throw counts as "not yet". */
export async function until<T>(what: string, look: () => T | Promise<T>, timeoutMs = 60_000): Promise<NonNullable<T>> {
  let last: unknown = "";
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(40)) {
    try {
      const result = await look();
      if (result) return result;
    } catch (error) {
      last = error;
    }
  }
  throw new Error(`Timed out waiting until ${what}. ${last}`);
}

/** Waits for a server to be ready, and shows its output if it never is. */
export async function ready(server: Running, what: string, look: () => Promise<unknown>): Promise<void> {
  let hasEnded = false;
  void server.finished.then(() => {
    hasEnded = true;
  });
  const isUp = await until(what, async () => hasEnded || (await look())).then(
    () => !hasEnded,
    () => false,
  );
  if (!isUp)
    throw new Error(
      `It never happened that ${what}:\n${(await server.stop("SIGKILL")).stdout}${server.output().slice(-3000)}`,
    );
}
