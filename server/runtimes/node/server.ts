import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { Duplex } from "node:stream";
import { getRequestListener } from "@hono/node-server";
import { createApp } from "../../../functions/app.ts";
import { readyRefusals } from "../../../functions/unknown-keys.ts";
import { codeOf, messageOf, Refusal, WarmstartError } from "../../../protocol/errors.ts";
import { MAX_REQUEST_HEADER_BYTES } from "../../../protocol/limits.ts";
import type { Context } from "../../core/context.ts";
import type { ByteStream } from "../../stores/store.ts";
import { Clients, FOLLOWERS_SHARE, mostConnections } from "./clients.ts";
import { drain } from "./drain.ts";
import { Triage } from "./triage.ts";

/** Longer than a load balancer's usual 60 s, so that it is never the service that closes a connection in use. */
const KEEP_ALIVE_MS = 75_000;

interface Listening {
  host: string;
  port: number;
  /** The most to keep open. Left out, it follows from the limit on open files. */
  connections?: number;
}

export interface Serving {
  url: string;
  clients: Clients;
  drain(ms: number): Promise<number>;
}

export async function serve(ctx: Context, { host, port, connections }: Listening): Promise<Serving> {
  const app = createApp();
  // An S3 upload with `Expect: 100-continue` is told to continue only once its body is read, so a refusal comes first.
  const unanswered = new WeakSet<object>();
  const listener = getRequestListener((request, { incoming, outgoing }) => {
    const body = (): ByteStream => {
      if (unanswered.delete(incoming)) outgoing.writeContinue();
      // Node's web streams would buffer a large body, and a handler that refuses one must still be able to answer.
      return incoming.iterator({ destroyOnReturn: false });
    };
    const { socket } = incoming;
    return app.fetch(request, {
      ctx,
      target: incoming.url,
      address: socket.remoteAddress,
      body,
      onTrusted: () => clients.trust(socket),
      hangUp: () => outgoing.destroy(),
    });
  });
  const server = createServer({
    keepAliveTimeout: KEEP_ALIVE_MS,
    maxHeaderSize: MAX_REQUEST_HEADER_BYTES,
    // `Clients` goes by progress instead, since 5 GiB on a slow link take longer than any deadline worth having.
    requestTimeout: 0,
    headersTimeout: 0,
  });
  const most = connections ?? (await mostConnections());
  const clients = new Clients(server, most, ctx.memory.traffic);
  ctx.memory.watches.mostHeld = Math.floor(most * FOLLOWERS_SHARE);
  const triage = new Triage(ctx, await readyRefusals());
  const answer = (incoming: IncomingMessage, outgoing: ServerResponse): void =>
    clients.inTurn(outgoing, ({ wasLastRequestTrusted }) => {
      const route = (): void => void listener(incoming, outgoing);
      if (wasLastRequestTrusted) route();
      else triage.admit(incoming, outgoing, route);
    });
  server.on("request", answer);
  server.on("clientError", refuseUnreadable);
  server.on("checkContinue", (incoming, outgoing) => {
    const hasFile = incoming.method === "PUT" && incoming.headers["content-length"] !== "0";
    if (hasFile && incoming.headers.authorization?.startsWith("AWS")) unanswered.add(incoming);
    else outgoing.writeContinue();
    answer(incoming, outgoing);
  });
  server.listen({ host, port, backlog: 4096 });
  await once(server, "listening").catch((error: unknown) => {
    const message = `Cannot listen on ${host}:${port}: ${messageOf(error)}`;
    throw new WarmstartError("unavailable", message, "Choose another --port.");
  });
  const stop = (ms: number): Promise<number> => {
    ctx.memory.watches.isClosed = true;
    return drain(server, clients, ms);
  };
  return { url: urlOf(server), clients, drain: stop };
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
      ? new Refusal("headers_too_large", tooLarge).toProblem()
      : new Refusal("invalid", `The request is not well-formed HTTP (${code}).`).toProblem();
  const body = JSON.stringify(problem);
  const head = ["content-type: application/problem+json", `content-length: ${body.length}`, "connection: close"];
  socket.end([`HTTP/1.1 ${problem.status} ${STATUS_CODES[problem.status]}`, ...head, "", body].join("\r\n"));
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}
