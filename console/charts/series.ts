export interface Series {
  label: string;
  /** The class that gives it a colour and a pattern. */
  paint: string;
  /** One for each step, or nothing where nothing was measured. */
  values: (number | undefined)[];
  /** Over all the steps. */
  overall?: number;
}

export interface Step {
  /** Short, for the axis. */
  tick: string;
  label: string;
  /** Marks the step, and is said beside its label. */
  alarm?: string;
}

const MOST_GAPS = 4;

/** Round values from zero up to at least `most`. */
export function ticksUpTo(most: number): number[] {
  if (!(most > 0)) return [0, 1];
  const rough = most / MOST_GAPS;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil(most / gap) + 1 }, (_, index) => index * gap);
}
