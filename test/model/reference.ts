// What the service should hold, as its users see it. It knows nothing of blobs, copies, jobs or locks.
// A change gives the code of the error that the service should answer with, if it should refuse.
import { LARGE_WEIGHTS, versionOf, WEIGHTS } from "./contents.ts";
import { HOUR } from "./world.ts";

const DELETE_AFTER_MS = 2 * HOUR;

export const HOMES = { base: "global", local: "tight" };
export const VOLUME_IN = { "eu-1": "tight", "us-1": "roomy" };

export class Reference {
  /** Each is `{ model, id, files }`, and once deleted has `deleteAt` and `deletedTags`. */
  versions = [];
  /** A version by `MODEL:TAG`. */
  tags = new Map();
  movedFrom = new Map();
  /** By name: `{ ref, regions, lazy, compact, live, warming, previous, ended }`, where a release is the version in it. */
  endpoints = new Map();
  /** A content for each path of each volume. */
  files = { global: {}, tight: {} };

  constructor(clock) {
    this.clock = clock;
  }

  get visible() {
    return this.versions.filter(({ deleteAt }) => deleteAt === undefined);
  }

  /** Those that can be read or restored. */
  get kept() {
    return this.versions.filter(({ deleteAt = Number.POSITIVE_INFINITY }) => deleteAt > this.clock.now);
  }

  publish({ model, tag, tagWas, files }) {
    const id = versionOf(files);
    const version = this.versions.find((each) => each.model === model && each.id === id) ?? { model, id, files };
    if (!this.versions.includes(version)) this.versions.push(version);
    version.deleteAt = undefined;
    const current = this.tags.get(`${model}:${tag}`);
    if (current && current !== tagWas && current !== version) return "tag_moved";
    return this.tag(version, tag);
  }

  tag(version, tag, ifVersion) {
    const ref = `${version.model}:${tag}`;
    const current = this.tags.get(ref);
    if (version.deleteAt) return "not_found";
    const isRetry = current === version && this.movedFrom.get(ref)?.id === ifVersion?.id;
    if (ifVersion && !isRetry && current?.id !== ifVersion.id) return "tag_moved";
    if (current !== version) this.movedFrom.set(ref, current);
    this.tags.set(ref, version);
    for (const endpoint of this.endpoints.values())
      if (endpoint.ref === ref && current !== version) this.#rollOut(endpoint, version);
  }

  untag(ref) {
    if ([...this.endpoints.values()].some((endpoint) => endpoint.ref === ref)) return "in_use";
    this.tags.delete(ref);
    this.movedFrom.delete(ref);
  }

  deleteVersion(version) {
    if (version.deleteAt) return "not_found";
    for (const { ref, live, warming, previous, ended } of this.endpoints.values()) {
      const slow = ended.filter(({ until }) => until > this.clock.now).map((release) => release.version);
      if ([this.tags.get(ref), live, warming, previous, ...slow].includes(version)) return "in_use";
    }
    version.deleteAt = this.clock.now + DELETE_AFTER_MS;
    version.deletedTags = [...this.tags.keys()].filter((ref) => this.tags.get(ref) === version);
    for (const ref of version.deletedTags) for (const map of [this.tags, this.movedFrom]) map.delete(ref);
  }

  restore(version) {
    if (!(version.deleteAt > this.clock.now)) return "not_found";
    version.deleteAt = undefined;
    for (const ref of version.deletedTags) if (!this.tags.has(ref)) this.tags.set(ref, version);
  }

  /** An endpoint is lazy or not for life. */
  deploy(name, { ref, regions, lazy, now }) {
    const endpoint = this.endpoints.get(name) ?? { ended: [], compact: true };
    const hasChanged = endpoint.ref !== ref;
    this.endpoints.set(name, Object.assign(endpoint, { ref, regions, lazy }));
    if (hasChanged) this.#rollOut(endpoint, this.tags.get(ref));
    if (now && endpoint.warming) this.finishRollout(endpoint);
  }

  rollBack(endpoint) {
    const { live, warming, isPreviousBad } = endpoint;
    const previous = isPreviousBad ? undefined : endpoint.previous;
    if (!previous && !warming) return "conflict";
    this.#end(endpoint, "warming");
    if (previous) Object.assign(endpoint, { live: previous, previous: live, isPreviousBad: true });
  }

  /** The service chooses the moment for this. */
  finishRollout(endpoint) {
    this.#end(endpoint, "previous");
    Object.assign(endpoint, {
      previous: endpoint.live,
      live: endpoint.warming,
      warming: undefined,
      isPreviousBad: false,
    });
  }

  #rollOut(endpoint, version) {
    if (endpoint.warming !== version) this.#end(endpoint, "warming");
    if (endpoint.live === version) return;
    endpoint.warming = version;
    if (!endpoint.live || endpoint.lazy) this.finishRollout(endpoint);
  }

  #end(endpoint, state) {
    if (endpoint[state]) endpoint.ended.push({ version: endpoint[state], until: this.clock.now + DELETE_AFTER_MS });
    endpoint[state] = undefined;
  }

  write(volume, files, ifAbsent) {
    if (ifAbsent && Object.keys(files).some((path) => path in this.files[volume])) return "precondition_failed";
    Object.assign(this.files[volume], files);
  }

  rename(volume, from, to) {
    const files = this.files[volume];
    if (from === to) return "invalid";
    if (!(from in files)) return "not_found";
    files[to] = files[from];
    delete files[from];
  }

  isPinned(volume, content) {
    return [...this.endpoints.values()].some(
      ({ lazy, regions, live, warming }) =>
        !lazy &&
        regions.some((region) => VOLUME_IN[region] === volume) &&
        [live, warming].some((version) => Object.values(version?.files ?? {}).includes(content)),
    );
  }

  /** Each `[volume, content]` that is to have a compact copy, once it has a plain one. */
  get forms() {
    return [...this.endpoints.values()].flatMap(({ compact, regions, live, warming }) =>
      (compact ? [live, warming].filter(Boolean) : []).flatMap(({ model, files }) => {
        const volumes = [HOMES[model], ...regions.map((region) => VOLUME_IN[region])];
        const weights = Object.values(files).filter((content) => [WEIGHTS, LARGE_WEIGHTS].includes(content));
        return volumes.flatMap((volume) => weights.map((content) => [volume, content]));
      }),
    );
  }

  /** Each `[volume, content]` that must have a home copy. */
  get homes() {
    const owners = [...this.kept.map(({ model, files }) => [HOMES[model], files]), ...Object.entries(this.files)];
    return owners.flatMap(([volume, files]) => Object.values(files).map((content) => [volume, content]));
  }
}
