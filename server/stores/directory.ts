import { randomUUID } from "node:crypto";
import { link, mkdir, readdir, readFile, rename, rm, rmdir, stat, unlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf, ignoring, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { bufferFor, flush, placeOnce, readRange } from "./directory-files.ts";
import { type Grant, signGrant } from "./directory-urls.ts";
import type { ByteStream, Signing, Store, StoredPart, UploadRef } from "./store.ts";
import { absent, exactly, rangeHeader, unavailable } from "./store.ts";

interface DirectoryOptions {
  root: string;
  /** The `serve` that has the folder, where that is not the one a client asked. */
  publicUrl?: string;
  secret: string;
  fetch: typeof fetch;
  now(): number;
  /** Whether this process may make the folder of a new store. */
  mayCreate: boolean;
  /** The id that the database has for the store. If it has none, it takes the one proposed. */
  marker(proposed?: string): Promise<string | undefined>;
  isDatabaseAway?(): boolean;
}

const MARKER_FILE = ".warmstart-store";
const UPLOADS = "uploads";
const JOINED = "joined-";
const NOT_OBJECTS = [MARKER_FILE, UPLOADS, "lost+found"];

/** How long a process without the folder waits for one range from the process that has it. */
const REMOTE_READ_MS = 120_000;

/**
 * A store in a folder: `KEY` holds an object, and `uploads/KEY/ID/N` a part.
 *
 * An empty mount point looks like a store that has lost everything. So the folder holds a marker with the store's
 * id, and without it nothing is written and nothing is called missing.
 */
export class DirectoryStore implements Store {
  #marker: string | undefined;
  readonly #joins = new Map<string, Promise<void>>();

  constructor(
    readonly name: string,
    private readonly options: DirectoryOptions,
  ) {}

  async probe(): Promise<void> {
    const file = this.#path(MARKER_FILE);
    const read = async (): Promise<string | undefined> =>
      (await readFile(file, "utf8").catch(ignoring("ENOENT", "ENOTDIR")))?.trim();
    try {
      if (this.#marker === undefined && this.options.isDatabaseAway?.()) {
        // Nothing is stored or deleted in an outage, so any id will do until the database can say which is right.
        if (await read()) return;
        throw new Error(`${file} should hold the store's id`);
      }
      this.#marker ??= await this.options.marker();
      if (this.#marker === undefined) {
        if (this.options.mayCreate) await mkdir(this.options.root, { recursive: true });
        // A crash during the first write leaves an empty marker, which may be overwritten.
        await writeFile(file, `${randomUUID()}\n`, { flag: (await read()) === "" ? "w" : "wx", flush: true }).catch(
          ignoring("EEXIST", "ENOENT"),
        );
        this.#marker = await this.options.marker(await read());
      }
      if (this.#marker === undefined) throw new Error(`there is no folder ${this.options.root}`);
      if ((await read()) !== this.#marker) throw new Error(`${file} should hold the store's id, ${this.#marker}`);
    } catch (error) {
      throw unavailable(this.name, messageOf(error));
    }
  }

  async createUpload(key: string): Promise<string> {
    await this.probe();
    const uploadId = randomUUID();
    await this.#try("such upload", () => mkdir(this.#partsOf({ key, uploadId }), { recursive: true }));
    return uploadId;
  }

  async putObject(key: string, body: ByteStream, length: number): Promise<string> {
    const upload = { key, uploadId: await this.createUpload(key) };
    const etag = await this.putPart(upload, 1, body, length);
    await this.completeUpload(upload, [{ part: 1, size: length, etag }]);
    return etag;
  }

  async putBytes(key: string, bytes: Buffer): Promise<void> {
    await this.probe();
    // Among the key's uploads, so that what a crash leaves is deleted with the object.
    const [folder, target] = [this.#path(UPLOADS, key), this.#path(key)];
    const draft = join(folder, `draft-${randomUUID()}`);
    await this.#try("such upload", async () => {
      try {
        await mkdir(folder, { recursive: true });
        await writeFile(draft, bytes, { flush: true });
        await placeOnce(draft, target);
      } finally {
        await unlink(draft).catch(ignoring("ENOENT"));
        await rmdir(folder).catch(() => {});
      }
    });
  }

  putPart(upload: UploadRef, part: number, body: ByteStream, length: number): Promise<string> {
    // A part gets its name only when it is whole, so a PUT that outlives the upload touches nothing.
    const draft = join(this.#partsOf(upload), `draft-${randomUUID()}`);
    return this.#try("such upload", async () => {
      try {
        await writeFile(draft, exactly(length, body));
        await rename(draft, join(this.#partsOf(upload), String(part)));
        return "";
      } catch (error) {
        await rm(draft, { force: true });
        throw error;
      }
    });
  }

  async copyPart(upload: UploadRef, part: number, fromKey: string, range: ByteRange): Promise<void> {
    await this.putPart(upload, part, this.read(fromKey, range, "borrowed"), range.length);
  }

  listParts(upload: UploadRef): Promise<StoredPart[]> {
    const folder = this.#partsOf(upload);
    return this.#try("such upload", async () => {
      const numbers = (await readdir(folder)).map(Number).filter(Number.isInteger);
      const parts = numbers.map(async (part) => ({ part, size: (await stat(join(folder, `${part}`))).size, etag: "" }));
      return (await Promise.all(parts)).sort((a, b) => a.part - b.part);
    });
  }

  /** A client may time out while a large object's parts are joined. Its retry waits for the join in progress. */
  completeUpload(upload: UploadRef, parts: StoredPart[]): Promise<void> {
    const joining =
      this.#joins.get(upload.uploadId) ?? this.#join(upload, parts).finally(() => this.#joins.delete(upload.uploadId));
    this.#joins.set(upload.uploadId, joining);
    return joining;
  }

  async #join(upload: UploadRef, parts: StoredPart[]): Promise<void> {
    const folder = this.#partsOf(upload);
    const target = this.#path(upload.key);
    const whole = join(folder, JOINED + randomUUID());
    async function* joined(): ByteStream {
      const reused = bufferFor(parts[0]?.size ?? 0);
      for (const { part, size } of parts)
        yield* readRange(join(folder, String(part)), { offset: 0, length: size }, reused);
    }
    if ((await this.sizeOf(upload.key)) === undefined) {
      await this.#try("such upload", async () => {
        // An earlier join that crashed may have left a file as large as the object.
        for (const name of await readdir(folder))
          if (name.startsWith(JOINED)) await rm(join(folder, name), { force: true });
        try {
          // One part is the object already.
          if (parts.length === 1)
            await link(join(folder, String(parts[0]?.part)), whole).catch(() => writeFile(whole, joined()));
          else await writeFile(whole, joined());
          await flush(whole);
          await placeOnce(whole, target);
        } finally {
          await rm(whole, { force: true });
        }
      });
    }
    await this.abortUploads(upload.key);
  }

  async abortUpload(upload: UploadRef): Promise<void> {
    await this.#try("such upload", () => rm(this.#partsOf(upload), { recursive: true, force: true, maxRetries: 3 }));
    // The key's folder stays while it has another upload.
    await rmdir(this.#path(UPLOADS, upload.key)).catch(() => {});
  }

  async abortUploads(key: string): Promise<void> {
    await this.probe();
    await this.#try("such upload", () => rm(this.#path(UPLOADS, key), { recursive: true, force: true, maxRetries: 3 }));
  }

  async sizeOf(key: string): Promise<number | undefined> {
    return (await this.#try("such object", () => stat(this.#path(key))).catch(ignoring("not_found")))?.size;
  }

  async *read(key: string, range: ByteRange, pieces?: "borrowed"): ByteStream {
    const reused = pieces && bufferFor(range.length);
    try {
      yield* exactly(range.length, readRange(this.#path(key), range, reused));
    } catch (error) {
      const origin = this.options.publicUrl;
      const lacksFolder =
        codeOf(error) === "ENOENT" &&
        (await this.probe().then(
          () => false,
          () => true,
        ));
      if (origin && lacksFolder) yield* this.#readRemotely(origin, key, range);
      else throw await this.#explain(error, "such object");
    }
  }

  /** Reads through the `serve` that has the folder, for a process that has not. */
  async *#readRemotely(origin: string, key: string, range: ByteRange): ByteStream {
    const { fetch: send, now } = this.options;
    try {
      const url = await this.signRead(key, { origin, signedAt: now(), lifetimeMs: REMOTE_READ_MS });
      const signal = AbortSignal.timeout(REMOTE_READ_MS);
      const { status, body } = await send(url, { headers: { range: rangeHeader(range) }, redirect: "manual", signal });
      if (status !== 206 || !body) throw new Error(`${origin} answered ${status}`);
      yield* exactly(range.length, body);
    } catch (error) {
      throw unavailable(this.name, messageOf(error));
    }
  }

  async delete(key: string): Promise<void> {
    await this.probe();
    await this.#try("such object", () => rm(this.#path(key), { force: true }));
  }

  async *list(after = "", folder = ""): AsyncIterable<string> {
    await this.probe();
    const keys = (await this.#try("such folder", () => this.#keysIn(folder)).catch(ignoring("not_found"))) ?? [];
    yield* keys.filter((key) => comparePaths(key, after) > 0).sort(comparePaths);
  }

  async #keysIn(folder: string): Promise<string[]> {
    const found: string[][] = [];
    for (const entry of await readdir(this.#path(folder), { withFileTypes: true })) {
      const key = folder + entry.name;
      if (!NOT_OBJECTS.includes(key)) found.push(entry.isDirectory() ? await this.#keysIn(`${key}/`) : [key]);
    }
    return found.flat();
  }

  async signRead(key: string, signing: Signing): Promise<string> {
    return this.#sign(signing, key);
  }

  async signPart({ key, uploadId: id }: UploadRef, part: number, signing: Signing): Promise<string> {
    return this.#sign(signing, key, { id, part });
  }

  #sign(signing: Signing, key: string, upload?: Grant["upload"]): string {
    const { secret, publicUrl: origin = signing.origin } = this.options;
    return signGrant(secret, { store: this.name, key, upload }, { ...signing, origin });
  }

  #path(...segments: string[]): string {
    return join(this.options.root, ...segments);
  }

  #partsOf({ key, uploadId }: UploadRef): string {
    return this.#path(UPLOADS, key, uploadId);
  }

  async #try<T>(missing: string, work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      throw await this.#explain(error, missing);
    }
  }

  async #explain(error: unknown, missing: string): Promise<WarmstartError> {
    if (error instanceof WarmstartError) return error;
    if (codeOf(error) !== "ENOENT") return unavailable(this.name, messageOf(error));
    await this.probe();
    return absent(this.name, missing);
  }
}
