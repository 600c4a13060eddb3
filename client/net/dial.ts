import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { getProxyForUrl } from "proxy-from-env";

const CONNECT_MS = 10_000;

/** Large enough that a fast link costs few calls, and small enough to stay in the processor's cache. */
const READ_BYTES = 512 * 1024;

/** Every socket reads into this, and is done with it before the next read. A buffer for each read is what makes Node's own clients slow. */
let scratch: Buffer | undefined;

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

/**
 * Opens a connection to a URL's origin: with TLS for https, and then through `HTTPS_PROXY` unless `NO_PROXY` covers
 * it. `onBytes` takes the place of `data` events, and must be done with its bytes when it returns.
 */
export async function dial(
  url: URL,
  options: { onBytes?: (bytes: Buffer) => void; signal?: AbortSignal } = {},
): Promise<net.Socket> {
  const { onBytes } = options;
  const attempt = new AbortController();
  const giveUp = (): void => attempt.abort(new Error(`no connection to ${url.host} within ${CONNECT_MS / 1000} s`));
  const timer = setTimeout(giveUp, CONNECT_MS);
  options.signal?.addEventListener("abort", giveUp);
  let socket: net.Socket | undefined;
  try {
    const isSecure = url.protocol === "https:";
    const proxy = isSecure ? getProxyForUrl(url.origin) : "";
    // The proxy's address may be written with no scheme, and then it is plain HTTP.
    const via = proxy ? await tunnel(new URL(schemeAsTyped(proxy)), url, attempt.signal) : undefined;
    const host = hostOf(url);
    const target = { host, port: portOf(url), onread: onBytes && !via ? readingInto(onBytes) : undefined };
    socket = isSecure
      ? tls.connect({ ...target, socket: via, servername: net.isIP(host) ? undefined : host })
      : net.connect(target);
    if (onBytes && via) socket.on("data", onBytes);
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

function readingInto(onBytes: (bytes: Buffer) => void): net.OnReadOpts {
  scratch ??= Buffer.allocUnsafeSlow(READ_BYTES);
  const buffer = scratch;
  const callback = (length: number): boolean => {
    onBytes(buffer.subarray(0, length));
    return true;
  };
  return { buffer, callback };
}
