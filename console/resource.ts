// How pages get their data: asked for again and again, and kept on show while the service is away.

import { createContext } from "preact";
import { useContext, useEffect, useId, useRef, useState } from "preact/hooks";
import type { WarmstartError } from "../protocol/errors.ts";
import { type Api, asProblem, isTransient } from "./api.ts";
import { useSession } from "./session.ts";

/** The pause between a reply and the next request. */
export const PACE_MS = { rollout: 1000, usual: 5000, slow: 30_000, never: Number.POSITIVE_INFINITY };

export interface Resource<T> {
  data?: T;
  problem?: WarmstartError;
}

/** Data that is on show, but could not be refreshed. */
export interface Staleness {
  problem: WarmstartError;
  loadedAt: number;
}

export const StalenessContext = createContext<(id: string, staleness?: Staleness) => void>(() => {});

const refreshes = new EventTarget();

/** Has everything on the page load again now. */
export function refresh(): void {
  refreshes.dispatchEvent(new Event("refresh"));
}

/** Loads anew when `subject` changes, and then at its pace for as long as the tab is visible. */
export function useResource<T>(
  subject: string,
  load: (api: Api) => Promise<T>,
  pace: number | ((data: T) => number) = PACE_MS.usual,
): Resource<T> {
  const { api } = useSession();
  const noteStaleness = useContext(StalenessContext);
  const id = useId();
  const [state, setState] = useState<Resource<T> & { subject: string }>({ subject });
  const latest = useRef({ load, pace });
  latest.current = { load, pace };

  useEffect(() => {
    let [turn, timer, loadedAt] = [0, 0, 0];
    let data: T | undefined;
    const ask = async (): Promise<void> => {
      clearTimeout(timer);
      // A reply is dropped if a later request has begun, or the page has gone.
      const mine = ++turn;
      const answer = await latest.current.load(api).then(
        (fresh): Resource<T> => ({ data: fresh }),
        (error: unknown): Resource<T> => ({ problem: asProblem(error) }),
      );
      if (mine !== turn) return;
      const { problem } = answer;
      // After a transient error the old data stays on show. Any other, such as "not found", replaces it.
      if (!problem || !isTransient(problem)) [data, loadedAt] = [answer.data, Date.now()];
      setState({ subject, data, problem });
      noteStaleness(id, problem && data ? { problem, loadedAt } : undefined);
      const { pace } = latest.current;
      const pause = problem || !data ? PACE_MS.usual : typeof pace === "number" ? pace : pace(data);
      if (pause !== PACE_MS.never) timer = window.setTimeout(askIfVisible, pause);
    };
    const askIfVisible = (): void => void (document.hidden || ask());
    refreshes.addEventListener("refresh", ask);
    document.addEventListener("visibilitychange", askIfVisible);
    void ask();
    return () => {
      turn++;
      clearTimeout(timer);
      refreshes.removeEventListener("refresh", ask);
      document.removeEventListener("visibilitychange", askIfVisible);
      noteStaleness(id);
    };
  }, [api, subject, id, noteStaleness]);

  return state.subject === subject ? state : {};
}

export function useGet<T>(path: string, pace?: number): Resource<T> {
  return useResource(path, (api) => api.get<T>(path), pace);
}
