// One client's connection: what the service is waiting for on it, for how long, and at what cost.

import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { MAX_REQUEST_BYTES } from "../../../protocol/limits.ts";

/** A next request, the rest of its headers, more of its body, or for the client to read its reply. */
type Awaited = "request" | "headers" | "body" | "reading";

const LONGEST_WAIT_MS: Record<Awaited, number> = {
  // A load balancer may open a connection ahead of need, and then keeps it as long as a used one.
  request: 80_000,
  headers: 20_000,
  body: 60_000,
  // A reader may stop while its disk or its pipe is busy, and a stock client cannot resume.
  reading: 600_000,
};
/** For a request that has shown no valid key. Its body is not wanted, and its reply is small. */
const LONGEST_STRANGERS_WAIT_MS = 20_000;

/** Less of a body is no progress, so a trickle is timed like silence. Any real link brings this within the wait. */
const LEAST_PROGRESS_BYTES = 4096;
/** About what a stream to or from a store holds: a block that is being checked, and the pieces on either side. */
const STREAM_BYTES = 2 * 2 ** 20;

export class Connection {
  /** Those that have not left the process, in the order of their requests. Only the first is being worked on. */
  readonly replies: ServerResponse[] = [];
  /** Whether the request that is being answered has shown a valid key or a signed URL. */
  isRequestTrusted = false;
  /** Whether any request has. A proxy's connection brings strangers' requests between those of workers. */
  isTrusted = false;
  wasLastRequestTrusted = false;
  #wait: { awaited?: Awaited; ms: number; progress: number } = { awaited: "request", ms: 0, progress: 0 };
  /** The bytes of earlier requests. */
  #readBefore = 0;

  constructor(readonly socket: Socket) {}

  /** Since the client last made progress. It is 0 while the service is the one at work. */
  get waitedMs(): number {
    return this.#wait.ms;
  }

  get isOverdue(): boolean {
    const { awaited, ms } = this.#wait;
    const isStrangers = this.replies.length > 0 && !this.isRequestTrusted;
    return awaited !== undefined && ms > (isStrangers ? LONGEST_STRANGERS_WAIT_MS : LONGEST_WAIT_MS[awaited]);
  }

  /** An estimate of the memory that waiting for the client holds. */
  get heldBytes(): number {
    const { awaited } = this.#wait;
    if (awaited === undefined || awaited === "request") return 0;
    const [reply] = this.replies;
    if (awaited === "reading") return this.socket.writableLength + (reply?.writableEnded ? 0 : STREAM_BYTES);
    // The API's JSON is read whole, and other large bodies are streamed.
    const most = reply?.req.url?.includes("/v1/") ? MAX_REQUEST_BYTES : STREAM_BYTES;
    return Math.min(this.socket.bytesRead - this.#readBefore, most);
  }

  add(reply: ServerResponse): void {
    if (this.replies.push(reply) === 1) this.#wait = { ms: 0, progress: 0 };
    reply.once("close", () => {
      this.replies.splice(this.replies.indexOf(reply), 1);
      this.wasLastRequestTrusted = this.isRequestTrusted;
      this.isRequestTrusted = false;
      this.#awaitNextRequest();
      // The end of a refused body is not the start of the next request.
      if (!reply.req.complete) reply.req.once("end", () => this.#awaitNextRequest());
    });
  }

  /** Notes that `ms` have passed since the last look. */
  look(ms: number): void {
    const { socket } = this;
    const awaited = this.#awaited();
    const progress = awaited === "reading" ? socket.bytesWritten - socket.writableLength : socket.bytesRead;
    const moved = progress - this.#wait.progress;
    const hasMoved = awaited === "reading" ? moved > 0 : awaited === "body" && moved >= LEAST_PROGRESS_BYTES;
    if (awaited === undefined || awaited !== this.#wait.awaited || hasMoved) this.#wait = { awaited, ms: 0, progress };
    else this.#wait.ms += ms;
  }

  drop(): void {
    if (this.socket.destroyed) return;
    // After an orderly close, the kernel would go on holding what the client has not read.
    if (this.socket.writableLength > 0 && !this.socket.writableEnded) this.socket.resetAndDestroy();
    else this.socket.destroy();
  }

  #awaitNextRequest(): void {
    this.#readBefore = this.socket.bytesRead;
    this.#wait = { ms: 0, progress: 0 };
  }

  #awaited(): Awaited | undefined {
    const [reply] = this.replies;
    if (!reply) return this.socket.bytesRead > this.#readBefore ? "headers" : "request";
    if (this.socket.writableLength > 0) return "reading";
    // While bytes wait to be taken, it is the service or a store that holds the body up.
    return reply.req.complete || reply.req.readableLength > 0 ? undefined : "body";
  }
}
