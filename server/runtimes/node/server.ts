import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from "node:http";
import { type AddressInfo, Server as Listener, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { getRequestListener } from "@hono/node-server";
import { createApp } from "../../../functions/app.ts";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { MAX_REQUEST_HEADER_BYTES } from "../../../protocol/limits.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import type { Context } from "../../core/context.ts";
import type { ByteStream } from "../../stores/store.ts";

/** Longer than a load balancer's usual 60 s, so that it is never the service that closes a connection in use. */
const KEEP_ALIVE_MS = 75_000;

/** One request of the S3 API can bring 5 GiB. */
const LONGEST_REQUEST_MS = 4 * 3600_000;

export interface Serving {
  url: string;
  drain: Drain;
}

export async function serve(ctx: Context, { host, port }: { host: string; port: number }): Promise<Serving> {
  const app = createApp();
  // An S3 upload with `Expect: 100-continue` is told to continue only once its body is read, so a refusal comes first.
  const unanswered = new WeakSet<object>();
  const listener = getRequestListener((request, { incoming, outgoing }) => {
    const body = (): ByteStream => {
      if (unanswered.delete(incoming)) outgoing.writeContinue();
      // Node's web streams would buffer a large body, and a handler that refuses one must still be able to answer.
      return incoming.iterator({ destroyOnReturn: false });
    };
    const address = incoming.socket.remoteAddress;
    return app.fetch(request, { ctx, target: incoming.url, address, body, hangUp: () => outgoing.destroy() });
  });
  const server = createServer(
    { keepAliveTimeout: KEEP_ALIVE_MS, requestTimeout: LONGEST_REQUEST_MS, maxHeaderSize: MAX_REQUEST_HEADER_BYTES },
    listener,
  );
  server.on("clientError", refuseUnreadable);
  server.on("checkContinue", (incoming, outgoing) => {
    const hasFile = incoming.method === "PUT" && incoming.headers["content-length"] !== "0";
    if (hasFile && incoming.headers.authorization?.startsWith("AWS")) unanswered.add(incoming);
    else outgoing.writeContinue();
    void listener(incoming, outgoing);
  });
  const drain = new Drain(server);
  server.listen({ host, port, backlog: 4096 });
  await once(server, "listening").catch((error: unknown) => {
    const message = `Cannot listen on ${host}:${port}: ${messageOf(error)}`;
    throw new WarmstartError("unavailable", message, "Choose another --port.");
  });
  return { url: urlOf(server), drain };
}

function urlOf(server: Server): string {
  const { address, port } = server.address() as AddressInfo;
  const host = ["0.0.0.0", "::"].includes(address) ? "127.0.0.1" : address;
  return `http://${host.includes(":") ? `[${host}]` : host}:${port}`;
}

/** Long enough for the client to read the answer. Closing with bytes unread would reset the connection under it. */
const LINGER_MS = 1000;

/** Answers what Node's parser gives up on. Left to itself, Node sends a status and no reason. */
function refuseUnreadable(error: Error, socket: Duplex): void {
  if (socket.writableEnded) return;
  const code = codeOf(error) ?? "";
  // A reply may be half sent, and nothing can be put inside that.
  const isReplying = (socket as Socket & { _httpMessage?: { headersSent: boolean } })._httpMessage?.headersSent;
  if (!code.startsWith("HPE_") || !socket.writable || isReplying) return void socket.destroy();
  const tooLarge = `A request's address and headers hold ${MAX_REQUEST_HEADER_BYTES / 1024} KiB at most.`;
  const problem =
    code === "HPE_HEADER_OVERFLOW"
      ? new WarmstartError("headers_too_large", tooLarge).toProblem()
      : new WarmstartError("invalid", `The request is not well-formed HTTP (${code}).`).toProblem();
  const body = JSON.stringify(problem);
  const head = ["content-type: application/problem+json", `content-length: ${body.length}`, "connection: close"];
  socket.end([`HTTP/1.1 ${problem.status} ${STATUS_CODES[problem.status]}`, ...head, "", body].join("\r\n"));
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}

/** Time for a request that is already on its way over an idle connection to arrive. */
const SWEEP_EVERY_MS = 250;

/**
 * Closes a server without failing a request. Node's own `close` takes a connection for idle once its reply has been
 * handed over, and so cuts off the end that a slow client has yet to read.
 */
class Drain {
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
      if (this.#hasBegun) closeAfter(reply);
      this.#replies.get(socket)?.add(reply);
      reply.once("close", () => this.#replies.get(socket)?.delete(reply));
    };
    server.prependListener("request", track).prependListener("checkContinue", track);
  }

  /** Takes no new connection, and gives the requests in progress `ms` to end. Says how many it then cut off. */
  async run(ms: number): Promise<number> {
    this.#hasBegun = true;
    this.#unfinished().forEach(closeAfter);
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

function closeAfter(reply: ServerResponse): void {
  if (!reply.headersSent) reply.setHeader("connection", "close");
}
