import { defaultProvider } from "@aws-sdk/credential-provider-node";
import { messageOf } from "../../../protocol/errors.ts";
import { within } from "../../../protocol/waiting.ts";
import type { CredentialSource, S3Credentials } from "../../stores/s3-location.ts";

const LOOKUP_MS = 10_000;
/** The least time between two look-ups, and the least life with which credentials still sign. */
const PAUSE_MS = 1000;
/** Credentials that state no expiry may be in a file that another program rewrites. */
const REREAD_MS = 60_000;
const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

/**
 * The AWS SDK's default chain. Left to itself it renews in the last minutes, when a URL would have no more than those
 * to live, and it goes on giving expired credentials while renewal fails. This renews at half their life, in the
 * background, and never gives expired ones.
 */
export function defaultCredentials(): CredentialSource {
  let held: S3Credentials | undefined;
  let problem: string | undefined;
  let lookup: Promise<void> | undefined;
  let dueAt = 0;
  const leftMs = (): number => (held ? (held.expiration?.getTime() ?? Number.POSITIVE_INFINITY) - Date.now() : 0);

  const renew = async (): Promise<void> => {
    try {
      // A new chain each time, since a chain remembers its answer.
      held = await within(LOOKUP_MS, defaultProvider({ logger: SILENT })());
      problem = leftMs() > PAUSE_MS ? undefined : "those that it found have expired";
      dueAt = Date.now() + (held.expiration ? Math.max(PAUSE_MS, leftMs() / 2 || 0) : REREAD_MS);
    } catch (error) {
      problem = messageOf(error);
      dueAt = Date.now() + PAUSE_MS;
    }
    lookup = undefined;
  };

  return async () => {
    if (Date.now() >= dueAt) lookup ??= renew();
    // After a failure nobody waits, so that a source which hangs does not hold up every resolve.
    if (leftMs() <= PAUSE_MS && problem === undefined) await lookup;
    if (held && leftMs() > PAUSE_MS) return held;
    throw new Error(`the default credential chain gave no credentials: ${problem ?? "they have expired"}`);
  };
}
