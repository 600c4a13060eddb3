import { WarmstartError } from "../../protocol/errors.ts";
import { clamp, sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { Endpoint, Rollout } from "../../protocol/wire/endpoints.ts";
import { type Api, at } from "./api.ts";
import type { Observer } from "./observer.ts";

export interface WaitOptions extends Observer {
  timeoutMs?: number;
}

const POLL = { share: 1 / 20, leastMs: 40, mostMs: 1000 };
/** A store that has just come back is still listed as down until its next probe. */
const RECOVERY_MS = 5000;

/** A script goes by `done.state`, since only a rollout that is `held` or `warming` can still succeed. */
export function rolloutFailure(
  state: "held" | "warming" | "superseded" | "rolled_back",
  message: string,
  hint?: string,
): WarmstartError {
  return new WarmstartError("rollout_failed", message, hint).after({ state });
}

/** The error for whoever waits for a version that a rollback keeps out. */
export function keptOut(endpoint: string, what: string): WarmstartError {
  return rolloutFailure(
    "rolled_back",
    `"${endpoint}" was rolled back from ${what}, and does not serve it.`,
    `Publish a fixed version, or move the tag back. To serve it after all, deploy it as NAME@VERSION, or run: warmstart rollback ${endpoint} --to RELEASE`,
  );
}

/** The error for a release that is now neither the live one nor the next. */
function displaced(name: string, release: string, { live, next, rolledBack }: Endpoint): WarmstartError {
  if (rolledBack && !next) return keptOut(name, release);
  const { id, state } = next ?? live;
  const now = state === "canary" ? "the canary" : state;
  return rolloutFailure("superseded", `The rollout of ${release} on "${name}" was superseded: ${id} is ${now}.`);
}

/** Waits until a release is live, or the canary, and, as far as its endpoint keeps it so, warm in every region. */
export function waitForRollout(api: Api, rollout: Rollout, options: WaitOptions): Promise<Endpoint> {
  return watchRollout(api, rollout, options).catch((error: unknown) => {
    throw error instanceof WarmstartError
      ? error.after({ endpoint: rollout.endpoint, release: rollout.release })
      : error;
  });
}

async function watchRollout(
  api: Api,
  { endpoint: name, release, rolledBackFrom }: Rollout,
  options: WaitOptions,
): Promise<Endpoint> {
  if (rolledBackFrom) throw keptOut(name, rolledBackFrom);
  const startedAt = performance.now();
  for (;;) {
    const endpoint = await poll(api, name, options);
    const isLive = endpoint.live.id === release;
    if (!isLive && endpoint.next?.id !== release) throw displaced(name, release, endpoint);
    const regions = endpoint.regions.map(({ region, live, next }) => ({ region, ...(isLive ? live : (next ?? live)) }));
    for (const { region, pinnedBytes, pinnedCopiedBytes } of regions.filter(({ pinnedBytes }) => pinnedBytes > 0)) {
      options.onProgress?.({ task: `warming ${region}`, doneBytes: pinnedCopiedBytes, totalBytes: pinnedBytes });
    }
    const cold = regions.filter(({ warm }) => !warm);
    if (isLive && cold.length === 0) return waitForForms(api, endpoint, startedAt, options);
    const waitedMs = performance.now() - startedAt;
    const isOutOfTime = waitedMs >= (options.timeoutMs ?? Number.POSITIVE_INFINITY);
    if (endpoint.next?.state === "canary" && cold.length === 0 && (isOutOfTime || !isLiveFilling(endpoint)))
      return endpoint;

    const meanwhile = `${endpoint.live.id} keeps serving, and the rollout goes on by itself. Watch it with: warmstart status ${name}`;
    const stuck = cold.find(({ neededBytes }) => neededBytes) ?? cold.find(({ problem }) => problem);
    if (stuck && (stuck.neededBytes || waitedMs > RECOVERY_MS || isOutOfTime))
      throw rolloutFailure("held", `"${name}" cannot be warmed in ${stuck.region}. ${stuck.problem}`, meanwhile);
    if (isOutOfTime) {
      const where = cold.length > 0 ? `warm in ${cold.map(({ region }) => region).join(", ")}` : "served";
      throw rolloutFailure("warming", `Timed out: ${release} on "${name}" is not yet ${where}.`, meanwhile);
    }
    await pause(waitedMs);
  }
}

/** Most of a new region's workers get the live release. But one that is stuck must not hold up the canary that may mend it. */
function isLiveFilling({ regions }: Endpoint): boolean {
  return regions.some(({ live }) => !live.warm && !live.problem && !live.waiting);
}

function poll(api: Api, name: string, { signal }: WaitOptions): Promise<Endpoint> {
  return api.call("GET", at`/endpoints/${name}?poll=true`, { signal });
}

function pause(waitedMs: number): Promise<void> {
  return sleep(clamp(waitedMs * POLL.share, POLL.leastMs, POLL.mostMs));
}

/** Waits while jobs make the live release's compact forms. The rollout has succeeded, so whatever else happens only ends the wait. */
async function waitForForms(api: Api, warm: Endpoint, startedAt: number, options: WaitOptions): Promise<Endpoint> {
  for (let endpoint = warm; ; ) {
    const { compactForms } = endpoint;
    const [doneBytes, pendingBytes] = [
      sum(compactForms, (on) => on.readyBytes),
      sum(compactForms, (on) => on.pendingBytes),
    ];
    if (doneBytes + pendingBytes > 0 && (pendingBytes > 0 || endpoint !== warm))
      options.onProgress?.({ task: "making the compact form", doneBytes, totalBytes: doneBytes + pendingBytes });
    const waitedMs = performance.now() - startedAt;
    if (pendingBytes === 0 || waitedMs >= (options.timeoutMs ?? Number.POSITIVE_INFINITY)) return endpoint;
    await pause(waitedMs);
    const later = await poll(api, warm.name, options).catch(() => options.signal?.throwIfAborted());
    if (!later || later.live.id !== warm.live.id) return endpoint;
    endpoint = later;
  }
}
