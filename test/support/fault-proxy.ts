import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { inject } from "vitest";
import { sleep } from "../../protocol/waiting.ts";

/** The service signs its own reads too, for a quarter of an hour, which no test uses for clients. */
const SIGNED_FOR_THE_SERVICE = /X-Amz-Expires=900&/;

/**
 * Stands in front of a store or the service, records what passes, and spoils it as `rule` says. For each request
 * the rule gives nothing, or a fault:
 *
 *   status, headers   answer, with `body`               reset        drop the connection at once
 *   stall             never answer                      loseReply    forward, then drop the connection
 *   cutAfter          end the body early                stallAfter   stop in the body
 *   flipAt            change that byte of the reply     flipUpload   change a byte of the request
 *   dropRange         forward without Range             editHeaders  change the reply's headers
 *   bytesPerSecond    slow the body down                editBody     change the whole body
 *   before            wait for this function first      trickle      send a byte now and then
 */
export class FaultProxy {
  rule = () => undefined;
  requests = [];
  connections = 0;

  static async start(target, { tls = false } = {}) {
    const proxy = new FaultProxy();
    const handle = (request, response) => proxy.#handle(request, response).catch(() => response.destroy());
    proxy.target = target;
    proxy.server = tls ? https.createServer(inject("shared").tls, handle) : http.createServer(handle);
    // A server that closes an idle connection may do so under a request, which is a fault that no test has asked for.
    // So this one closes none, and lets go of its own before its target would.
    proxy.server.keepAliveTimeout = 0;
    proxy.agent = new http.Agent({ keepAlive: true, timeout: 3000 });
    proxy.server.on("connection", () => proxy.connections++).listen(0, "127.0.0.1");
    await once(proxy.server, "listening");
    proxy.url = `${tls ? "https" : "http"}://127.0.0.1:${proxy.server.address().port}`;
    return proxy;
  }

  reset() {
    this.rule = () => undefined;
    this.requests = [];
    this.connections = 0;
  }

  /** Applies faults to the reads that clients make with signed URLs. `choose` also gets the count of those so far. */
  onReads(choose) {
    let count = 0;
    this.rule = (seen) => (seen.isSigned && seen.method === "GET" ? choose(seen, count++) : undefined);
  }

  onUploads(choose) {
    let count = 0;
    this.rule = (seen) => (seen.isSigned && seen.method === "PUT" ? choose(seen, count++) : undefined);
  }

  /** The bytes of objects that were read through it. */
  get bytesRead() {
    return this.requests.reduce(
      (total, { method, path, down }) => total + (method === "GET" && /blobs\/[\w-]+$/.test(path) && down),
      0,
    );
  }

  get bytesWritten() {
    return this.requests.reduce(
      (total, { method, path, up }) => total + (method === "PUT" && !/\/(records|standby)\//.test(path) && up),
      0,
    );
  }

  stop() {
    this.server.close();
    this.server.closeAllConnections();
    this.agent.destroy();
  }

  async #handle(request, response) {
    const { method, url, headers, socket } = request;
    const [, first, last] = /^bytes=(\d+)-(\d+)?/.exec(headers.range ?? "") ?? [];
    const seen = {
      method,
      url,
      path: url.split("?")[0],
      headers,
      socket,
      first: Number(first),
      last: Number(last),
      isSigned: /signature=/i.test(url) && !SIGNED_FOR_THE_SERVICE.test(url),
      up: 0,
      down: 0,
    };
    this.requests.push(seen);
    const fault = this.rule(seen) ?? {};
    await fault.before?.();
    if (fault.reset) return socket.destroy();
    if (fault.stall) return;
    if (fault.status) return response.writeHead(fault.status, fault.headers).end(fault.body ?? "fault");

    const { range, ...rest } = headers;
    // The Run:ai streamer puts the origin in its request line.
    const upstream = http.request(this.target + url.replace(/^http:\/\/[^/]*/, ""), {
      method,
      headers: fault.dropRange ? rest : headers,
      agent: this.agent,
    });
    response.on("close", () => response.writableFinished || upstream.destroy());
    request.on("data", (piece) => {
      if (fault.flipUpload && seen.up === 0) piece[0] ^= 1;
      seen.up += piece.length;
    });
    request.pipe(upstream.on("error", () => response.destroy()));
    const [reply] = await once(upstream, "response");
    seen.status = reply.statusCode;
    if (fault.loseReply) return reply.resume().on("end", () => socket.destroy());
    fault.editHeaders?.(reply.headers);
    response.writeHead(reply.statusCode, reply.headers);
    for (; fault.trickle && !response.destroyed; await sleep(200)) response.write("x");
    const body = fault.editBody ? [fault.editBody(Buffer.concat(await reply.toArray()))] : reply;
    await this.#relay(body, response, seen, fault);
  }

  async #relay(body, response, seen, { flipAt = -1, cutAfter, stallAfter, bytesPerSecond }) {
    const closed = once(response, "close").catch(() => {});
    const limit = cutAfter ?? stallAfter ?? Number.POSITIVE_INFINITY;
    for await (const whole of body) {
      const piece = whole.subarray(0, limit - seen.down);
      if (flipAt >= seen.down && flipAt < seen.down + piece.length) piece[flipAt - seen.down] ^= 1;
      seen.down += piece.length;
      await Promise.race([new Promise((sent) => response.write(piece, sent)), closed]);
      if (response.destroyed) return;
      if (piece.length < whole.length) return stallAfter === undefined ? seen.socket.end() : closed;
      if (bytesPerSecond) await sleep((1000 * piece.length) / bytesPerSecond);
    }
    response.end();
  }
}
