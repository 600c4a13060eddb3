// Judges a store's reply to a request for a range.

import { BLOCK_BYTES, type ByteRange } from "../../../protocol/checksums.ts";
import type { Connections } from "../../../protocol/net/connections.ts";
import type { Head, Receiver } from "../../../protocol/net/reply-parser.ts";
import { retryAfterMs } from "../../../protocol/net/requester.ts";
import type { Source } from "../../../protocol/wire/plans.ts";

const SMALL_READ_MS = 30_000;

/**
 * Why a read failed, by what to do about it. `refused`: get new URLs. `throttled`: slow down. `wrong`: this copy
 * cannot be trusted. `slow`: another connection takes over. `superseded`: another source or form does. `unmatched`: a
 * delta's base is not as it was, which is no fault of the copy. Any other error is the network's, and is retried.
 */
export type FaultKind = "refused" | "throttled" | "wrong" | "stalled" | "slow" | "superseded" | "unmatched";

export class Fault extends Error {
  constructor(
    readonly kind: FaultKind,
    message: string,
    readonly waitMs = 0,
  ) {
    super(message);
  }
}

export function badBlock(block: number): Fault {
  return new Fault("wrong", `the block at byte ${block * BLOCK_BYTES} failed its checksum`);
}

export function rangeHeader({ offset, length }: ByteRange): string {
  return `bytes=${offset}-${offset + length - 1}`;
}

/** Throws unless a reply is for this range of a file of `size` bytes, and from the object that the source demands. */
export function checkReply({ status, headers }: Head, source: Source, range: ByteRange, size: number): void {
  const answered = `it answered ${status}`;
  // An expired URL gets 403 from S3, and 400 from some others.
  if ([400, 401, 403].includes(status)) throw new Fault("refused", answered);
  if ([429, 503].includes(status)) throw new Fault("throttled", answered, retryAfterMs(headers.get("retry-after")));
  if (status >= 500 || status === 408) throw new Error(answered);

  // The ETags are compared here too, since a server may ignore If-Match.
  const [demanded, etag] = [bareEtag(source.headers?.["if-match"]), bareEtag(headers.get("etag"))];
  if (status === 412 || (status < 300 && demanded && etag && etag !== demanded))
    throw new Fault("wrong", "it has been overwritten");

  if (status === 200 && range.length === size) return;
  if (status !== 206) throw new Fault("wrong", status === 200 ? "it ignored the Range header" : answered);
  const [asked, given] = [rangeHeader(range).replace("=", " "), headers.get("content-range") ?? ""];
  if (given !== `${asked}/${size}` && given !== `${asked}/*`)
    throw new Fault("wrong", `its Content-Range was ${JSON.stringify(given)}, not ${asked}/${size}`);
}

/** A CDN that may compress marks the object's ETag as weak, with `W/`. */
function bareEtag(text: string | undefined): string | undefined {
  return text?.replace(/^W\/|"/g, "");
}

/**
 * Reads a few bytes of a stored file from its first source, in one try. They are less than a block, which has the
 * checksum, so only the reply's status, range and length are checked.
 */
export async function readRange(
  connections: Connections,
  { size, sources: [source] = [] }: { size: number; sources?: Source[] },
  range: ByteRange,
  signal = AbortSignal.timeout(SMALL_READ_MS),
): Promise<Buffer> {
  if (!source) throw new Error("the plan gives no source");
  const bytes = Buffer.allocUnsafe(range.length);
  let received = 0;
  const receiver: Receiver = {
    head: (head) => checkReply(head, source, range, size),
    body(piece) {
      if (received + piece.length > range.length) throw new Error("it sent more than was asked for");
      received += piece.copy(bytes, received);
    },
  };
  await connections.get(new URL(source.url), { ...source.headers, range: rangeHeader(range) }, receiver, signal);
  if (received < range.length) throw new Error("the reply ended early");
  return bytes;
}
