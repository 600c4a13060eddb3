import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { unescape as percentDecoded } from "node:querystring";
import tls from "node:tls";
import { connectToAny } from "./addresses.ts";
import { hostOf, portOf, proxyFor } from "./proxies.ts";

/** Longer than a download's limit on silence, so that a download counts a host which drops packets as stalled. */
const CONNECT_MS = 15_000;

/** Large enough that a fast link costs few calls, and small enough to stay in the processor's cache. */
const SCRATCH_BYTES = 256 * 1024;

/** Sockets share this, since each is done with it before the next reads. */
let scratch: Buffer | undefined;

/** Takes the place of `data` events. Their new buffer for every read is what makes Node's own clients slow. */
export interface Reader {
  /** Where the next read should land, if the reader has a place for it. */
  space(): Buffer | undefined;
  /** Bytes that are not in the reader's own space are valid only during the call. */
  onBytes(bytes: Buffer): void;
}

export interface RouteOptions {
  /** Pays no heed to `HTTP_PROXY` and `HTTPS_PROXY`. */
  isDirect?: boolean;
  /** Takes the place of the system's resolver. */
  lookup?: net.LookupFunction;
}

/** Some gateways refuse a request without one. */
const USER_AGENT = "warmstart";

/** The way to one origin: straight there, or through the proxy that the environment names when this is made. */
export class Route {
  readonly #origin: URL;
  readonly #lookup: net.LookupFunction | undefined;
  readonly #proxy: URL | undefined;
  /** Why the proxy cannot be used. Dialling fails with it, so callers report it as they do any failure to connect. */
  readonly #problem: unknown;

  constructor({ origin }: URL, { isDirect, lookup }: RouteOptions) {
    this.#origin = new URL(origin);
    this.#lookup = lookup;
    try {
      this.#proxy = isDirect ? undefined : proxyFor(this.#origin, process.env);
    } catch (error) {
      this.#problem = error;
    }
  }

  /** What a request's first line asks for, and the headers that all requests have. A proxy reads those of plain HTTP. */
  address(url: URL): { path: string; headers: Record<string, string> } {
    const forwarder = isSecure(url) ? undefined : this.#proxy;
    return {
      path: (forwarder ? url.origin : "") + url.pathname + url.search,
      headers: { host: url.host, "user-agent": USER_AGENT, ...(forwarder && loginTo(forwarder)) },
    };
  }

  /** Opens a connection, with TLS for https. */
  async dial({ reader, signal }: { reader?: Reader; signal?: AbortSignal } = {}): Promise<net.Socket> {
    if (this.#problem) throw this.#problem;
    const [origin, proxy] = [this.#origin, this.#proxy];
    const attempt = new AbortController();
    const giveUp = (): void =>
      attempt.abort(new Error(`no connection to ${(proxy ?? origin).host} within ${CONNECT_MS / 1000} s`));
    const timer = setTimeout(giveUp, CONNECT_MS);
    signal?.addEventListener("abort", giveUp);
    try {
      const socket =
        proxy && isSecure(origin)
          ? await tunnel(proxy, origin, attempt.signal, reader)
          : await connect(proxy ?? origin, attempt.signal, reader, proxy ? undefined : this.#lookup);
      return socket.setNoDelay(true);
    } catch (error) {
      throw attempt.signal.reason ?? error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
    }
  }
}

function isSecure(url: URL): boolean {
  return url.protocol === "https:";
}

function serverNameOf(url: URL): string | undefined {
  return net.isIP(hostOf(url)) ? undefined : url.hostname;
}

function loginTo({ username, password }: URL): Record<string, string> {
  const login = Buffer.from(percentDecoded(`${username}:${password}`)).toString("base64");
  return username || password ? { "proxy-authorization": `Basic ${login}` } : {};
}

async function connect(
  url: URL,
  signal: AbortSignal,
  reader?: Reader,
  lookup?: net.LookupFunction,
): Promise<net.Socket> {
  const port = portOf(url);
  const open = (host: string): net.Socket => {
    const target = { host, port, onread: reader && readingInto(reader) };
    return isSecure(url) ? tls.connect({ ...target, servername: serverNameOf(url) }) : net.connect(target);
  };
  const socket = await connectToAny({ host: hostOf(url), port, lookup }, open, signal);
  return isSecure(url) ? secured(socket, signal) : socket;
}

async function secured(socket: net.Socket, signal: AbortSignal): Promise<net.Socket> {
  try {
    await once(socket, "secureConnect", { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

async function tunnel(proxy: URL, target: URL, signal: AbortSignal, reader?: Reader): Promise<net.Socket> {
  const path = `${target.hostname}:${portOf(target)}`;
  const headers = { host: path, "user-agent": USER_AGENT, ...loginTo(proxy) };
  const via = await connect(proxy, signal);
  const request = http.request({ method: "CONNECT", path, headers, signal, createConnection: () => via }).end();
  const [{ statusCode }] = (await once(request, "connect")) as [http.IncomingMessage];
  if (statusCode !== 200) {
    via.destroy();
    throw new Error(`the proxy ${proxy.host} answered ${statusCode}`);
  }
  const socket = tls.connect({ socket: via, host: hostOf(target), servername: serverNameOf(target) });
  // TLS over a socket that is already open cannot read into the reader's space.
  if (reader) socket.on("data", reader.onBytes);
  return secured(socket, signal);
}

function readingInto({ space, onBytes }: Reader): net.OnReadOpts {
  scratch ??= Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  const shared = scratch;
  return {
    buffer: () => space() ?? shared,
    callback(length, buffer) {
      onBytes(Buffer.from(buffer.buffer, buffer.byteOffset, length));
      return true;
    },
  };
}
