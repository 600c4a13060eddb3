import type { Crc32 } from "../../protocol/checksums.ts";
import type { S3Transport } from "../stores/s3-transport.ts";
import type { ByteStream, Store } from "../stores/store.ts";
import type { Caller } from "./caller.ts";
import type { Configuration } from "./configuration/configuration.ts";
import type { Database, DatabaseContext } from "./database.ts";
import type { Log } from "./log.ts";
import type { Batches } from "./memory/batches.ts";
import type { FillLook, FillQuery } from "./memory/fill-looks.ts";
import type { Memory } from "./memory/memory.ts";
import type { Pacer } from "./memory/pacer.ts";
import type { FoundKey } from "./memory/remembered-keys.ts";
import type { EndpointQuery, EndpointState, OtherShare } from "./memory/remembered-plans.ts";
import type { SharedRuns } from "./memory/shared-runs.ts";
import type { Resolved } from "./memory/tally.ts";

/** Everything that the core needs from outside. A runtime makes one, and passes it to every function. */
export interface Context extends DatabaseContext {
  /** `db` gives up on a silent Postgres soon enough for a cold start. This waits until it is surely away. */
  patientDb?: Database;
  configuration: Configuration;
  stores: ReadonlyMap<string, Store>;
  /** For users' buckets. Where the runtime can, it connects only to the addresses that the policy allows. */
  bucketTransport: S3Transport;
  /** For imports. A runtime without it runs none. */
  webGet?: WebGet;
  webhookTransport: WebhookTransport;
  /** Set by `recover`, which repeats changes that have had their events. */
  isRecovering?: boolean;
  secret: string;
  /** The secret that is being replaced, during a rotation. */
  oldSecret?: string;
  operatorKey: string;
  /** Opens /metrics, and nothing else. */
  metricsKey?: string;
  /** Milliseconds since the epoch, for signing and caches. Leases and deadlines in rows use the database's clock. */
  now(): number;
  /** The runtime's fastest implementation. */
  crc32: Crc32;
  log: Log;
  /** Only while a request is being answered: what its headers and its line in the log will say of it. */
  request?: { caller?: Caller; isTrusted?: boolean; onTrusted?(): void; isDegraded?: boolean };
  memory: Memory;
  /** Work in progress. The edge runtime cannot share I/O between requests, so there each has its own. */
  resolves: SharedRuns<Resolved | OtherShare>;
  lookUps: Batches<EndpointQuery, EndpointState>;
  keyLookUps: Batches<string, FoundKey | undefined>;
  fillLooks: Batches<FillQuery, FillLook>;
  flushes: SharedRuns<void>;
  /** Where background work shares a thread with resolves. On the edge runtime each invocation is on its own. */
  pacer?: Pacer;
}

export interface WebReply {
  status: number;
  headers: Record<string, string | string[] | undefined>;
  body: ByteStream;
  discard(): void;
}

/** A GET that follows no redirect. With `isGuarded` it connects only to the addresses that the policy allows. */
export type WebGet = (url: URL, headers: Record<string, string>, isGuarded: boolean) => Promise<WebReply>;

/** Where the runtime can, it connects only to the addresses that the policy allows. */
export interface WebhookTransport {
  /** Throws if the runtime can tell already that it will not connect there. */
  check(url: URL): Promise<void>;
  /** It follows no redirect, and reads none of the reply's body. */
  post(
    url: URL,
    headers: Record<string, string>,
    body: string,
    signal: AbortSignal,
  ): Promise<{ status: number; retryAfter?: string }>;
}
