import type { ByteRange } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { formatSize } from "../../protocol/quantities.ts";

export type ByteStream = AsyncIterable<Uint8Array>;
export type Pieces = ByteStream | Uint8Array[];

/** A multipart upload. Its id dies at completion, so no URL signed for it can touch the object afterwards. */
export interface UploadRef {
  key: string;
  uploadId: string;
}

export interface StoredPart {
  part: number;
  size: number;
  etag: string;
}

export interface Signing {
  /** Milliseconds since the epoch. The same value gives the same URL. */
  signedAt: number;
  lifetimeMs: number;
  /** Where the caller reached the service, for stores that the service answers for. */
  origin: string;
}

/** What becomes of a deleted object in a bucket that keeps versions. */
export type DeletedObjects = { kept: "days"; days: number } | { kept: "forever" } | { kept: "unknown"; reason: string };

/**
 * A place for objects that are written once. A call throws `not_found` when the store itself says that the object
 * or upload is not there, and `unavailable` for every doubt.
 */
export interface Store {
  readonly name: string;
  /** Throws if this process cannot use the store. */
  probe(): Promise<void>;

  /** For bytes that pass through the service, so that no URL could be replayed. Gives the etag. */
  putObject(key: string, body: ByteStream, length: number): Promise<string>;
  /** Succeeds only if the store has these very bytes, so that nobody need read them back. Several may put the same at once. */
  putBytes(key: string, bytes: Buffer): Promise<void>;
  createUpload(key: string): Promise<string>;
  /** Is done with each piece of the body before it asks for the next. Gives the part's etag. */
  putPart(upload: UploadRef, part: number, body: ByteStream, length: number): Promise<string>;
  copyPart(upload: UploadRef, part: number, fromKey: string, range: ByteRange): Promise<void>;
  /** In order of part number. */
  listParts(upload: UploadRef): Promise<StoredPart[]>;
  /** Succeeds again when it is repeated. */
  completeUpload(upload: UploadRef, parts: StoredPart[]): Promise<void>;
  /** Succeeds if the upload is already over. */
  abortUpload(upload: UploadRef): Promise<void>;
  /** Ends every unfinished upload to the key, whether or not the database knows of it. */
  abortUploads(key: string): Promise<void>;

  sizeOf(key: string): Promise<number | undefined>;
  /**
   * Exactly the bytes of the range, or an error. A `borrowed` piece is valid only until the next is asked for, which
   * lets the store use its buffers again.
   */
  read(key: string, range: ByteRange, pieces?: "borrowed"): ByteStream;
  /** Succeeds if the object is already gone. */
  delete(key: string): Promise<void>;
  /** Gives nothing if deleting an object in this folder frees its space at once. `sampleKey` is any new object's. */
  deletedObjects?(folder: string, sampleKey: string): Promise<DeletedObjects | undefined>;
  /** The keys of all objects, or of those in a folder such as `blobs/`, in byte order, from just past `after`. */
  list(after?: string, folder?: string): AsyncIterable<string>;

  signRead(key: string, signing: Signing): Promise<string>;
  signPart(upload: UploadRef, part: number, signing: Signing): Promise<string>;
}

export function unavailable(store: string, reason: string): WarmstartError {
  return new WarmstartError("unavailable", `The store "${store}" is unreachable: ${reason}`);
}

export function absent(store: string, what: string): WarmstartError {
  return new WarmstartError("not_found", `The store "${store}" has no ${what}.`);
}

/** Passes a stream on, and fails if it is not `length` bytes long. */
export async function* exactly(length: number, body: Pieces, failure?: () => Error): ByteStream {
  let seen = 0;
  for await (const piece of body) {
    seen += piece.length;
    if (seen > length) break;
    yield piece;
  }
  if (seen !== length)
    throw failure?.() ?? new Error(`expected ${length} bytes and got ${seen > length ? "more" : seen}`);
}

export function rangeHeader({ offset, length }: ByteRange): string {
  return `bytes=${offset}-${offset + length - 1}`;
}

export function isReplyFor(range: ByteRange, status: number, contentRange: string | undefined): boolean {
  return status === 206 && contentRange?.startsWith(`${rangeHeader(range).replace("=", " ")}/`) === true;
}

/** The edge runtime lets six requests wait for an answer at once. */
export const STORE_CALLS_AT_ONCE = 6;

export async function textOf(body: ByteStream, mostBytes: number): Promise<string> {
  const pieces: Uint8Array[] = [];
  let bytes = 0;
  for await (const piece of body) {
    bytes += piece.length;
    if (bytes > mostBytes) throw new WarmstartError("too_large", `A body holds ${formatSize(mostBytes)} at most.`);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}
