// The service counts time in sweeps, so these tests sweep in place of waiting.
import { once } from "node:events";
import { connect } from "node:net";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { serve } from "../../server/runtimes/node/server.ts";
import { MIB } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ jobs: false, regions: [], direct: true });
const HEAD = `HTTP/1.1\r\nhost: a\r\nauthorization: Bearer ${OPERATOR_KEY}\r\n`;
const WITH_KEY = `GET /v1/whoami ${HEAD}\r\n`;
const WITHOUT_KEY = "GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";

/** A second server of the service, whose connections are the test's alone. */
async function listen(connections) {
  const memory = new Memory();
  const { url, clients, drain } = await serve({ ...service.ctx, memory }, { host: "127.0.0.1", port: 0, connections });
  onTestFinished(() => drain(0));
  const open = async (text) => {
    const socket = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
    const { localPort } = socket;
    const inService = await until("it is accepted", () =>
      clients.connections.find((each) => each.socket.remotePort === localPort),
    );
    const client = {
      socket,
      inService,
      text: "",
      isKept: () => clients.connections.includes(inService),
      statuses: () => client.text.match(/(?<=HTTP\/1.1 )\d+/g) ?? [],
      answered: (count = 1) =>
        until("it is answered", () => client.statuses().length === count && inService.replies.length === 0),
      async send(more) {
        socket.write(more);
        await until("it is read", () => inService.socket.bytesRead === socket.bytesWritten);
      },
    };
    socket.on("data", (data) => (client.text += data.toString("latin1")));
    if (text) await client.send(text);
    return client;
  };
  const pass = (seconds) => {
    for (const _ of range(0, seconds)) clients.sweep();
  };
  return { url, open, pass, dropped: memory.traffic.dropped };
}

test("half a header and a trickle are dropped soon, and idle connections only after a load balancer's minute", async () => {
  const { open, pass } = await listen();
  const all = [await open("GET /v1/mod"), await open("GET /"), await open(), await open(WITHOUT_KEY)];
  const [half, trickle, silent, used] = all;
  await used.answered();
  for (const _ of range(0, 2)) {
    await trickle.send("a");
    pass(11);
  }
  expect([half.isKept(), trickle.isKept()]).toEqual([false, false]);
  pass(40);
  await used.send(WITHOUT_KEY);
  await used.answered(2);
  expect(silent.isKept()).toBe(true);
  pass(20);
  expect([silent.isKept(), used.isKept()]).toEqual([false, true]);
  await until("they are closed", () => [half, trickle, silent].every(({ socket }) => socket.closed));
});

test("a body may take any time while it moves, but may not stop or trickle, even with a key", async () => {
  const { open, pass } = await listen();
  const head = `POST /v1/gc ${HEAD}content-length: 30000\r\n\r\n`;
  const all = [await open(head), await open(head), await open(head)];
  const [, trickle, slow] = all;
  await until("their keys are known", () => all.every(({ inService }) => inService.isRequestTrusted));
  for (const _ of range(0, 5)) {
    pass(40);
    if (trickle.isKept()) await trickle.send(" ");
    await slow.send(" ".repeat(5000));
  }
  expect(all.map(({ isKept }) => isKept())).toEqual([false, false, true]);
  await slow.send(" ".repeat(5000));
  await slow.answered();
  expect(slow.statuses()).toEqual(["200"]);
});

test("a download may pause for minutes, and one that is never read is dropped", async () => {
  const { url, open, pass } = await listen();
  const { s3, s3With } = await s3Access(service);
  const file = { Bucket: "global", Key: "large" };
  await s3.putObject({ ...file, Body: Buffer.alloc(24 * MIB) });
  const signed = new URL(await getSignedUrl(s3With({ endpoint: url }), new GetObjectCommand(file)));
  const [paused, gone] = [await open(), await open()];
  for (const { socket, send, inService } of [paused, gone]) {
    socket.pause();
    await send(`GET ${signed.pathname}${signed.search} HTTP/1.1\r\nhost: ${signed.host}\r\n\r\n`);
    await until("its buffers are full", () => {
      pass(1);
      return inService.waitedMs > 3000;
    });
  }
  pass(500);
  paused.socket.resume();
  await until("all has come", () => paused.text.length > 24 * MIB);
  const [reply] = gone.inService.replies;
  await until("the other is dropped", () => {
    pass(200);
    return reply.closed;
  });
});

test("pipelined requests are answered in order, and too many end the connection", async () => {
  const { open, dropped } = await listen();
  const few = await open(`${WITH_KEY}GET /absent HTTP/1.1\r\nhost: a\r\n\r\n${WITHOUT_KEY}`.repeat(5));
  await few.answered(15);
  expect(few.statuses().join()).toBe(Array(5).fill("200,404,200").join());
  const many = await open();
  many.socket.write(WITH_KEY.repeat(200));
  await until("it is closed", () => many.socket.closed);
  expect([dropped.pipelining, many.statuses().length < 5]).toEqual([1, true]);
});

test("when connections run short, those that have shown no key go first, and a new worker still gets in", async () => {
  const { open } = await listen(8);
  const openWorker = async () => {
    const worker = await open(WITH_KEY);
    await worker.answered();
    return worker;
  };
  const [workers, strangers] = [[await openWorker(), await openWorker()], []];
  for (const _ of range(0, 10)) strangers.push(await open());
  expect(workers.map(({ isKept }) => isKept())).toEqual([true, true]);
  expect(strangers.map(({ isKept }) => isKept())).toEqual([...Array(4).fill(false), ...Array(6).fill(true)]);
  for (const _ of range(0, 8)) workers.push(await openWorker());
  expect(strangers.filter(({ isKept }) => isKept())).toEqual([]);
  expect(workers.map(({ isKept }) => isKept())).toEqual([false, false, ...Array(8).fill(true)]);
});

test("strangers' unfinished headers share a budget of memory, and the largest go first", async () => {
  const { open, pass, dropped } = await listen();
  const small = await open("GET /");
  await Promise.all(range(0, 560).map(() => open(`GET /${"a".repeat(62 * 1024)}`)));
  pass(1);
  expect([dropped.memory, small.isKept()]).toEqual([560 - Math.floor((32 * 1024) / 62), true]);
});
