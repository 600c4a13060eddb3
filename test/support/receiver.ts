import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import type { WarmstartEvent } from "../../protocol/wire/events.ts";

interface Attempt {
  path?: string;
  headers: IncomingMessage["headers"];
  body: string;
  reply: ServerResponse;
}

/** A webhook's receiver, on loopback. It checks signatures with the library of the convention's makers. */
export class Receiver {
  url = "";
  secret = "";
  readonly attempts: Attempt[] = [];
  answer = (reply: ServerResponse): unknown => reply.end();
  readonly #accepted = new Map<Attempt, WarmstartEvent>();
  readonly #refusals: unknown[] = [];

  readonly #server = createServer(async (request, reply) => {
    // The sender may be killed halfway.
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const attempt = { path: request.url, headers: request.headers, body, reply };
    this.attempts.push(attempt);
    this.answer(reply);
    try {
      const event = new Webhook(this.secret).verify(body, request.headers as Record<string, string>) as WarmstartEvent;
      if (event.id !== request.headers["webhook-id"]) throw new Error(`${event.id} came under another id.`);
      if (reply.headersSent && reply.statusCode < 300) this.#accepted.set(attempt, event);
    } catch (error) {
      this.#refusals.push(error);
    }
  });

  async start(port = 0): Promise<this> {
    await once(this.#server.listen(port, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return this;
  }

  /** Those that it has accepted. Throws if any attempt had a bad signature. */
  get events(): WarmstartEvent[] {
    if (this.#refusals.length > 0) throw this.#refusals[0];
    return [...this.#accepted.values()];
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }
}
