import { mkdir, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { range } from "../../protocol/batches.ts";
import { ReplyParser } from "../../protocol/net/reply-parser.ts";
import { statementsDuring } from "../../test/support/statements.ts";
import { asTimes, atLeast, atMost, race } from "./measure.ts";
import { type Case, deployAndWait, KEY, type Rig, type Service } from "./rig.ts";

const CLIENTS = 64;
const LOAD_MS = 4000;

/** Answers a second, when each client sends its next request as soon as it has the last answer. */
async function load(url: string, requestOf: (client: number) => string): Promise<number> {
  const endsAt = performance.now() + LOAD_MS;
  const buffer = Buffer.allocUnsafe(256 * 1024);
  const port = Number(new URL(url).port);
  let answers = 0;
  const runClient = (client: number): Promise<void> =>
    new Promise((resolve, reject) => {
      const receiver = {
        head: ({ status }: { status: number }) => status === 200 || reject(new Error(`Got ${status}.`)),
        body() {},
      };
      let parser = new ReplyParser(receiver);
      const callback = (length: number): boolean => {
        parser.push(buffer.subarray(0, length));
        if (!parser.isDone) return true;
        parser = new ReplyParser(receiver);
        if (performance.now() > endsAt) socket.destroy();
        else socket.write(requestOf(client), () => answers++);
        return true;
      };
      const socket = connect({ host: "127.0.0.1", port, noDelay: true, onread: { buffer, callback } });
      socket.on("error", reject).on("close", () => resolve());
      socket.write(requestOf(client));
    });
  await Promise.all(range(0, CLIENTS).map(runClient));
  return answers / (LOAD_MS / 1000);
}

/** Counted in a second process of the same installation, which does nothing else. */
async function countStatements(rig: Rig, { config, environment }: Service, endpoints: string[]): Promise<number[]> {
  const { ctx, url, stop } = await rig.startHere({
    config,
    environment: { ...environment, WARMSTART_LOG_LEVEL: "warn" },
  });
  const counts: number[] = [];
  for (const endpoint of endpoints) {
    const init = { method: "POST", headers: { authorization: `Bearer ${KEY}` }, body: '{"region":"eu-1"}' };
    const resolve = async (): Promise<unknown> => (await fetch(`${url}/v1/endpoints/${endpoint}/resolve`, init)).json();
    await resolve();
    ctx.memory.plans.clear();
    counts.push((await statementsDuring(ctx, resolve)).length);
  }
  await stop();
  return counts;
}

export const resolveUnderLoad: Case = async (rig, { mib, runs }) => {
  const service = await rig.serve();
  // With its index and its config, 20 files.
  const [few, many] = [await rig.writeModel("few", { mib, shards: 18 }), rig.path("many")];
  await mkdir(many);
  for (const file of range(0, 1000)) await writeFile(join(many, `${file}.txt`), String(file));
  await service.client.publish(few, "few");
  await service.client.publish(many, "many");
  const deployWarm = (endpoint: string, model: string): Promise<void> =>
    deployAndWait(service.client, endpoint, { models: [model], regions: ["eu-1"] });
  for (const client of range(0, CLIENTS)) await deployWarm(`few-${client}`, "few");
  await deployWarm("many", "many");

  const host = `host: ${new URL(service.url).host}`;
  const resolve = (endpoint: string, body = '{"region":"eu-1"}'): string =>
    `POST /v1/endpoints/${endpoint}/resolve HTTP/1.1\r\n${host}\r\nauthorization: Bearer ${KEY}\r\ncontent-length: ${body.length}\r\n\r\n${body}`;
  const healthz = `GET /healthz HTTP/1.1\r\n${host}\r\n\r\n`;
  let sent = 0;
  const rate = await race(`Requests a second from ${CLIENTS} clients`, runs, {
    healthz: () => load(service.url, () => healthz),
    "one endpoint": () => load(service.url, () => resolve("few-0")),
    "one each": () => load(service.url, (client) => resolve(`few-${client}`)),
    "none repeated": () =>
      load(service.url, (client) => resolve(`few-${client}`, `{"region":"eu-1","have":"rel-${sent++}"}`)),
  });
  const [forFew = 0, forMany = 0] = await countStatements(rig, service, ["few-0", "many"]);
  return [
    atLeast("resolve of 20 files, to `/healthz`'s rate", rate("one endpoint") / rate("healthz"), 1 / 3, asTimes),
    atLeast("the same, when each client has its own endpoint", rate("one each") / rate("healthz"), 1 / 4, asTimes),
    { name: "the same, when no request is repeated", result: asTimes(rate("none repeated") / rate("healthz")) },
    atMost("SQL statements for 1,000 files, against those for 20", forMany, forFew, String),
  ];
};
