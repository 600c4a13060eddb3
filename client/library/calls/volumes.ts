import { parsePlace } from "../../../protocol/places.ts";
import type * as accounts from "../../../protocol/wire/accounts.ts";
import type { Entry, FileCount, Link } from "../../../protocol/wire/files.ts";
import type { BucketKey, Volume, VolumeChange, VolumeContents, VolumeRequest } from "../../../protocol/wire/volumes.ts";
import { type Api, at, queryOf, type SearchOptions } from "../api.ts";
import { type CopyOptions, copy, move } from "../files/copy.ts";
import { type ListOptions, list, remove } from "../files/places.ts";
import type { CopyResult, WriteOptions } from "../files/writing.ts";
import { AccountCalls } from "./accounts.ts";

/** The calls about volumes and their files. */
export class VolumeCalls extends AccountCalls {
  readonly #api: Api;

  constructor(api: Api) {
    super(api);
    this.#api = api;
  }

  listRegions(): Promise<accounts.Region[]> {
    return this.#api.list("/regions");
  }

  createVolume(request: VolumeRequest): Promise<Volume> {
    return this.#api.call("POST", "/volumes", { body: request, once: true });
  }

  listVolumes({ search }: SearchOptions = {}): Promise<Volume[]> {
    return this.#api.list(`/volumes${queryOf({ search })}`);
  }

  showVolume(volume: string): Promise<Volume> {
    return this.#api.call("GET", at`/volumes/${volume}`);
  }

  volumeContents(volume: string): Promise<VolumeContents> {
    return this.#api.call("GET", at`/volumes/${volume}/contents`);
  }

  /** Renames or grows it. */
  changeVolume(volume: string, change: VolumeChange): Promise<Volume> {
    return this.#api.call("PATCH", at`/volumes/${volume}`, { body: change, once: change.name !== undefined });
  }

  /** An external volume keeps its old key unless the new one works. */
  rotateVolumeKey(volume: string, key: BucketKey): Promise<Volume> {
    return this.#api.call("PUT", at`/volumes/${volume}/key`, { body: key });
  }

  deleteVolume(volume: string): Promise<Volume> {
    return this.#api.call("DELETE", at`/volumes/${volume}`, { once: true });
  }

  /** Here and below, a place is a path on this machine or `vol://VOLUME/PATH`. */
  list(place: string, options: ListOptions = {}): Promise<Entry[]> {
    return list(this.#api, place, options);
  }

  /** Skips the files that the destination has unchanged. */
  copy(from: string, to: string, options: CopyOptions = {}): Promise<CopyResult> {
    return copy(this.#api, from, to, options);
  }

  move(from: string, to: string, options: WriteOptions = {}): Promise<CopyResult> {
    return move(this.#api, from, to, options);
  }

  remove(place: string, options: { recursive?: boolean; ifEtag?: string } = {}): Promise<FileCount> {
    return remove(this.#api, place, options);
  }

  /** An expiring address of a file on a volume, which needs no key. */
  link(place: string, { expiresInMs }: { expiresInMs?: number } = {}): Promise<Link> {
    const { volume, path } = parsePlace(place);
    return this.#api.call("POST", at`/volumes/${volume}/links`, { body: { path, expiresInMs } });
  }
}
