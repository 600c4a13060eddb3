// node strangers.js PORT REQUESTS_A_SECOND STALLED_CONNECTIONS
// The flood of the `flood` case, against the benchmark's own service on loopback. On SIGUSR2 it prints its counts.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { range } from "../../protocol/batches.ts";
import { KEY_PREFIX } from "../../protocol/keys.ts";

const [port = 0, perSecond = 0, stalled = 0] = process.argv.slice(2).map(Number);
const HOST = `host: 127.0.0.1:${port}`;
const TRICKLE_EVERY_MS = 5000;
const counts = { sent: 0, refused: 0 };

const open = (): Socket => connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => {});
const hex = (bytes: number): string => randomBytes(bytes).toString("hex");
const bearer = (): string => `authorization: Bearer ${KEY_PREFIX}${hex(24)}`;

function signed(): string {
  const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  const credential = `Credential=WS${hex(9).toUpperCase()}/${time.slice(0, 8)}/eu-1/s3/aws4_request`;
  return `x-amz-date: ${time}\r\nauthorization: AWS4-HMAC-SHA256 ${credential}, SignedHeaders=host;x-amz-date, Signature=${hex(32)}`;
}

/** Each has a key of its own, in the form of a real one. */
const REQUESTS = [
  () => `POST /v1/endpoints/e-0/resolve HTTP/1.1\r\n${HOST}\r\n${bearer()}\r\ncontent-length: 2\r\n\r\n{}`,
  () => `GET /hub/model/resolve/main/config.json HTTP/1.1\r\n${HOST}\r\n${bearer()}\r\n\r\n`,
  () => `GET /models/model/main/config.json HTTP/1.1\r\n${HOST}\r\n${signed()}\r\n\r\n`,
];

const STALLS: ((socket: Socket) => unknown)[] = [
  () => {},
  (socket) => socket.write(`GET /v1/models HTTP/1.1\r\n${HOST}\r\nauthoriz`),
  (socket) => {
    socket.write(`GET /v1/models HTTP/1.1\r\n${HOST}\r\nx-padding: `);
    const trickle = setInterval(() => socket.write("x"), TRICKLE_EVERY_MS * (0.5 + Math.random()));
    socket.once("close", () => clearInterval(trickle));
  },
  (socket) => socket.write(`GET /v1/models HTTP/1.1\r\n${HOST}\r\n${bearer()}\r\ncontent-length: 1000\r\n\r\n`),
];

/** Opens it again whenever the service drops it. */
function stall(nth: number): Socket {
  const socket = open().resume();
  STALLS[nth % STALLS.length]?.(socket);
  return socket.once("close", () => {
    setTimeout(stall, Math.random() * 1000, nth);
  });
}

const idle: Socket[] = [];

/** On an idle connection, or else a new one, so that slow answers do not slow the flood. */
function send(): void {
  let socket = idle.pop();
  while (socket?.destroyed) socket = idle.pop();
  socket ??= open().on("data", function (this: Socket, data: Buffer) {
    const status = /^HTTP\/1.1 (\d+)/.exec(data.toString("latin1", 0, 12))?.[1];
    if (status === "401" || status === "403") counts.refused++;
    if (status) idle.push(this);
  });
  socket.write(REQUESTS[counts.sent++ % REQUESTS.length]?.() ?? "");
}

for (const nth of range(0, stalled)) await once(stall(nth), "connect");
const startedAt = performance.now();
setInterval(() => {
  while (counts.sent < ((performance.now() - startedAt) * perSecond) / 1000) send();
}, 1);
process.on("SIGUSR2", () => console.log(JSON.stringify(counts)));
console.log("flooding");
