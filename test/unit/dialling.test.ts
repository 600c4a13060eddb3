import { once } from "node:events";
import net from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { connectToAny } from "../../protocol/net/addresses.ts";
import { proxyFor } from "../../protocol/net/proxies.ts";
// The answers of Go's golang.org/x/net/http/httpproxy. The Python client's tests read them too.
import vectors from "../proxy-vectors.json" with { type: "json" };

function chosen(url, environment) {
  try {
    return proxyFor(new URL(url), environment)?.origin ?? null;
  } catch {
    return "refused";
  }
}

test.each(vectors.variables)("$environment sends $url to $proxy", ({ url, environment, proxy }) => {
  expect(chosen(url, environment)).toBe(proxy);
});

test.each(vectors.exceptions)("NO_PROXY=$noProxy", ({ noProxy, direct, proxied }) => {
  const environment = { HTTP_PROXY: "proxy:1", HTTPS_PROXY: "proxy:1", NO_PROXY: noProxy };
  expect([...direct, ...proxied].filter((url) => chosen(url, environment))).toEqual(proxied);
});

/** A host with these addresses. A socket that is never told to connect stands for a link that has not answered. */
async function hostWith(addresses) {
  const server = net.createServer((socket) => socket.on("error", () => {})).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close());
  const { port } = server.address();
  const found = addresses.map((address) => ({ address, family: net.isIP(address) }));
  const lookup = (_host, _options, done) => done(null, found);
  const dial = (connect) => connectToAny({ host: "store.test", port, lookup }, connect, new AbortController().signal);
  return { dial, answer: (socket) => socket.connect(port, "127.0.0.1") };
}

test("an address that answers after the next has been tried is still used", async () => {
  const { dial, answer } = await hostWith(["127.0.0.2", "127.0.0.3"]);
  const sockets = [];
  const winner = await dial(() => {
    if (sockets.length === 1) answer(sockets[0]);
    sockets.push(new net.Socket());
    return sockets.at(-1);
  });
  expect([winner === sockets[0], winner.destroyed, sockets[1].destroyed]).toEqual([true, false, true]);
  winner.destroy();
});

test("silent addresses, and a family with no route, are each waited for once, and the rest take turns", async () => {
  const { dial, answer } = await hostWith(["::1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]);
  const tried = [];
  const connect = (address) => {
    tried.push(address);
    return ["::1", "127.0.0.3"].includes(address) ? new net.Socket() : answer(new net.Socket());
  };
  for (let count = 0; count < 10; count++) (await dial(connect)).destroy();
  expect(tried.filter((address) => ["::1", "127.0.0.3"].includes(address)).sort()).toEqual(["127.0.0.3", "::1"]);
  expect(tried.slice(-4).sort()).toEqual(["127.0.0.2", "127.0.0.2", "127.0.0.4", "127.0.0.4"]);
});
