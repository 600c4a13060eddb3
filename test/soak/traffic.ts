import { S3ServiceException } from "@aws-sdk/client-s3";
import { codeOf, messageOf } from "../../protocol/errors.ts";
import { sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { Actor, Operation } from "./actor.ts";
import { useCompileCache } from "./cache-operations.ts";
import { changeCanary } from "./canary-operations.ts";
import * as files from "./file-operations.ts";
import * as keys from "./key-operations.ts";
import { Violation } from "./ledger.ts";
import * as models from "./model-operations.ts";
import * as rollbacks from "./rollback-operations.ts";
import * as workers from "./worker-operations.ts";

interface Kind {
  name: string;
  /** In a thousand operations. */
  share: number;
  isWrite: boolean;
  run: Operation;
}

const writes = (name: string, share: number, run: Operation): Kind => ({ name, share, run, isWrite: true });
const reads = (name: string, share: number, run: Operation): Kind => ({ name, share, run, isWrite: false });

export const KINDS: Kind[] = [
  writes("publish", 10, models.publish),
  writes("tag", 40, models.tag),
  writes("deploy", 8, (actor) => models.deploy(actor)),
  writes("switch the compact form", 6, models.switchCompact),
  writes("rollback", 4, rollbacks.rollBack),
  writes("rollback of one of two", 1, rollbacks.rollBackOneOfTwo),
  writes("start or end a canary", 8, changeCanary),
  writes("make a key", 3, keys.createKey),
  writes("revoke a key", 2, keys.revokeKey),
  writes("delete a version", 14, models.deleteVersion),
  writes("collect", 1, models.collect),
  writes("write", 12, files.write),
  writes("S3 put", 45, files.putObject),
  writes("S3 multipart", 6, files.putInParts),
  writes("rename", 35, files.rename),
  writes("delete a file", 25, files.remove),
  writes("compile cache", 10, useCompileCache),
  reads("resolve an endpoint, read", 350, workers.resolveEndpoint),
  reads("resolve a tag, read", 100, workers.resolveTag),
  reads("read by an old plan", 150, workers.readLate),
  reads("pull", 30, workers.pull),
  reads("status", 5, models.status),
  reads("read a file", 15, files.read),
  reads("S3 get", 120, files.getObject),
];
const BY_SHARE = KINDS.flatMap((kind) => Array<Kind>(kind.share).fill(kind));

/** Only the first counts as an operation. `refused` also holds those that found nothing to act on. */
export type Counts = Record<"acknowledged" | "refused" | "failed" | "inDoubt", number>;

/** Far longer than a lease, a restart and the client's retries together. */
const HANG_MS = 120_000;
const AFTER_FAILURE_MS = 150;
const OUTAGE_CODES = ["unavailable", "transfer_failed", "ECONNREFUSED", "ECONNRESET", "EPIPE"];

/** True of the errors that a dead process may cause. Any other, a 500 too, is the service's fault. */
function isOutage(error: unknown): boolean {
  if (error instanceof S3ServiceException) return error.$metadata.httpStatusCode === 503;
  return OUTAGE_CODES.includes(codeOf(error) ?? "");
}

export async function inTime<T>(work: Promise<T>, ms = HANG_MS): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Violation(`It had not ended after ${ms / 1000} s.`)), ms);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

/** Has the actors do operations at random, and counts how they end. */
export class Traffic {
  readonly counts = new Map(KINDS.map((kind) => [kind, { acknowledged: 0, refused: 0, failed: 0, inDoubt: 0 }]));
  #answeredAt = performance.now();

  constructor(private readonly violate: (message: string) => void) {}

  get acknowledged(): number {
    return sum([...this.counts.values()], ({ acknowledged }) => acknowledged);
  }

  async run(actor: Actor, isOver: () => boolean): Promise<void> {
    while (!isOver()) {
      const kind = actor.dice.pick(BY_SHARE);
      const outcome = await this.#try(actor, kind);
      (this.counts.get(kind) as Counts)[outcome]++;
      if (outcome === "acknowledged") this.#answeredAt = performance.now();
      else if (outcome !== "refused") await sleep(AFTER_FAILURE_MS);
      if (performance.now() - this.#answeredAt > HANG_MS) this.violate("The service has stopped answering.");
    }
  }

  async #try(actor: Actor, { name, run, isWrite }: Kind): Promise<keyof Counts> {
    try {
      return (await inTime(run(actor))) ?? "acknowledged";
    } catch (error) {
      const code = codeOf(error) ?? (error instanceof S3ServiceException ? error.name : undefined);
      if (!isOutage(error)) this.violate(`${actor.own.name}, ${name}: ${messageOf(error)}${code ? ` (${code})` : ""}`);
      return isWrite ? "inDoubt" : "failed";
    }
  }
}
