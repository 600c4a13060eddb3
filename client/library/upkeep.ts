import { WarmstartError } from "../../protocol/errors.ts";
import { clamp } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { Amount, Check, CollectionRound } from "../../protocol/wire/upkeep.ts";
import { type Api, at } from "./api.ts";
import type { Observer } from "./observer.ts";

export interface CollectionResult extends Pick<CollectionRound, "versions" | "publishes" | "unreferenced" | "waiting"> {
  dryRun: boolean;
  deleted: Amount;
}

export interface CheckResult extends Omit<Check, "id" | "done" | "bytesToRead"> {
  /** No invariant is broken. There may still be warnings. */
  ok: boolean;
}

/** A job's step is far shorter, so after this long with no sign of one, nothing is running them. */
const NO_PROGRESS_MS = 90_000;

/** Gives a function that pauses between two polls of the jobs' work, and fails if their `progress` has stopped changing. */
function poller(): (progress: unknown) => Promise<void> {
  const startedAt = performance.now();
  let last = { progress: "", at: startedAt };
  return async (progress) => {
    const now = performance.now();
    if (JSON.stringify(progress) !== last.progress) last = { progress: JSON.stringify(progress), at: now };
    if (now - last.at > NO_PROGRESS_MS) {
      throw new WarmstartError(
        "unavailable",
        "No job is being run for this.",
        "A `serve` with --no-jobs needs a `warmstart work` beside it.",
      );
    }
    await sleep(clamp((now - startedAt) / 10, 20, 1000));
  };
}

export async function collect(api: Api, dryRun: boolean): Promise<CollectionResult> {
  const wait = poller();
  let round = await api.call<CollectionRound>("POST", "/gc", { body: { dryRun } });
  const { versions, publishes, unreferenced, due: deleted, dueBy } = round;
  const total = { dryRun, versions, publishes, unreferenced, deleted };
  while (!dryRun && (round.more || round.due.copies > 0)) {
    const [problem] = round.problems;
    if (problem && !round.more)
      throw new WarmstartError("unavailable", `Some copies cannot be deleted now. ${problem}`, "The jobs keep trying.");
    if (!round.more) await wait(round.due);
    round = await api.call("POST", "/gc", { body: { dueBy } });
    total.versions += round.versions;
    total.publishes += round.publishes;
    unreferenced.copies += round.unreferenced.copies;
    unreferenced.bytes += round.unreferenced.bytes;
  }
  return { ...total, waiting: round.waiting };
}

export async function check(
  api: Api,
  { deep, onProgress, signal }: Observer & { deep?: boolean },
): Promise<CheckResult> {
  const wait = poller();
  let state = await api.call<Check>("POST", "/checks", { body: { deep }, signal });
  while (!state.done) {
    await wait(state);
    state = await api.call("GET", at`/checks/${state.id}`, { signal });
    const { bytesRead, bytesToRead: totalBytes } = state;
    if (deep) onProgress?.({ task: "reading", doneBytes: Math.min(bytesRead, totalBytes), totalBytes });
  }
  const { findings, objects, copies, bytesRead } = state;
  return { ok: findings.every(({ level }) => level !== "broken"), findings, objects, copies, bytesRead };
}
