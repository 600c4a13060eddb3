import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { getProxyForUrl } from "proxy-from-env";

/** Longer than a download waits for silence, so that it takes a host which drops packets for a stalled one. */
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

export interface DialOptions {
  reader?: Reader;
  signal?: AbortSignal;
  /** Pays no heed to `HTTPS_PROXY`. */
  isDirect?: boolean;
  /** Takes the place of the system's resolver. */
  lookup?: net.LookupFunction;
}

function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

async function tunnel(proxy: URL, target: URL, signal: AbortSignal): Promise<net.Socket> {
  const path = `${target.hostname}:${portOf(target)}`;
  const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString("base64");
  const headers = { host: path, ...(proxy.username && { "proxy-authorization": `Basic ${login}` }) };
  const options = { method: "CONNECT", host: hostOf(proxy), port: portOf(proxy), path, headers, signal, agent: false };
  const request = (proxy.protocol === "https:" ? https : http).request(options).end();
  const [reply, socket] = (await once(request, "connect")) as [http.IncomingMessage, net.Socket];
  if (reply.statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`the proxy ${proxy.host} answered ${reply.statusCode}`);
}

/** Opens a connection to a URL's origin: with TLS for https, and then through `HTTPS_PROXY` unless `NO_PROXY` covers it. */
export async function dial(url: URL, options: DialOptions = {}): Promise<net.Socket> {
  const { reader, isDirect, lookup } = options;
  const attempt = new AbortController();
  const giveUp = (): void => attempt.abort(new Error(`no connection to ${url.host} within ${CONNECT_MS / 1000} s`));
  const timer = setTimeout(giveUp, CONNECT_MS);
  options.signal?.addEventListener("abort", giveUp);
  let socket: net.Socket | undefined;
  try {
    const isSecure = url.protocol === "https:";
    const proxy = isSecure && !isDirect ? getProxyForUrl(url.origin) : "";
    // The proxy's address may be written with no scheme, and then it is plain HTTP.
    const via = proxy ? await tunnel(new URL(schemeAsTyped(proxy)), url, attempt.signal) : undefined;
    const host = hostOf(url);
    const target = { host, port: portOf(url), lookup, onread: reader && !via ? readingInto(reader) : undefined };
    socket = isSecure
      ? tls.connect({ ...target, socket: via, servername: net.isIP(host) ? undefined : host })
      : net.connect(target);
    if (reader && via) socket.on("data", reader.onBytes);
    await once(socket, isSecure ? "secureConnect" : "connect", { signal: attempt.signal });
    return socket.setNoDelay(true);
  } catch (error) {
    socket?.destroy();
    throw attempt.signal.reason ?? error;
  } finally {
    clearTimeout(timer);
    options.signal?.removeEventListener("abort", giveUp);
  }
}

function schemeAsTyped(proxy: string): string {
  const typed = process.env.https_proxy || process.env.HTTPS_PROXY || proxy;
  return typed.includes("://") ? proxy : `http://${typed}`;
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
