import type { Head } from "../../../protocol/net/reply-parser.ts";
import { retryAfterMs } from "../../../protocol/net/requester.ts";
import type { Source } from "../../../protocol/wire/plans.ts";

/**
 * Why a read failed, by what to do about it. `refused`: get new URLs. `throttled`: slow down. `wrong`: this copy
 * cannot be trusted. `slow`: another connection takes over. `superseded`: a nearer source does. Any other error
 * is the network's, and is retried.
 */
export type FaultKind = "refused" | "throttled" | "wrong" | "stalled" | "slow" | "superseded";

export class Fault extends Error {
  constructor(
    readonly kind: FaultKind,
    message: string,
    readonly waitMs = 0,
  ) {
    super(message);
  }
}

/** Throws unless the reply brings the bytes from `first` to `last` of a file of `size`. */
export function checkHead({ status, headers }: Head, first: number, last: number, size: number): void {
  const answered = `it answered ${status}`;
  // An expired URL gets 403 from S3, and 400 from some others.
  if ([400, 401, 403].includes(status)) throw new Fault("refused", answered);
  if (status === 429 || status === 503)
    throw new Fault("throttled", answered, retryAfterMs(headers.get("retry-after")));
  if (status >= 500 || status === 408) throw new Error(answered);
  if (status === 200) {
    if (first !== 0 || last !== size - 1) throw new Fault("wrong", "it ignored the Range header");
  } else if (status === 206) {
    const range = headers.get("content-range");
    if (range !== `bytes ${first}-${last}/${size}` && range !== `bytes ${first}-${last}/*`) {
      throw new Fault(
        "wrong",
        `its Content-Range was ${JSON.stringify(range ?? "")}, not bytes ${first}-${last}/${size}`,
      );
    }
  } else throw new Fault("wrong", answered);
}

/** Throws if an object is no longer the one that the source demands, even where the server ignores the demand. */
export function checkBinding({ status, headers }: Head, source: Source): void {
  // A CDN that may compress marks the object's ETag as weak, with `W/`.
  const [demanded, etag] = [source.headers?.["if-match"], headers.get("etag")].map((text) =>
    text?.replace(/^W\/|"/g, ""),
  );
  if (status === 412 || (status < 300 && demanded && etag && etag !== demanded))
    throw new Fault("wrong", "it has been overwritten");
}
