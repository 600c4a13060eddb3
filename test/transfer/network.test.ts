// Clients are given made-up names, since nothing on this machine is reached through a proxy, or has several addresses.

import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { delimiter, resolve } from "node:path";
import tls from "node:tls";
import { generate } from "selfsigned";
import { stringify } from "smol-toml";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { freePort, succeed } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { startService } from "../support/service.ts";

const LIVE = ["127.0.0.2", "127.0.0.3", "127.0.0.4"];
/** Nothing listens on the first. */
const ADDRESSES = JSON.stringify(["127.0.0.5", ...LIVE]);

/** Takes the place of the system's resolver in each client. Every name has these addresses. */
const RESOLVERS = {
  "resolver.cjs": `require("node:dns").lookup = (_, __, done) => done(null, ${ADDRESSES}.map((address) => ({ address, family: 4 })));`,
  "sitecustomize.py": `import socket
real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *rest, **named: [
    found for address in (${ADDRESSES} if host.endswith(".test") else [host]) for found in real(address, *rest, **named)]`,
};

function splice(client, port) {
  const upstream = net.connect(port, "127.0.0.1");
  client.on("error", () => upstream.destroy()).pipe(upstream);
  upstream.on("error", () => client.destroy()).pipe(client);
}

describe.each(["http", "https"])("over %s", (scheme) => {
  const servers = [];
  const reached = [];
  const proxied = [];
  let service, front, model, environment, proxyAddress, storeHost, serviceHost;

  /** Gives a server a port on 127.0.0.1, for the proxy, and on each of the live addresses. */
  async function publish(name, target, certificate) {
    const port = await freePort();
    for (const address of ["127.0.0.1", ...LIVE]) {
      const accept = (client) => {
        reached.push({ name, address });
        splice(client, new URL(target).port);
      };
      const server = scheme === "https" ? tls.createServer(certificate, accept) : net.createServer(accept);
      servers.push(server);
      await once(server.listen(port, address), "listening");
    }
    return `${name}.test:${port}`;
  }

  /** Like Squid, it takes plain HTTP only as requests that name the whole URL. */
  async function startProxy() {
    const note = ({ method, headers }) =>
      proxied.push({ method, host: headers.host, login: headers["proxy-authorization"], agent: headers["user-agent"] });
    const proxy = http.createServer((request, response) => {
      note(request);
      if (!request.url.startsWith(`http://${request.headers.host}/`)) return response.writeHead(400).end();
      const { port, pathname, search } = new URL(request.url);
      const { method, headers } = request;
      const target = { host: "127.0.0.1", port, path: pathname + search, agent: false };
      const upstream = http.request({ ...target, method, headers }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      );
      request.pipe(upstream.on("error", () => response.destroy()));
    });
    proxy.on("connect", (request, client) => {
      note(request);
      if (scheme === "http") return client.end("HTTP/1.1 403 Forbidden\r\n\r\n");
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      splice(client, request.url.split(":")[1]);
    });
    servers.push(proxy);
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    return `127.0.0.1:${proxy.address().port}`;
  }

  beforeAll(async () => {
    const altNames = ["store.test", "service.test"].map((value) => ({ type: 2, value }));
    const pems = await generate([{ name: "commonName", value: "store.test" }], {
      algorithm: "sha256",
      extensions: [{ name: "subjectAltName", altNames }],
    });
    const certificate = { key: pems.private, cert: pems.cert };
    const installation = await createInstallation({ regions: [] });
    front = await FaultProxy.start(installation.url);
    storeHost = await publish("store", installation.proxies.global.url, certificate);
    serviceHost = await publish("service", front.url, certificate);
    proxyAddress = await startProxy();
    installation.tables.stores.global.public_url = `${scheme}://${storeHost}`;
    writeFileSync(installation.config, stringify(installation.tables));
    service = await startService({ installation });
    const folder = folderWith({ ...RESOLVERS, "ca.pem": pems.cert });
    environment = {
      WARMSTART_URL: `${scheme}://${serviceHost}`,
      WARMSTART_KEY: OPERATOR_KEY,
      NODE_OPTIONS: `--require ${folder}/resolver.cjs`,
      PYTHONPATH: [folder, resolve("python")].join(delimiter),
      NODE_EXTRA_CA_CERTS: `${folder}/ca.pem`,
      SSL_CERT_FILE: `${folder}/ca.pem`,
    };
    model = { name: fresh("model"), source: folderWith({ "weights.bin": seeded("network", 48 * MIB) }) };
    await cliWith(environment).json(["publish", model.source, model.name]);
  });

  afterAll(async () => {
    for (const server of servers) server.close();
    front.stop();
    await service.stop();
  });

  const storeAddresses = () => [...new Set(reached.flatMap((one) => (one.name === "store" ? one.address : [])))].sort();

  function forget() {
    reached.length = proxied.length = 0;
    service.proxies.global.reset();
    front.reset();
  }

  describe.each(PULLERS)("the %s client", (puller) => {
    const variable = `${scheme.toUpperCase()}_PROXY`;

    async function pull(env) {
      forget();
      const dir = scratch();
      await cliWith(environment, puller).json(["pull", dir, "--model", model.name], { env });
      expect(await contentsOf(dir)).toEqual(await contentsOf(model.source));
    }

    async function upload(bytes, env) {
      forget();
      const [file, place] = [`${folderWith({ f: seeded(fresh("file"), bytes) })}/f`, `vol://global/${fresh("file")}`];
      if (puller === "TypeScript") return cliWith(environment).json(["cp", file, place], { env });
      const script = "import sys, warmstart; warmstart.upload(*sys.argv[1:])";
      const options = { env: { ...environment, ...env } };
      return succeed(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, ["-c", script, file, place], options);
    }

    test("spreads a pull and an upload over a store's live addresses, and always sends a User-Agent", async () => {
      for (const transfer of [pull, () => upload(48 * MIB)]) {
        await transfer();
        expect(storeAddresses()).toEqual(LIVE);
        const requests = [...front.requests, ...service.proxies.global.requests.filter(({ isSigned }) => isSigned)];
        expect(new Set(requests.map(({ headers }) => headers["user-agent"]?.slice(0, 9)))).toEqual(
          new Set(["warmstart"]),
        );
      }
    });

    test(`reaches the service and the store through ${variable}, unless NO_PROXY says not to`, async () => {
      const env = { [variable]: `me:p%40ss@${proxyAddress}` };
      for (const transfer of [() => pull(env), () => upload(MIB, env)]) {
        await transfer();
        expect(new Set(reached.map(({ address }) => address))).toEqual(new Set(["127.0.0.1"]));
        expect(new Set(proxied.map(({ host }) => host))).toEqual(new Set([serviceHost, storeHost]));
        for (const request of proxied)
          expect(request).toMatchObject({
            login: `Basic ${btoa("me:p@ss")}`,
            agent: expect.stringMatching(/^warmstart/),
          });
      }
      await pull({ ...env, NO_PROXY: "10.0.0.0/8, store.test" });
      expect(new Set(proxied.map(({ host }) => host))).toEqual(new Set([serviceHost]));
      expect(service.proxies.global.requests.filter(({ headers }) => headers["proxy-authorization"])).toEqual([]);
    });

    if (scheme === "http")
      test("names a proxy variable that it cannot use, and not the password in it", async () => {
        const env = { HTTP_PROXY: `socks5://me:hunter2@${proxyAddress}` };
        const text = await cliWith(environment, puller).fails(["pull", scratch(), "--model", model.name], { env });
        expect(text).toContain("HTTP_PROXY must be an http://");
        expect(text).not.toContain("hunter2");
      });
  });
});

test("the service gives Node's own dialling time for a far link, and the library leaves a program's alone", async () => {
  expect(net.getDefaultAutoSelectFamilyAttemptTimeout()).toBeGreaterThanOrEqual(1000);
  const script = `const read = require("node:net").getDefaultAutoSelectFamilyAttemptTimeout, before = read();
    import("./dist/client.js").then(() => console.log(String(read() - before)))`;
  expect((await succeed(process.execPath, ["-e", script])).trim()).toBe("0");
});
