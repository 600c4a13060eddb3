// Makes a part of an upload from ranges of blobs that the store has, and the bytes between them, which the client sends.
// The part is trusted no more than one that was PUT: the copy is read back against its SHA-256s (invariant 2).

import { sql } from "drizzle-orm";
import { type ByteRange, partCount, partOf, partSize } from "../../../protocol/checksums.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Patch, Patched } from "../../../protocol/wire/patches.ts";
import { copies } from "../../../schema/blobs.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import type { ByteStream, Pieces, UploadRef } from "../../stores/store.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { badCopyCount, isCopyIn, objectKey } from "../copies/copies.ts";
import { type Database, rows } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { findBases, holds } from "./bases.ts";
import { checkIsSentByClient, touchUpload } from "./lifecycle.ts";

/** A blob of the manifest, and the copy that is being uploaded for it, if one is. */
interface Wanted {
  blobId: string;
  size: number;
  copyId: string | null;
  uploadId: string | null;
}

/** The bytes that came with a patch. They pass through as they arrive, so a part takes no more memory than a piece. */
class Literals {
  readonly #pieces: AsyncIterator<Uint8Array> | Iterator<Uint8Array>;
  #rest: Uint8Array = new Uint8Array();
  #received = 0;

  constructor(bytes: Pieces) {
    this.#pieces = Array.isArray(bytes) ? bytes.values() : bytes[Symbol.asyncIterator]();
  }

  /** The next bytes. It gives fewer if they run out. */
  async *take(length: number): ByteStream {
    for (let left = length; left > 0 && (this.#rest.length > 0 || (await this.#pull())); ) {
      const piece = this.#rest.subarray(0, left);
      this.#rest = this.#rest.subarray(piece.length);
      left -= piece.length;
      yield piece;
    }
  }

  /** Reads what is left, since a client may not hear the answer before it has sent all. Gives the count of all bytes. */
  async drain(): Promise<number> {
    while (await this.#pull());
    return this.#received;
  }

  async #pull(): Promise<boolean> {
    const next = await this.#pieces.next();
    if (next.done) return false;
    this.#rest = next.value;
    this.#received += next.value.length;
    return true;
  }
}

export async function patchPart(
  ctx: Context,
  caller: Caller,
  id: string,
  patch: Patch,
  bytes: Pieces,
): Promise<Patched> {
  const upload = await touchUpload(ctx.db, caller, id, "open");
  checkIsSentByClient(upload);
  const wanted = await requireWanted(ctx.db, upload, patch.digest);
  const part = partFor(wanted.size, patch);
  const literals = new Literals(bytes);
  const isMade = await makePart(ctx, upload, wanted, { ...patch, ...part }, literals);

  const [received, expected] = [await literals.drain(), part.length - sum(patch.segments, ({ length }) => length)];
  if (received !== expected)
    throw new WarmstartError("invalid", `The segments leave ${expected} bytes of the part, and ${received} came.`);
  // Another publish of the same blob may have ended the upload, and then the part is not wanted in any form.
  const { copyId } = wanted;
  return { declined: !isMade && copyId !== null && (await ctx.db.$count(copies, isCopyIn("writing", copyId))) > 0 };
}

async function requireWanted(db: Database, { id, accountId, homeId }: UploadRow, digest: string): Promise<Wanted> {
  const query = sql`
    select b.id as "blobId", b.size::float8, c.id as "copyId", c.upload_id as "uploadId" from blobs b
    left join copies c on c.blob_id = b.id and c.volume_id = ${homeId} and c.role = 'home' and c.state = 'writing'
    where b.account_id = ${accountId} and b.digest = ${digest} and b.claimant = ''
      and ${id}::uuid in (select upload_id from upload_files where blob_id = b.id offset 0)`;
  const [wanted] = await rows<Wanted>(db, query);
  if (!wanted) throw new WarmstartError("invalid", `The manifest has no file with the digest ${digest}.`);
  return wanted;
}

/** The part that a patch is for. Throws unless the segments lie in it, in order. */
function partFor(size: number, { offset, segments }: Patch): ByteRange & { part: number } {
  const part = offset / partSize(size) + 1;
  if (!Number.isInteger(part) || part > partCount(size))
    throw new WarmstartError("invalid", `No part of the blob starts at byte ${offset}.`);
  const { length } = partOf(size, part);
  let end = offset;
  for (const segment of segments) {
    if (segment.offset < end || segment.offset + segment.length > offset + length)
      throw new WarmstartError("invalid", `The segment at byte ${segment.offset} is out of order, or leaves its part.`);
    end = segment.offset + segment.length;
  }
  return { part, offset, length };
}

/** False if the part has to be sent whole. */
async function makePart(
  ctx: Context,
  open: UploadRow,
  { blobId, copyId, uploadId }: Wanted,
  { part, offset, length, segments }: Patch & ByteRange & { part: number },
  literals: Literals,
): Promise<boolean> {
  // After a bad copy, a base or a CRC32 that matched by chance may be what spoilt it.
  if (!copyId || !uploadId || (await badCopyCount(ctx.db, open.homeId, blobId)) > 0) return false;
  const bases = await findBases(ctx.db, open, segments);
  const sources = segments.flatMap((segment) => {
    const base = bases.get(segment.base);
    if (!holds(base, segment)) return [];
    const range = { offset: segment.baseOffset, length: segment.length };
    return { ...base, key: objectKey(base.copyId), range, at: segment.offset };
  });
  const [first] = sources;
  if (!first || sources.length < segments.length) return false;
  const store = storeNamed(ctx, first.store);
  const upload: UploadRef = { key: objectKey(copyId), uploadId };

  async function* compose(): ByteStream {
    let end = offset;
    for (const { key, range, at, volumeId } of sources) {
      yield* literals.take(at - end);
      ctx.memory.tally.use(volumeId, { reads: 1 });
      yield* store.read(key, range, "borrowed");
      end = at + range.length;
    }
    yield* literals.take(offset + length - end);
  }
  const putComposed = async (): Promise<unknown> => {
    await ctx.pacer?.turn({ bytes: length });
    return store.putPart(upload, part, compose(), length);
  };

  try {
    await ctx.pacer?.turn();
    // Not every store copies parts.
    await (first.range.length === length
      ? store.copyPart(upload, part, first.key, first.range).catch(putComposed)
      : putComposed());
    return true;
  } catch (error) {
    ctx.log("info", "a part could not be made from stored blobs", { copy: copyId, problem: messageOf(error) });
    return false;
  }
}
