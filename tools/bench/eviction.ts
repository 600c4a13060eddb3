// Replays a seeded trace against the service's own eviction rule, and against plain LRU with the whole volume.
import { createHash } from "node:crypto";
import { range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { COLDEST_AT_ONCE, chooseVictims, type Resident } from "../../server/core/volumes/eviction.ts";
import { addHeat, heatOf } from "../../server/core/volumes/heat.ts";
import { asPercent, atLeast, type Finding } from "./measure.ts";

/** A week of a library. Every hour one of the popular files trades places with any other, and every six hours a scan reads a fifth. */
const TRACE = { files: 2000, zipf: 1, hours: 168, readsPerHour: 600, scanEveryHours: 6, scanFiles: 400, popular: 100 };
const SIZES = { leastBytes: 20e6, mostBytes: 2e9 };

interface File {
  size: number;
}

interface Read {
  file: File;
  atMs: number;
}

function seededRandom(): () => number {
  let count = 0;
  return () => createHash("sha256").update(`trace ${count++}`).digest().readUIntBE(0, 6) / 2 ** 48;
}

function makeTrace(): { reads: Read[]; libraryBytes: number } {
  const random = seededRandom();
  const pick = (count: number): number => Math.floor(random() * count);
  const files = range(0, TRACE.files).map(
    (): File => ({ size: SIZES.leastBytes * (SIZES.mostBytes / SIZES.leastBytes) ** random() }),
  );
  const byRank = [...files];
  let total = 0;
  const cumulative = files.map((_, rank) => {
    total += (rank + 1) ** -TRACE.zipf;
    return total;
  });
  const reads = range(0, TRACE.hours).flatMap((hour) => {
    const [a, b] = [pick(TRACE.popular), pick(TRACE.files)];
    [byRank[a], byRank[b]] = [byRank[b] as File, byRank[a] as File];
    const wanted = range(0, TRACE.readsPerHour)
      .map(() => random() * total)
      .flatMap((point) => byRank[cumulative.findIndex((edge) => edge >= point)] ?? []);
    const scanFrom = pick(TRACE.files - TRACE.scanFiles);
    if (hour % TRACE.scanEveryHours === 0) wanted.push(...files.slice(scanFrom, scanFrom + TRACE.scanFiles));
    return wanted.map((file, at) => ({ file, atMs: (hour + at / wanted.length) * 3600_000 }));
  });
  return { reads, libraryBytes: sum(files, ({ size }) => size) };
}

/** A cache says whether a read was a hit. Fills take no time. */
type Cache = (read: Read) => boolean;

function warmstart(size: number): Cache {
  const known = new Map<File, Resident>();
  const cached = new Set<Resident>();
  return ({ file, atMs }) => {
    const resident = known.get(file) ?? { size: file.size, heat: Number.NEGATIVE_INFINITY, group: "idle" };
    known.set(file, resident);
    resident.heat = addHeat(resident.heat, heatOf(1, atMs));
    if (cached.has(resident)) return true;
    const used = sum(cached, (each) => each.size);
    const coldestFirst = [...cached].sort((a, b) => a.heat - b.heat);
    // The service reads the coldest rows in growing batches, until they would free enough.
    let count = COLDEST_AT_ONCE;
    while (count < cached.size && used - sum(coldestFirst.slice(0, count), (each) => each.size) + file.size > size)
      count *= 4;
    const victims = chooseVictims({ size, used, spare: used }, coldestFirst.slice(0, count), {
      ...resident,
      isPinned: false,
    });
    for (const victim of victims ?? []) cached.delete(victim);
    if (victims) cached.add(resident);
    return false;
  };
}

function lru(size: number): Cache {
  const oldestFirst = new Set<File>();
  let used = 0;
  return ({ file }) => {
    const isHit = oldestFirst.delete(file);
    oldestFirst.add(file);
    if (!isHit) used += file.size;
    for (const oldest of oldestFirst) {
      if (used <= size) break;
      oldestFirst.delete(oldest);
      used -= oldest.size;
    }
    return isHit;
  };
}

export function evictionPolicy(): Finding[] {
  const { reads, libraryBytes } = makeTrace();
  const hitRate = (cache: Cache): number =>
    sum(reads, (read) => (cache(read) ? read.file.size : 0)) / sum(reads, ({ file }) => file.size);
  return [0.02, 0.1, 0.3].map((share) => {
    const name = `byte hit rate on a volume of ${100 * share}% of the library, against LRU's`;
    return atLeast(name, hitRate(warmstart(share * libraryBytes)), hitRate(lru(share * libraryBytes)), asPercent);
  });
}
