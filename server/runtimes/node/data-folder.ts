import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { link, mkdir, readFile, realpath, rm, stat, writeFile } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";
import { checkSecret, type SecretName } from "../../core/accounts/installation.ts";
import type { Settings } from "./context.ts";

type KeptSecret = Extract<SecretName, "WARMSTART_ADMIN_KEY" | "WARMSTART_SECRET">;

export const SECRET_FILES: Record<KeptSecret, string> = {
  WARMSTART_ADMIN_KEY: "operator.key",
  WARMSTART_SECRET: "secret.key",
};

/** The system cuts a socket's path short at about this length. */
const MAX_SOCKET_PATH = 100;
const SETTLE_MS = 200;

/** The variable's value or, where it is unset, the one in the data folder, if it has one. */
export async function findSecret({ environment, data }: Settings, name: KeptSecret): Promise<string | undefined> {
  const kept = environment[name] || (await readFile(join(data, SECRET_FILES[name]), "utf8").catch(ignoring("ENOENT")));
  return kept === undefined ? undefined : checkSecret(name, kept);
}

/** The variable's value or, where it is unset, one that is made once and kept in the data folder. */
export async function findOrMakeSecret(settings: Settings, name: KeptSecret): Promise<string> {
  const { data } = settings;
  const kept = await findSecret(settings, name);
  if (kept !== undefined) return kept;
  const file = join(data, SECRET_FILES[name]);
  // Linked into place whole, so that processes which start together agree on one value.
  const draft = `${file}.${randomBytes(6).toString("hex")}`;
  await mkdir(data, { recursive: true, mode: 0o700 });
  await writeFile(draft, `${randomBytes(32).toString("hex")}\n`, { mode: 0o600, flush: true });
  await link(draft, file).catch(ignoring("EEXIST"));
  await rm(draft);
  return checkSecret(name, await readFile(file, "utf8"));
}

/**
 * Keeps a second process out of the embedded database, and gives the function that unlocks. The lock is a listening
 * socket: it dies with its process, and it answers even while the database has the event loop.
 */
export async function lockDataFolder(data: string): Promise<() => void> {
  await mkdir(data, { recursive: true, mode: 0o700 });
  const inside = join(await realpath(data), "lock.sock");
  const path =
    Buffer.byteLength(inside) <= MAX_SOCKET_PATH
      ? inside
      : join(tmpdir(), `warmstart-${sha256Hex(inside).slice(0, 16)}.sock`);
  let server = await listenOn(path);
  if (!server && !(await answers(path))) {
    await rm(path, { force: true });
    server = await listenOn(path);
    // Another process may have found the same dead socket, and be about to remove this one in its place.
    const identity = (): Promise<unknown> =>
      stat(path, { bigint: true }).then(({ ino, ctimeNs }) => `${ino} ${ctimeNs}`, ignoring("ENOENT"));
    const ours = await identity();
    await sleep(SETTLE_MS);
    if ((await identity()) !== ours) server = undefined;
  }
  if (server) return server.close.bind(server);
  const hint = "Stop it, use another --data folder, or set DATABASE_URL to share a Postgres.";
  throw new WarmstartError("in_use", `Another process is using the embedded database in ${data}.`, hint);
}

async function listenOn(path: string): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy())
    .listen(path)
    .unref();
  return once(server, "listening").then(() => server, ignoring("EADDRINUSE"));
}

/** Only a refusal proves that the socket's process is dead. */
async function answers(path: string): Promise<boolean> {
  const socket = connect(path);
  const problem = await once(socket, "connect").then(() => undefined, codeOf);
  socket.destroy();
  return problem !== "ECONNREFUSED";
}
