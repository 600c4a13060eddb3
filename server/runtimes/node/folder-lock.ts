import { once } from "node:events";
import { mkdir, realpath, rm, stat } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";

/** The system cuts a socket's path short at about this length. */
const MAX_SOCKET_PATH = 100;
const SETTLE_MS = 200;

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
