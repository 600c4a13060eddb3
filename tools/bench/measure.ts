import { median } from "../../client/library/download/tuning.ts";

/** The distant store that far-link.ts imitates. Rates are in bytes a second. */
export const FAR_LINK = { latencyMs: 40, connectionRate: 10e6, rate: 200e6, slowFactor: 10 };

/** What the far link relayed, and the time from its first byte to its last. */
export interface Traffic {
  bytes: number;
  /** GETs alone. */
  requests: number;
  seconds: number;
}

/** One line of the results. */
export interface Finding {
  name: string;
  result: string;
  target?: string;
  isMet?: boolean;
}

export interface Settings {
  /** The parts of `burst` and `deltas` to run, if not all. */
  rows?: string[];
  runs: number;
  mib: number;
  /** How many files the largest version of the `files` case has. */
  files: number;
  /** How many start together in the `burst` case. */
  workers: number;
  /** The `files` case uses a directory store, and not MinIO. */
  onDirectory: boolean;
  /** False leaves out the peers that no target names. */
  allPeers: boolean;
  /** The contestants of the cases that download a model, in place of each case's own. */
  only?: string[];
}

/** Does one run, and gives its figure. */
export type Contestant = () => Promise<number>;

export type Medians = (name: string) => number;

export async function seconds(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return (performance.now() - startedAt) / 1000;
}

/** The figures of each contestant's runs. They take turns, and the first turn rotates, so drift hits all alike. */
export async function runInTurns(
  title: string,
  runs: number,
  contestants: Record<string, Contestant>,
): Promise<Map<string, number[]>> {
  const entries = Object.entries(contestants);
  const figures = new Map(entries.map(([name]): [string, number[]] => [name, []]));
  for (let run = 0; run < runs; run++) {
    const first = run % entries.length;
    for (const [name, contestant] of [...entries.slice(first), ...entries.slice(0, first)])
      figures.get(name)?.push(await contestant());
  }
  console.log(`\n${title}`);
  const shown = (figure = 0): string => figure.toPrecision(figure < 1000 ? 3 : 5);
  for (const [name, all] of figures)
    console.log(`  ${name.padEnd(16)} ${shown(median(all)).padStart(7)}   (${all.map(shown).join(", ")})`);
  return figures;
}

export async function race(title: string, runs: number, contestants: Record<string, Contestant>): Promise<Medians> {
  const figures = await runInTurns(title, runs, contestants);
  return (name) => median(figures.get(name) ?? []) ?? Number.NaN;
}

export const asTimes = (ratio: number): string => `${ratio.toFixed(2)}x`;
export const asMib = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;
export const asPercent = (share: number): string => `${(100 * share).toFixed(1)}%`;

export function atMost(name: string, value: number, limit: number, format: (value: number) => string): Finding {
  return { name, result: format(value), target: `at most ${format(limit)}`, isMet: value <= limit };
}

export function atLeast(name: string, value: number, limit: number, format: (value: number) => string): Finding {
  return { name, result: format(value), target: `at least ${format(limit)}`, isMet: value >= limit };
}
