import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { S3 } from "@aws-sdk/client-s3";
import { Warmstart } from "../../client/library/warmstart.ts";
import { range } from "../../protocol/batches.ts";
import type { NewKey } from "../../protocol/wire/accounts.ts";
import type { Plan } from "../../protocol/wire/plans.ts";
import { type Cluster, KEY, type Member, REGION } from "./cluster.ts";
import { Dice } from "./dice.ts";
import { type Holdings, newHoldings } from "./ledger.ts";

/** The volumes that files are written to. The second is on the store that gets killed. */
export const VOLUMES = ["files", "regional"] as const;
const PATHS_PER_VOLUME = 8;

/** The clients of one API process. */
export interface Door {
  member: Member;
  client: Warmstart;
  s3: S3;
}

export function doorsOf({ apis, folder }: Cluster, key: NewKey): Door[] {
  return apis.map((member) => ({ member, client: operatorOf(member, folder), s3: s3With(member, key) }));
}

export function s3With({ url }: Member, { accessKeyId = "", secretAccessKey = "" }: NewKey): S3 {
  return new S3({
    endpoint: url,
    region: REGION,
    forcePathStyle: true,
    maxAttempts: 1,
    credentials: { accessKeyId, secretAccessKey },
    logger: { debug() {}, info() {}, warn() {}, error() {} },
  });
}

export function operatorOf({ url }: Member, home: string): Warmstart {
  return new Warmstart({ url, key: KEY, environment: { HOME: home } });
}

/** One user, who does one thing at a time. It writes only its own holdings, and reads everybody's. */
export class Actor {
  readonly dice: Dice;
  readonly own: Holdings;
  readonly folder: string;
  /** Its last plans, whose URLs must work until they expire, whatever has been deleted or evicted since. */
  readonly plans: { of: Holdings; plan: Plan }[] = [];
  /** How often it has decoded a compact copy itself, and how many of its pulls had fewer bytes on the wire for one. */
  readonly compactReads = { byUrl: 0, byPull: 0 };
  /** Its pulls that read so little that it must have been a delta. */
  deltaPulls = 0;
  /** By process and key. */
  readonly #clients = new Map<string, Warmstart>();

  constructor(
    readonly number: number,
    seed: number,
    parent: string,
    private readonly doors: Door[],
    readonly everybody: Holdings[],
    region = REGION,
  ) {
    const name = `actor-${number}`;
    this.dice = new Dice(`${seed}.${number}`);
    const places = VOLUMES.flatMap((volume) =>
      range(0, PATHS_PER_VOLUME).map((file) => ({ volume, path: `${name}/file-${file}` })),
    );
    this.own = newHoldings(name, region, places);
    this.folder = join(parent, name);
    mkdirSync(this.folder);
  }

  /** As a load balancer chooses: among those that are up, if any is. */
  door(): Door {
    const up = this.doors.filter(({ member }) => member.isUp);
    return this.dice.pick(up.length > 0 ? up : this.doors);
  }

  get client(): Warmstart {
    return this.door().client;
  }

  clientWith(key: string, { url }: Member = this.door().member): Warmstart {
    const client = this.#clients.get(url + key) ?? new Warmstart({ url, key, environment: { HOME: this.folder } });
    this.#clients.set(url + key, client);
    return client;
  }

  /** Mostly with an endpoint's own key, which is the one that works without the database. */
  readerOf({ worker }: Holdings): Warmstart {
    return this.dice.oneIn(4) ? this.client : this.clientWith(worker.key);
  }

  anybody(): Holdings {
    return this.dice.pick(this.everybody);
  }
}

/** Gives "refused" if the service said no for a reason that the ledger allows. */
export type Operation = (actor: Actor) => Promise<"refused" | undefined>;
