import { createApp } from "../../../functions/app.ts";
import { problemResponse } from "../../../functions/http.ts";
import { REQUEST_ID, requestIdFor } from "../../../functions/request-log.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { MAX_EDGE_PUT_BYTES } from "../../../protocol/limits.ts";
import { sleep, waitAtMost } from "../../../protocol/waiting.ts";
import type { Context } from "../../core/context.ts";
import { logLine } from "../../core/log.ts";
import { FLUSH_EVERY_MS, flushTally } from "../../core/reporting/flush.ts";
import { probeStore } from "../../core/stores.ts";
import { type Bindings, Contexts, type Message } from "./context.ts";
import { CRON_MS, runJobs, runJobsFor } from "./jobs.ts";
import { inLargePieces, withLength } from "./transport.ts";

interface Invocation {
  waitUntil(work: Promise<unknown>): void;
}

const app = createApp();
const contexts = new Contexts();

let flushDueAt = 0;

/** An isolate has no timer between requests, so the first request with something to flush waits for the others. */
async function flushIfFirst(ctx: Context): Promise<void> {
  if (ctx.memory.tally.isEmpty || ctx.now() < flushDueAt) return;
  flushDueAt = ctx.now() + FLUSH_EVERY_MS;
  await sleep(FLUSH_EVERY_MS);
  await flushTally(ctx);
}

async function answer(request: Request, env: Bindings, invocation: Invocation): Promise<Response> {
  let hasQueuedJobs = false;
  try {
    const { ctx, close } = await contexts.open(env, () => {
      hasQueuedJobs = true;
    });
    const body = request.body ? inLargePieces.bind(null, request.body) : undefined;
    const answering = Promise.resolve(app.fetch(request, { ctx, body, maxBodyBytes: MAX_EDGE_PUT_BYTES }));
    // A follower's request is held for long, and what it has told must not wait for its end.
    const flushed = waitAtMost(FLUSH_EVERY_MS, answering).then(() => flushIfFirst(ctx));
    const { response, sent } = withLength(await answering);
    const closed = Promise.all([flushed.then(() => flushIfFirst(ctx)), sent]).finally(close);
    // After the commit, so the runner finds the job. If the message is lost, cron finds it.
    invocation.waitUntil(Promise.all([closed, hasQueuedJobs && env.JOBS.send("wake")]));
    return response;
  } catch (error) {
    const requestId = requestIdFor(request.headers.get(REQUEST_ID));
    console.log(logLine("error", "the service cannot start", { requestId, problem: messageOf(error) }));
    const refusal = problemResponse(error);
    refusal.headers.set(REQUEST_ID, requestId);
    return refusal;
  }
}

export default {
  fetch(request: Request, env: Bindings, invocation: Invocation): Promise<Response> {
    const answering = answer(request, env, invocation);
    // Otherwise the runtime cancels a request whose sender has left, as the sender of a report does at once.
    invocation.waitUntil(answering);
    return answering;
  },

  queue({ messages }: { messages: { body: Message }[] }, env: Bindings): Promise<void> {
    const bodies = messages.map(({ body }) => body);
    return runJobsFor(bodies, contexts, env);
  },

  scheduled(_event: unknown, env: Bindings): Promise<void> {
    return runJobs(contexts, env, (ctx) =>
      Promise.all([...ctx.stores.values()].map((store) => probeStore(ctx, store, { staysMs: CRON_MS }))),
    );
  },
};
