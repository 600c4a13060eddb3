import { once, setMaxListeners } from "node:events";
import http from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { MAX_REPLY_BYTES, MAX_REPLY_HEADER_BYTES } from "../limits.ts";
import { Route, type RouteOptions } from "./dial.ts";

export interface Reply {
  status: number;
  headers: http.IncomingHttpHeaders;
  text: string;
}

export interface Outgoing {
  method: string;
  url: URL;
  headers: http.OutgoingHttpHeaders;
  /** Each piece has been sent before the next is asked for, so they can all be one buffer. */
  body?: Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
  silenceMs: number;
  signal?: AbortSignal;
}

/** Nothing was sent or received for `silenceMs`. */
export class Silence extends Error {}

/** How often a connection that is kept open is checked, and the pause between two tries to open one. */
const KEEPING_MS = { check: 250, retry: 5000 };

/** Keeps the connections to one origin alive, and opens them by its route. */
class DialingAgent extends http.Agent {
  /** Opened ahead of any request. */
  #spare: Socket | undefined;

  constructor(readonly route: Route) {
    super({ keepAlive: true });
  }

  override createConnection(_options: unknown, done: (error: Error | null, socket: Duplex) => void): undefined {
    const fail = done as (error: Error) => void;
    const spare = this.#spare;
    this.#spare = undefined;
    if (spare?.writable) done(null, spare.removeAllListeners("data").ref());
    else this.route.dial().then((socket) => done(null, socket), fail);
    return undefined;
  }

  /** Whether a request would go out at once. */
  get isConnected(): boolean {
    return [this.#spare, ...Object.values(this.freeSockets).flat()].some((socket) => socket?.writable);
  }

  async openSpare(signal: AbortSignal): Promise<void> {
    const socket = await this.route.dial({ signal });
    // Anything that a server sends before a request means that it is closing the connection.
    const drop = (): Socket => socket.destroy();
    this.#spare?.destroy();
    this.#spare = socket.on("data", drop).on("error", drop).unref();
  }
}

/** Sends requests with Node's own client: calls to the API, uploads, and an import's reads. */
export class Requester {
  readonly #agents = new Map<string, DialingAgent>();

  constructor(private readonly options: RouteOptions = {}) {}

  #agentFor(url: URL): DialingAgent {
    const agent = this.#agents.get(url.origin) ?? new DialingAgent(new Route(url, this.options));
    this.#agents.set(url.origin, agent);
    return agent;
  }

  /** A GET whose reply the caller streams. */
  open(url: URL, headers: http.OutgoingHttpHeaders, silenceMs: number): Promise<http.IncomingMessage> {
    return new Promise((resolve, reject) => {
      const request = this.#begin({ method: "GET", url, headers, silenceMs });
      request
        .on("response", resolve)
        .on("error", reject)
        .setTimeout(silenceMs, () => request.destroy(new Silence(`no answer for ${silenceMs / 1000} s`)))
        .end();
    });
  }

  /** Replaces the connection to an origin whenever it has closed, until the function that this gives is called. */
  keepConnected(url: URL): () => void {
    const agent = this.#agentFor(url);
    const stopping = new AbortController();
    const check = async (): Promise<void> => {
      const { isConnected } = agent;
      if (!isConnected) await agent.openSpare(stopping.signal).catch(() => {});
      if (!stopping.signal.aborted)
        timer = setTimeout(check, isConnected ? KEEPING_MS.check : KEEPING_MS.retry).unref();
    };
    let timer = setTimeout(check, KEEPING_MS.check).unref();
    return () => {
      clearTimeout(timer);
      stopping.abort();
    };
  }

  /**
   * Hands a small request to the kernel if a connection is open, and otherwise drops it. It never waits for the
   * network, never fails, and leaves nothing that keeps the process alive.
   */
  async sendAndLeave(outgoing: Omit<Outgoing, "body">, body: Uint8Array): Promise<void> {
    if (!this.#agentFor(outgoing.url).isConnected) return;
    const request = this.#begin(outgoing);
    const timer = setTimeout(() => request.destroy(), outgoing.silenceMs).unref();
    request.on("error", () => {}).on("close", () => clearTimeout(timer));
    // With no listener for it, the answer is read and thrown away.
    request.on("socket", (socket) => socket.unref()).end(body);
    await once(request, "socket").catch(() => {});
  }

  #begin({ method, url, headers, signal }: Omit<Outgoing, "body">): http.ClientRequest {
    const agent = this.#agentFor(url);
    const { path, headers: common } = agent.route.address(url);
    return http.request({
      agent,
      method,
      path,
      headers: { ...headers, ...common },
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
      signal,
    });
  }

  send(outgoing: Outgoing): Promise<Reply> {
    const { body = [], silenceMs, signal } = outgoing;
    // All the parts in flight listen to one signal.
    if (signal) setMaxListeners(0, signal);
    const request = this.#begin(outgoing);
    const silence = setTimeout(() => request.destroy(new Silence(`no answer for ${silenceMs / 1000} s`)), silenceMs);
    const reply = new Promise<Reply>((resolve, reject) => {
      request.on("error", reject).on("response", (response) => readReply(response).then(resolve, reject));
    });
    // A store may refuse before it has read the body. Either way the buffer is free once the writing has ended.
    const end = (): void => {
      clearTimeout(silence);
      if (!request.writableEnded) request.destroy();
    };
    return writeBody(request, body, reply.then(end, end), silence).then(() => reply);
  }
}

async function writeBody(
  request: http.ClientRequest,
  body: NonNullable<Outgoing["body"]>,
  ended: Promise<unknown>,
  silence: NodeJS.Timeout,
): Promise<void> {
  try {
    for await (const piece of body) {
      await Promise.race([new Promise((sent) => request.write(piece, sent)), ended]);
      if (request.destroyed) return;
      silence.refresh();
    }
    request.end();
  } catch (error) {
    request.destroy();
    throw error;
  }
}

async function readReply(response: http.IncomingMessage): Promise<Reply> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of response) {
    bytes += piece.length;
    if (bytes > MAX_REPLY_BYTES) throw new Error(`the reply is longer than ${MAX_REPLY_BYTES / 2 ** 20} MiB`);
    pieces.push(piece);
  }
  return { status: response.statusCode ?? 0, headers: response.headers, text: Buffer.concat(pieces).toString() };
}

const LONGEST_RETRY_AFTER_MS = 30_000;

/** How long a `Retry-After` asks for, up to a limit. */
export function retryAfterMs(header: string | undefined): number {
  return Math.min(Number(header) * 1000 || 0, LONGEST_RETRY_AFTER_MS);
}
