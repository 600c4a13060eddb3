import type { IncomingMessage, Server, ServerResponse } from "node:http";
import { Server as Listener } from "node:net";
import { waitAtMost } from "../../../protocol/waiting.ts";
import type { Clients } from "./clients.ts";

/** Time for a request that is already on its way over an idle connection to arrive. */
const CLOSE_IDLE_EVERY_MS = 250;

/**
 * Takes no new connection, and gives the requests in progress `ms` to end. Says how many it then cut off. Node's own
 * `close` takes a connection for idle once its reply has been handed over, and so cuts off the end that a slow client
 * has yet to read.
 */
export async function drain(server: Server, clients: Clients, ms: number): Promise<number> {
  const unfinished = (): ServerResponse[] => clients.connections.flatMap(({ replies }) => replies);
  const onRequest = (_: IncomingMessage, reply: ServerResponse): void => closeAfter(reply);
  server.prependListener("request", onRequest).prependListener("checkContinue", onRequest);
  unfinished().forEach(closeAfter);
  const closing = setInterval(() => {
    for (const { socket, replies } of clients.connections) if (replies.length === 0) socket.destroy();
  }, CLOSE_IDLE_EVERY_MS);
  await waitAtMost(ms, new Promise((closed) => Listener.prototype.close.call(server, closed)));
  clearInterval(closing);
  const cut = unfinished().length;
  server.close().closeAllConnections();
  return cut;
}

function closeAfter(reply: ServerResponse): void {
  if (!reply.headersSent) reply.setHeader("connection", "close");
}
