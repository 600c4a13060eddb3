// npm run bench -- [CASE...] [--runs 3] [--mib 2048] [--files 100000] [--workers 20] [--directory] [--quick] [--only NAME,...] [--rows NAME,...]

import { existsSync, statfsSync } from "node:fs";
import { cpus, tmpdir } from "node:os";
import { parseArgs } from "node:util";
import { resolvesBesideWork } from "./beside.ts";
import { BURST_ROWS, burstIntoColdRegion } from "./burst.ts";
import { bytesSaved, tensorsIntoMemory } from "./cold-start.ts";
import { laterWorkerCompiles } from "./compile.ts";
import { PEERS, PULLS, TENSORS } from "./contestants.ts";
import { DELTA_ROWS, deltas, FOLLOW_ROWS, follow } from "./deltas.ts";
import { evictionPolicy } from "./eviction.ts";
import { firstToken } from "./first-token.ts";
import { coldStartsOfAFleet } from "./fleet.ts";
import { resolvesInAFlood } from "./flood.ts";
import { overFarLink, randomBytes, realModel, withSlowConnections } from "./links.ts";
import { listingPages, manyFiles, packOverFarLink, publishOfSmallFiles } from "./many-files.ts";
import type { Finding, Settings } from "./measure.ts";
import { memoryOfS3Api, peakMemory } from "./memory.ts";
import { coldStartsInAnOutage } from "./outage.ts";
import { pullIntoCurrentFolder, pullOnLoopback, readThroughS3Api } from "./pull.ts";
import { warmSecondRegion } from "./regions.ts";
import { resolveUnderLoad } from "./resolve.ts";
import { type Case, OVERRIDES, Rig } from "./rig.ts";
import { stepsAtScale, switchOfFollowers } from "./scale.ts";
import { sharedFill } from "./shared-fill.ts";
import { checkpointWriters, fillOverFarLink, publishOnLoopback } from "./writes.ts";

const CASES: Record<string, Case> = {
  far: overFarLink,
  slow: withSlowConnections,
  real: realModel,
  random: randomBytes,
  loopback: pullOnLoopback,
  current: pullIntoCurrentFolder,
  regions: warmSecondRegion,
  publish: publishOnLoopback,
  "small-files": publishOfSmallFiles,
  resolve: resolveUnderLoad,
  fleet: coldStartsOfAFleet,
  flood: resolvesInAFlood,
  outage: coldStartsInAnOutage,
  beside: resolvesBesideWork,
  fill: fillOverFarLink,
  "shared-fill": sharedFill,
  burst: burstIntoColdRegion,
  switch: switchOfFollowers,
  eviction: async () => evictionPolicy(),
  pack: packOverFarLink,
  writers: checkpointWriters,
  listing: listingPages,
  s3: readThroughS3Api,
  "s3-memory": memoryOfS3Api,
  tensors: tensorsIntoMemory,
  "first-token": firstToken,
  compile: laterWorkerCompiles,
  savings: bytesSaved,
  deltas,
  follow,
  memory: peakMemory,
  scale: stepsAtScale,
  files: manyFiles,
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    runs: { type: "string", default: "3" },
    mib: { type: "string", default: "2048" },
    files: { type: "string", default: "100000" },
    workers: { type: "string", default: "20" },
    only: { type: "string" },
    rows: { type: "string" },
    quick: { type: "boolean" },
    directory: { type: "boolean" },
  },
});
const settings: Settings = {
  runs: Number(values.runs),
  mib: Number(values.mib),
  files: Number(values.files),
  workers: Number(values.workers),
  onDirectory: values.directory ?? false,
  allPeers: !values.quick,
  only: values.only?.split(","),
  rows: values.rows?.split(","),
};

function requireKnown(kind: string, names: string[], known: string[]): void {
  const unknown = names.find((name) => !known.includes(name));
  if (unknown === undefined) return;
  console.error(`There is no ${kind} "${unknown}". The ${kind}s are ${known.join(", ")}.`);
  process.exit(2);
}
requireKnown("case", positionals, Object.keys(CASES));
requireKnown("row", settings.rows ?? [], Object.keys({ ...BURST_ROWS, ...DELTA_ROWS, ...FOLLOW_ROWS }));
requireKnown("contestant", settings.only ?? [], [...PULLS, ...TENSORS, ...PEERS]);

/** Times are taken in memory where it has room, so that they measure the programs and not one machine's disk. */
function folderFor(name: string): string {
  // This one only counts bytes, and holds eleven times its model.
  if (name === "deltas") return tmpdir();
  // A compiled kernel cannot be loaded from a /dev/shm that is mounted noexec, as in a container.
  if (name.endsWith("memory") || name === "compile" || !existsSync("/dev/shm")) return tmpdir();
  const { bavail, bsize } = statfsSync("/dev/shm");
  return bavail * bsize > 6 * settings.mib * 2 ** 20 ? "/dev/shm" : tmpdir();
}

function printFindings(title: string, findings: Finding[]): void {
  console.log(`\n| ${title} | result | target |\n| --- | --- | --- |`);
  for (const { name, result, target = "none", isMet } of findings) {
    console.log(`| ${name} | ${result} | ${target}${isMet === false ? ": **missed**" : ""} |`);
  }
}

const machine = `${cpus().length} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`;
const overrides = Object.entries(OVERRIDES).map(([name, value]) => `, ${name}=${value}`);
console.log(`${machine}, ${settings.mib} MiB${overrides.join("")}. Medians, then each run.`);
for (const [name, run] of Object.entries(CASES)) {
  if (positionals.length === 0 || positionals.includes(name))
    printFindings(name, await Rig.run(folderFor(name), (rig) => run(rig, settings)));
}
