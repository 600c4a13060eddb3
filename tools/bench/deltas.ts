// What a new version costs a region and a worker that have the one before it.

import { rm } from "node:fs/promises";
import type { SampleModel } from "../../client/cli/sample-model.ts";
import { downloaded, SMOL, SMOL_BASE } from "../../test/support/real-models.ts";
import { entrants, PULLS } from "./contestants.ts";
import { asPercent, asTimes, atMost, FAR_LINK, type Finding, race, type Settings } from "./measure.ts";
import type { Case, Rig } from "./rig.ts";
import { bytesMoved, type Moved, secondsToFollow, type Versions } from "./shipping.ts";

type Row = (rig: Rig, settings: Settings) => Promise<Finding[]>;

const NUDGED = { nudge: 2 };
/** The relay also counts HTTP's headers, and the samples by which a runner judges a form. */
const OVERHEAD = 0.005;
/** The sample model replaces whole layers. */
const SIXTEEN_LAYERS_MIB = 512;

async function withVersions<T>(
  rig: Rig,
  { mib }: Settings,
  change: Partial<SampleModel>,
  work: (versions: Versions) => Promise<T>,
): Promise<T> {
  const base = await rig.writeModel("base", { mib, bf16: true });
  const next = await rig.writeModel("next", { mib, bf16: true, ...change });
  const result = await work({ base, next });
  for (const folder of [base, next]) await rm(folder, { recursive: true });
  return result;
}

/** With no `limit`, that is what the compact form alone takes. */
function judge(what: string, { region, workers, compactAlone }: Moved, limit = compactAlone + OVERHEAD): Finding[] {
  return [
    atMost(`${what}: share of the bytes that warm a region`, region, limit, asPercent),
    ...workers.map(([name, share]) => atMost(`the same, that update a worker (${name})`, share, limit, asPercent)),
  ];
}

function bytesRow(what: string, change: Partial<SampleModel>, limit?: number, publishLimit?: number): Row {
  return (rig, settings) =>
    withVersions(rig, settings, change, async (versions) => {
      const moved = await bytesMoved(rig, versions, entrants(settings, PULLS));
      const publish = publishLimit
        ? [atMost("the same, that the publish sends", moved.publish, publishLimit, asPercent)]
        : [];
      return [...judge(what, moved, limit), ...publish];
    });
}

const replaced: Row = (rig, settings) => {
  const mib = Math.ceil(settings.mib / SIXTEEN_LAYERS_MIB) * SIXTEEN_LAYERS_MIB;
  return bytesRow("1/16 of the tensors replaced", { retrainEvery: 16 }, 0.07)(rig, { ...settings, mib });
};

const realFineTune: Row = async (rig, settings) => {
  const versions = { base: await downloaded(SMOL_BASE), next: await downloaded(SMOL) };
  return judge(`${SMOL} after its base`, await bytesMoved(rig, versions, entrants(settings, PULLS)));
};

function timeRow(what: string, isDirect: boolean): Row {
  return (rig, settings) =>
    withVersions(rig, settings, NUDGED, async (versions) => {
      const clients = entrants(settings, PULLS);
      const run = (client: string, compact: boolean) => (): Promise<number> =>
        secondsToFollow(rig, versions, { client, compact, isDirect, rate: FAR_LINK.rate / 10 });
      const time = await race(`From the tag's move to ${what}, seconds`, settings.runs, {
        ...Object.fromEntries(clients.map((client) => [client, run(client, true)])),
        "--no-compact": run("warmstart", false),
      });
      return clients.map((client) => {
        const name = `2% nudged: from the tag's move to ${what} (${client}), to the time with --no-compact`;
        const finding = atMost(name, time(client) / time("--no-compact"), 0.25, asTimes);
        const both = `${time(client).toFixed(1)} s and ${time("--no-compact").toFixed(1)} s`;
        return { ...finding, result: `${finding.result} (${both})` };
      });
    });
}

export const DELTA_ROWS: Record<string, Row> = {
  header: bytesRow("a longer header", { note: "one step further" }, 0.01, 0.01),
  shards: bytesRow("other shards", { shards: 8 }, 0.01, 0.01),
  nudged: bytesRow("2% of the weights nudged", NUDGED, 0.04),
  replaced,
  unrelated: bytesRow("an unrelated version", { seed: 2 }),
  "fine-tune": realFineTune,
};

export const FOLLOW_ROWS: Record<string, Row> = {
  region: timeRow("a follower in a region", false),
  direct: timeRow("a follower that reads from home", true),
};

function caseOf(rows: Record<string, Row>): Case {
  return async (rig, settings) => {
    const findings: Finding[] = [];
    for (const [name, run] of Object.entries(rows))
      if (settings.rows?.includes(name) ?? true) findings.push(...(await run(rig, settings)));
    return findings;
  };
}

export const deltas = caseOf(DELTA_ROWS);
export const follow = caseOf(FOLLOW_ROWS);
