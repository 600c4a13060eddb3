import type { IncomingMessage, Server, ServerResponse } from "node:http";
import { Server as Listener, type Socket } from "node:net";
import { waitAtMost } from "../../../protocol/waiting.ts";

/** Time for a request that is already on its way over an idle connection to arrive. */
const SWEEP_EVERY_MS = 250;

/**
 * Closes a server without failing a request. Node's own `close` takes a connection for idle once its reply has been
 * handed over, and so cuts off the end that a slow client has yet to read.
 */
export class Drain {
  /** Each connection's replies that have not left the process. */
  readonly #replies = new Map<Socket, Set<ServerResponse>>();
  #hasBegun = false;

  /** Make it before the server listens, and after it has a listener for `checkContinue`. */
  constructor(private readonly server: Server) {
    server.on("connection", (socket: Socket) => {
      this.#replies.set(socket, new Set());
      socket.once("close", () => this.#replies.delete(socket));
    });
    const track = ({ socket }: IncomingMessage, reply: ServerResponse): void => {
      if (this.#hasBegun) makeLast(reply);
      this.#replies.get(socket)?.add(reply);
      reply.once("close", () => this.#replies.get(socket)?.delete(reply));
    };
    server.prependListener("request", track).prependListener("checkContinue", track);
  }

  /** Takes no new connection, and gives the requests in progress `ms` to end. Says how many it then cut off. */
  async run(ms: number): Promise<number> {
    this.#hasBegun = true;
    this.#unfinished().forEach(makeLast);
    const sweep = setInterval(() => {
      for (const [socket, replies] of this.#replies) if (replies.size === 0) socket.destroy();
    }, SWEEP_EVERY_MS);
    await waitAtMost(ms, new Promise((closed) => Listener.prototype.close.call(this.server, closed)));
    clearInterval(sweep);
    const cut = this.#unfinished().length;
    this.server.close().closeAllConnections();
    return cut;
  }

  #unfinished(): ServerResponse[] {
    return [...this.#replies.values()].flatMap((replies) => [...replies]);
  }
}

function makeLast(reply: ServerResponse): void {
  if (!reply.headersSent) reply.setHeader("connection", "close");
}
