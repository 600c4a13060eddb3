// Downloads that a link limits. A rate is the model's bytes over the time, so the compact form can exceed the link's.

import { median } from "../../client/library/download/tuning.ts";
import { downloaded, SMOL } from "../../test/support/real-models.ts";
import {
  contestant,
  deployFolder,
  entrants,
  PEERS,
  type Prepared,
  PULLS,
  prepareModel,
  SLOW_EVERY,
  TENSORS,
} from "./contestants.ts";
import {
  asPercent,
  asTimes,
  atLeast,
  atMost,
  type Contestant,
  FAR_LINK,
  type Finding,
  runInTurns,
  type Traffic,
} from "./measure.ts";
import type { Case, Rig, Service } from "./rig.ts";

interface Link {
  name: string;
  rate: number;
  slowEvery: number;
}

const EVEN: Link = { name: "the far link", rate: FAR_LINK.rate, slowEvery: 0 };
const UNEVEN: Link = { ...EVEN, name: "the far link with slow connections", slowEvery: SLOW_EVERY };
const NARROW: Link = { ...EVEN, name: "100 Mbit/s", rate: 100e6 / 8 };

interface Outcome {
  name: string;
  /** Each run's rate, to the link's. */
  rates: number[];
  /** The share of the model's bytes that the relay counted, in the run that took most. */
  onWire: number;
}

/** Gives each run a relay of its own. */
async function raceOver(
  rig: Rig,
  link: Link,
  { service, bytes, bucket }: Prepared & { service: Service },
  names: string[],
  runs: number,
): Promise<Outcome[]> {
  const onWire = new Map<string, number>();
  const relayed = (name: string): Contestant => {
    const run = contestant(name, rig, service, rig.far, bucket);
    const counted = async (takeTraffic: () => Promise<Traffic>): Promise<number> => {
      const time = await run();
      onWire.set(name, Math.max(onWire.get(name) ?? 0, (await takeTraffic()).bytes / bytes));
      return time;
    };
    return () => rig.overFarLink(counted, link.slowEvery, link.rate);
  };
  const all = Object.fromEntries(names.map((name) => [name, relayed(name)]));
  const times = await runInTurns(`Over ${link.name}, seconds`, runs, all);
  return [...times].map(([name, each]) => ({
    name,
    rates: each.map((time) => bytes / link.rate / time),
    onWire: onWire.get(name) ?? 0,
  }));
}

/** A line for each of our own contestants. */
function judge(outcomes: Outcome[], what: string, least: number, pick: typeof median = median): Finding[] {
  return outcomes
    .filter(({ name }) => !PEERS.includes(name))
    .map(({ name, rates, onWire }) => {
      const finding = atLeast(`${name}: ${what}, to the link's rate`, pick(rates) ?? 0, least, asPercent);
      return { ...finding, result: `${finding.result}, with ${asPercent(onWire)} of the bytes on the wire` };
    });
}

/** Workers reach the store through the relay, and the service reaches it on loopback. */
async function behindRelay(
  rig: Rig,
  prepare: (service: Service) => Promise<Prepared>,
): Promise<Prepared & { service: Service }> {
  const service = await rig.serve({ public_url: rig.far });
  return { service, ...(await rig.overFarLink(() => prepare(service))) };
}

export const overFarLink: Case = async (rig, settings) => {
  const names = entrants(settings, [...PULLS, ...TENSORS], PEERS);
  const model = await behindRelay(rig, (service) => prepareModel(rig, service, { ...settings, bf16: true }, names));
  return judge(await raceOver(rig, EVEN, model, names, settings.runs), `BF16 over ${EVEN.name}`, 1.3);
};

export const withSlowConnections: Case = async (rig, settings) => {
  const names = entrants(settings, [...PULLS, ...TENSORS, "s5cmd-tuned"], PEERS);
  const model = await behindRelay(rig, (service) => prepareModel(rig, service, { ...settings, bf16: true }, names));
  const outcomes = await raceOver(rig, UNEVEN, model, names, settings.runs);
  const rateOf = (wanted: string): number =>
    median(outcomes.find(({ name }) => name === wanted)?.rates ?? []) ?? Number.NaN;
  const toPeer = (name: string): Finding =>
    atMost(`${name}: the same, to tuned s5cmd's time`, rateOf("s5cmd-tuned") / rateOf(name), 0.75, asTimes);
  return [
    ...judge(outcomes, `BF16 over ${UNEVEN.name}`, 1.25),
    ...(names.includes("s5cmd-tuned") ? names.filter((name) => PULLS.includes(name)).map(toPeer) : []),
  ];
};

/** They have no compact form, so this measures the engine alone. */
export const randomBytes: Case = async (rig, settings) => {
  const names = entrants(settings, PULLS);
  const model = await behindRelay(rig, (service) => prepareModel(rig, service, settings, names));
  const findings: Finding[] = [];
  for (const link of [EVEN, UNEVEN]) {
    const outcomes = await raceOver(rig, link, model, names, settings.runs);
    findings.push(...judge(outcomes, `worst run of random bytes over ${link.name}`, 0.93, (all) => Math.min(...all)));
  }
  return findings;
};

export const realModel: Case = async (rig, settings) => {
  const [names, source] = [entrants(settings, PULLS), await downloaded(SMOL)];
  const model = await behindRelay(rig, (service) => deployFolder(rig, service, source, names));
  return judge(await raceOver(rig, NARROW, model, names, settings.runs), `${SMOL} over ${NARROW.name}`, 1.4);
};
