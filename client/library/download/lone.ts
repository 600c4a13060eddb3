// Whether a lone reader also reads from home, as pure functions. Rates are in bytes a millisecond.
//
// While the link is the limit, that would only take its share from the fill. Where the runner is the limit, it adds to
// the fill's rate. Only a trial tells the two apart.

/** A window ends with the first answer after this long, when the fill's rate is fresh. */
export const LONE_WINDOW_MS = 900;
/** With less than this to go, a trial would not be repaid. */
const LEAST_MS_TO_GO = 4000;
/** A fill has about four streams for each `perRate`, up to 32. So on a full link a trial costs it a fifth of a window. */
const TRIAL_CONNECTIONS = { perRate: 10_000, most: 8 };
const WORTHWHILE_GAIN = 1.15;
/** Help that stops paying may only have had a bad window, so it is soon tried again. */
const WINDOWS_TO_TRIAL = { afterLostTrial: 20, afterHelping: 2 };

export interface Lone {
  phase: "following" | "trying" | "helping";
  /** The best that the fill has done by itself, since the reader last began to follow. */
  fillAlone: number;
  windowsToTrial: number;
}

export const FIRST_LONE: Lone = { phase: "following", fillAlone: 0, windowsToTrial: 0 };
export const AFTER_LOST_TRIAL: Lone = { ...FIRST_LONE, windowsToTrial: WINDOWS_TO_TRIAL.afterLostTrial };

export interface LoneWindow {
  /** The reader has no company, and at some time had no piece to read. */
  mayHelp: boolean;
  fillRate: number;
  homeRate: number;
  /** What the reader still waits for. */
  bytesLeft: number;
}

export function nextLone(state: Lone, { mayHelp, fillRate, homeRate, bytesLeft }: LoneWindow): Lone {
  if (state.phase !== "following") {
    if (mayHelp && fillRate + homeRate > state.fillAlone * WORTHWHILE_GAIN) return { ...state, phase: "helping" };
    if (state.phase === "trying") return AFTER_LOST_TRIAL;
    return { ...FIRST_LONE, windowsToTrial: WINDOWS_TO_TRIAL.afterHelping };
  }
  const fillAlone = Math.max(state.fillAlone, fillRate);
  const windowsToTrial = Math.max(0, state.windowsToTrial - 1);
  // A fill that has no rate yet would lose any trial, whatever the link.
  const isDue = mayHelp && windowsToTrial === 0 && fillAlone > 0 && bytesLeft > fillAlone * LEAST_MS_TO_GO;
  return { phase: isDue ? "trying" : "following", fillAlone, windowsToTrial };
}

/** The most connections for blocks that the fill would bring. A trial that outruns the fill by itself has been won. */
export function helpingConnections({ phase, fillAlone }: Lone, homeRate: number, usual: number): number {
  if (phase === "following") return 0;
  if (phase === "helping" || homeRate > fillAlone) return usual;
  return Math.min(usual, TRIAL_CONNECTIONS.most, Math.ceil(fillAlone / TRIAL_CONNECTIONS.perRate));
}
