/**
 * Eviction starts above the high mark and goes on to the low one. They are shares of the room that is free to hold
 * cache, so a volume that is mostly pinned still caches well in the rest.
 */
const MARKS = { high: 0.95, low: 0.85 };

/** Eviction looks at this many of the coldest replicas, and at more only if the new one would not fit without. */
export const COLDEST_AT_ONCE = 100;

/** In bytes. `spare` is what the idle and filling replicas take. */
export interface Space {
  size: number;
  used: number;
  spare: number;
}

/** How many bytes a volume with this many more is over one of its marks. */
export function overMark({ size, used, spare }: Space, more: number, mark: keyof typeof MARKS): number {
  return used + more - (size - (1 - MARKS[mark]) * (size - used + spare));
}

/** `rollback` is kept warm for an endpoint's previous release, while there is room. */
export type EvictionGroup = "idle" | "filling" | "rollback";

/** A replica that is not pinned, and is not the last good copy of its blob. */
export interface Resident {
  size: number;
  heat: number;
  group: EvictionGroup;
}

export interface Incoming {
  size: number;
  heat: number;
  isPinned: boolean;
}

/** Which of the coldest replicas make way for a new one. Gives nothing if the new one should not be made now. */
export function chooseVictims<R extends Resident>(
  volume: Space,
  residents: readonly R[],
  incoming: Incoming,
): R[] | undefined {
  const coldestFirst = (group: EvictionGroup): R[] =>
    residents.filter((resident) => resident.group === group).sort((a, b) => a.heat - b.heat);
  const [idle, filling] = [coldestFirst("idle"), coldestFirst("filling")];
  const isWorthMore = (resident: R): boolean => resident.group === "rollback" || resident.heat > incoming.heat;
  const victims: R[] = [];
  let used = volume.used + incoming.size;
  const evict = (resident: R): void => {
    victims.push(resident);
    used -= resident.size;
  };

  for (const resident of [...idle, ...(incoming.isPinned ? filling : []), ...coldestFirst("rollback")]) {
    if (used > volume.size) evict(resident);
  }
  if (used > volume.size) return undefined;
  // Any file may displace a hotter one, but only one at a time. The next file then takes this one's place, so reading
  // many files once does not push out the popular ones.
  if (!incoming.isPinned && filling.length > 0 && victims.some(isWorthMore)) return undefined;

  if (overMark(volume, incoming.size, "high") > 0) {
    for (const resident of idle.slice(victims.length))
      if (overMark(volume, used - volume.used, "low") > 0 && !isWorthMore(resident)) evict(resident);
  }
  return victims;
}
