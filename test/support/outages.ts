// An outage of Postgres, and workers that start during it, for the tests and the benchmark.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";
import { crc32 } from "node:zlib";
import type { Plan } from "../../protocol/wire/plans.ts";

/** Stands in front of Postgres. A connection that it has silenced stays open, and never says anything again. */
export class SilenceableRelay {
  url = "";
  /** The clients' ends of the connections that say nothing. */
  readonly silenced = new Set<Socket>();
  readonly #relayed = new Map<Socket, Socket>();
  readonly #server: Server;
  #isSilent = false;

  private constructor(target: URL) {
    this.#server = createServer({ noDelay: true }, (client) => {
      client.on("error", () => {}).on("close", () => this.#forget(client));
      if (this.#isSilent) return void this.silenced.add(client.resume());
      const postgres = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
      this.#relayed.set(client, postgres);
      client.pipe(postgres.on("error", () => client.resetAndDestroy())).pipe(client);
    });
  }

  static async start(databaseUrl: string): Promise<SilenceableRelay> {
    const relay = new SilenceableRelay(new URL(databaseUrl));
    await once(relay.#server.listen(0, "127.0.0.1"), "listening");
    const { port } = relay.#server.address() as AddressInfo;
    relay.url = Object.assign(new URL(databaseUrl), { port }).href;
    return relay;
  }

  silence(): void {
    this.#isSilent = true;
    for (const [client, postgres] of this.#relayed) {
      postgres.unpipe().destroy();
      this.silenced.add(client.unpipe().resume());
    }
    this.#relayed.clear();
  }

  /** Holds back all that Postgres says on the open connections, as a full pooler does, until the result is called. */
  holdAnswers(): () => void {
    const held = [...this.#relayed.values()].map((postgres) => postgres.pause());
    return () => {
      for (const postgres of held) postgres.resume();
    };
  }

  /** Only new connections get through, as after a failover. */
  resume(): void {
    this.#isSilent = false;
  }

  stop(): void {
    this.silence();
    this.#server.close();
    for (const client of this.silenced) client.destroy();
  }

  #forget(client: Socket): void {
    this.#relayed.get(client)?.destroy();
    this.#relayed.delete(client);
    this.silenced.delete(client);
  }
}

export function resolveWith(url: string, key: string, endpoint: string, region: string): Promise<Response> {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  return fetch(`${url}/v1/endpoints/${endpoint}/resolve`, {
    method: "POST",
    headers,
    body: JSON.stringify({ region }),
  });
}

/** The least that a worker does: it resolves, reads each file, which is of one block, and checks it. Throws if it cannot. */
export async function coldStart(...asked: Parameters<typeof resolveWith>): Promise<{ plan: Plan; resolveMs: number }> {
  const startedAt = performance.now();
  const first = await resolveWith(...asked);
  // The proxy of `wrangler dev` answers so when it loses its connection to workerd. The service never asks for no wait.
  const reply = first.headers.get("retry-after") === "0" ? await resolveWith(...asked) : first;
  if (!reply.ok) throw new Error(`${asked[0]} answered ${reply.status}: ${await reply.text()}`);
  const plan = (await reply.json()) as Plan;
  const resolveMs = performance.now() - startedAt;
  for (const { path, sources, crc32: sum } of plan.files) {
    const bytes = Buffer.from(await (await fetch(sources[0]?.url ?? "")).arrayBuffer());
    if (crc32(bytes) !== Buffer.from(sum, "base64").readUInt32BE()) throw new Error(`${path} is wrong.`);
  }
  return { plan, resolveMs };
}
