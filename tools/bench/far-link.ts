// A relay on loopback that makes a local S3 server behave like a distant one: each request waits for its first
// byte, each connection and the whole link have a rate cap, and some connections are slow. Only downloads are
// shaped. Bytes pass unchanged, so URLs that were signed for the relay's address stay valid.
//
//   far-link LISTEN-PORT TARGET-PORT SLOW-EVERY BYTES-A-SECOND        SIGUSR2 prints the traffic since the last one
import net from "node:net";
import { FAR_LINK, type Traffic } from "./measure.ts";

/** Timers fire late on a busy machine, and a pacer may make up for this much. */
const CATCH_UP_MS = 20;
/** Health probes are smaller than this, and do not count as the start or end of a transfer. */
const MOST_CHATTER_BYTES = 4096;

/** Bytes are paced in pieces of at most this many. */
const PIECE_BYTES = 64 * 1024;

const [listenPort = 0, targetPort = 0, slowEvery = 0, rate = 0] = process.argv.slice(2).map(Number);

/** Gives a function that books bytes, and says when they have been paid for. */
function pacer(bytesPerSecond: number): (bytes: number, now: number) => number {
  let paidUntil = 0;
  return (bytes, now) => {
    paidUntil = Math.max(paidUntil, now - CATCH_UP_MS) + (1000 * bytes) / bytesPerSecond;
    return paidUntil;
  };
}

function after(ms: number, action: () => void): void {
  if (ms >= 1) setTimeout(action, ms);
  else action();
}

const link = pacer(rate);
let connections = 0;
let traffic = { bytes: 0, requests: 0, firstAt: 0, lastAt: 0 };

function relay(client: net.Socket): void {
  const isSlow = ++connections % slowEvery === 0;
  const connection = pacer(FAR_LINK.connectionRate / (isSlow ? FAR_LINK.slowFactor : 1));
  // The relay shares its cores with what it measures, so it reads into one buffer, and stops until that has been sent.
  const buffer = Buffer.allocUnsafeSlow(PIECE_BYTES);
  const onread = { buffer, callback: (length: number) => send(buffer.subarray(0, length)) };
  const upstream = net.connect({ host: "127.0.0.1", port: targetPort, noDelay: true, onread });
  let firstByteAt = 0;
  let isSending = false;
  let hasEnded = false;

  client.on("data", (data) => {
    if (data.toString("latin1", 0, 4) === "GET ") traffic.requests++;
    firstByteAt = performance.now() + FAR_LINK.latencyMs;
  });
  client.pipe(upstream);

  const next = (): void => {
    isSending = false;
    if (hasEnded) client.end();
    else upstream.resume();
  };
  const send = (data: Buffer): false => {
    isSending = true;
    after(firstByteAt - performance.now(), () => {
      const now = performance.now();
      after(Math.max(connection(data.length, now), link(data.length, now)) - now, () => {
        if (client.destroyed) return;
        traffic.bytes += data.length;
        if (data.length > MOST_CHATTER_BYTES)
          traffic = { ...traffic, firstAt: traffic.firstAt || now, lastAt: performance.now() };
        client.write(data, next);
      });
    });
    return false;
  };
  upstream.on("end", () => {
    hasEnded = true;
    if (!isSending) client.end();
  });
  upstream.on("error", () => client.destroy());
  client.on("error", () => upstream.destroy()).on("close", () => upstream.destroy());
}

net.createServer({ noDelay: true }, relay).listen(listenPort, "127.0.0.1", () => console.log("listening"));
process.on("SIGUSR2", () => {
  const { bytes, requests, firstAt, lastAt } = traffic;
  console.log(JSON.stringify({ bytes, requests, seconds: (lastAt - firstAt) / 1000 } satisfies Traffic));
  traffic = { bytes: 0, requests: 0, firstAt: 0, lastAt: 0 };
});
