// A part that stored blobs have much of goes through the service as a patch: where those bytes are, and the others.

import type { ByteRange } from "../../../protocol/checksums.ts";
import { MAX_PATCH_BYTES, MAX_PATCH_SEGMENTS } from "../../../protocol/limits.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Patch, Patched } from "../../../protocol/wire/patches.ts";
import type { Api } from "../api.ts";
import { readAt, withFile } from "../local/disk.ts";
import { changed, type SummedFile } from "../local/scan.ts";

export type Segment = Patch["segments"][number];

/** By a file's digest, the ranges of it that stored blobs have, in order. */
export type Unchanged = Map<string, Segment[]>;

export interface Patching {
  /** Of the publish. */
  route: string;
  unchanged: Unchanged;
}

/** A part of which less is stored already goes straight to the store, and spares the service its bytes. */
const LEAST_STORED_SHARE = 1 / 32;

/** Sends a part as a patch, if that is worth it. Gives the bytes sent, and whether the part needs no PUT any more. */
export async function sendPatch(
  api: Api,
  { route, unchanged }: Patching,
  file: SummedFile,
  part: ByteRange,
  signal?: AbortSignal,
): Promise<{ isDone: boolean; bytesSent: number }> {
  const segments = segmentsIn(unchanged.get(file.digest) ?? [], part);
  const stored = sum(segments, ({ length }) => length);
  if (stored < LEAST_STORED_SHARE * part.length || part.length - stored > MAX_PATCH_BYTES)
    return { isDone: false, bytesSent: 0 };
  const bytes = await readGaps(file, part, segments, part.length - stored).catch(() => Promise.reject(changed(file)));
  const body = { digest: file.digest, offset: part.offset, segments };
  // One try, since a proxy may refuse so large a body, and the PUT has retries of its own.
  const reply = await api
    .call<Patched>("POST", `${route}/patches`, { body, bytes, signal, once: true })
    .catch(() => signal?.throwIfAborted());
  return reply ? { isDone: !reply.declined, bytesSent: bytes.length } : { isDone: false, bytesSent: 0 };
}

/** Cut to the part. If they are too many for a patch, the longest. */
function segmentsIn(all: Segment[], part: ByteRange): Segment[] {
  const end = part.offset + part.length;
  return all
    .filter(({ offset, length }) => offset < end && offset + length > part.offset)
    .map(({ offset, length, base, baseOffset }) => {
      const [from, to] = [Math.max(offset, part.offset), Math.min(offset + length, end)];
      return { offset: from, length: to - from, base, baseOffset: baseOffset + from - offset };
    })
    .sort((a, b) => b.length - a.length)
    .slice(0, MAX_PATCH_SEGMENTS)
    .sort((a, b) => a.offset - b.offset);
}

/** The `total` bytes of a part that no segment covers. */
function readGaps(source: SummedFile, part: ByteRange, segments: Segment[], total: number): Promise<Buffer> {
  return withFile(source.location, async (file) => {
    const bytes = Buffer.allocUnsafe(total);
    let [from, filled] = [part.offset, 0];
    for (const { offset, length } of [...segments, { offset: part.offset + part.length, length: 0 }]) {
      filled += (await readAt(file, bytes.subarray(filled, filled + offset - from), from)).length;
      from = offset + length;
    }
    if (filled < total) throw changed(source);
    return bytes;
  });
}
