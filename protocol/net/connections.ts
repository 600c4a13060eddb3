import { validateHeaderName, validateHeaderValue } from "node:http";
import type { Socket } from "node:net";
import { type Reader, Route, type RouteOptions } from "./dial.ts";
import { type Receiver, ReplyParser } from "./reply-parser.ts";

interface Connection {
  socket: Socket;
  /** Set while a request is on it. */
  exchange?: Reader & { onEnd(error?: Error): void };
}

/** The server closed a kept-alive connection just as it was used again, so the request is sent again on a new one. */
class StaleConnection extends Error {}

interface Request {
  method: "GET" | "PUT";
  url: URL;
  headers: Record<string, string>;
  body?: Buffer;
}

function requestBytes(route: Route, { method, url, headers: given, body }: Request): Buffer {
  const { path, headers } = route.address(url);
  const lines = Object.entries({ ...headers, ...given }).map(([name, value]) => {
    validateHeaderName(name);
    validateHeaderValue(name, value);
    return `${name}: ${value}\r\n`;
  });
  const head = Buffer.from(`${method} ${path} HTTP/1.1\r\n${lines.join("")}\r\n`, "latin1");
  return body ? Buffer.concat([head, body]) : head;
}

/**
 * A lean HTTP client for reading weights: it sends GETs over kept-alive connections, and has each reply's bytes read
 * straight into the receiver's buffer. Node's own clients allocate one for every read, and take ten times the processor.
 */
export class Connections {
  readonly #routes = new Map<string, Route>();
  readonly #idle = new Map<string, Connection[]>();
  readonly #open = new Set<Connection>();
  #isPaused = false;

  constructor(private readonly options: RouteOptions = {}) {}

  /** Ends when the reply has. If the receiver throws or the signal aborts, the connection is closed. */
  get(url: URL, headers: Record<string, string>, receiver: Receiver, signal: AbortSignal): Promise<void> {
    return this.send({ method: "GET", url, headers }, receiver, signal);
  }

  /** The same for any request that may be sent twice, and whose body is small. */
  async send(request: Request, receiver: Receiver, signal: AbortSignal): Promise<void> {
    const { url } = request;
    const route = this.#routes.get(url.origin) ?? new Route(url, this.options);
    this.#routes.set(url.origin, route);
    const sent = requestBytes(route, request);
    const kept = this.#idle.get(url.origin)?.pop();
    try {
      if (kept && !kept.socket.destroyed) return await this.#exchange(kept, url, sent, receiver, signal);
    } catch (error) {
      if (!(error instanceof StaleConnection)) throw error;
    }
    return this.#exchange(await this.#connect(route, url, signal), url, sent, receiver, signal);
  }

  /** While paused nothing is read, so TCP slows the senders down. */
  setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused) return;
    this.#isPaused = isPaused;
    for (const { socket } of this.#open) isPaused ? socket.pause() : socket.resume();
  }

  close(): void {
    for (const { socket } of this.#open) socket.destroy();
  }

  async #connect(route: Route, url: URL, signal: AbortSignal): Promise<Connection> {
    let connection: Connection | undefined;
    const reader: Reader = {
      space: () => connection?.exchange?.space(),
      onBytes: (bytes) => (connection?.exchange ? connection.exchange.onBytes(bytes) : connection?.socket.destroy()),
    };
    const socket = await route.dial({ reader, signal });
    const opened: Connection = { socket };
    connection = opened;
    this.#open.add(opened);
    if (this.#isPaused) socket.pause();
    socket.on("error", (error) => opened.exchange?.onEnd(error));
    socket.on("close", () => {
      this.#open.delete(opened);
      this.#idle.set(url.origin, this.#idle.get(url.origin)?.filter((other) => other !== opened) ?? []);
      opened.exchange?.onEnd();
    });
    return opened;
  }

  #exchange(connection: Connection, url: URL, sent: Buffer, receiver: Receiver, signal: AbortSignal): Promise<void> {
    const parser = new ReplyParser(receiver);
    let hasHeard = false;
    return new Promise((resolve, reject) => {
      const settle = (error?: unknown): void => {
        connection.exchange = undefined;
        signal.removeEventListener("abort", onAbort);
        if (error || !parser.isReusable || receiver.isWorthKeeping?.() === false) connection.socket.destroy();
        else this.#idle.set(url.origin, [...(this.#idle.get(url.origin) ?? []), connection]);
        // An idle connection does not keep the process alive.
        connection.socket.unref();
        if (!this.#isPaused) connection.socket.resume();
        if (error) reject(error);
        else resolve();
      };
      const feed = (step: () => void): void => {
        try {
          step();
          if (parser.isDone && connection.exchange) settle();
        } catch (error) {
          settle(error);
        }
      };
      const onAbort = (): void => settle(signal.reason);
      connection.exchange = {
        space: () => parser.space(),
        onBytes(bytes) {
          hasHeard = true;
          feed(() => parser.push(bytes));
        },
        onEnd(error) {
          if (!hasHeard) settle(new StaleConnection(error?.message ?? "the connection ended with no reply"));
          else if (error) settle(error);
          else feed(() => parser.close());
        },
      };
      const { exchange, socket } = connection;
      receiver.connected?.({
        pause: () => connection.exchange === exchange && socket.pause(),
        resume: () => connection.exchange === exchange && socket.resume(),
      });
      signal.addEventListener("abort", onAbort);
      if (signal.aborted) onAbort();
      else connection.socket.ref().write(sent);
    });
  }
}
