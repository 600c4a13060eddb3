// Workers start together on a release that their region lacks, and read behind its fill.

import { randomUUID } from "node:crypto";
import { Api } from "../../client/library/api.ts";
import { range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { FillsProgress, FillsRequest } from "../../protocol/wire/fills.ts";
import type { Actor } from "./actor.ts";
import { pullCold } from "./cold-starts.ts";
import { BURST_BYTES, bytesOf, type Content, compressibleContent, newContent, sizeOf, WEIGHTS } from "./contents.ts";
import { killAndRestart, type Victim } from "./kills.ts";
import { acknowledging, Violation } from "./ledger.ts";
import { deleteVersion, publishWeights } from "./model-operations.ts";
import type { Stage } from "./stage.ts";
import { getRange } from "./worker-operations.ts";

const WORKERS = 4;
/** The last part is short and comes at once, so the second piece is the first whole one. */
const PIECES_BEFORE_KILL = 2;
const MOST_TRIES = 3;
const ASK_EVERY_MS = 50;
const RUNNERS: Victim[][] = [["runner-1", "runner-2"], ["runner-1"], ["runner-2"]];

/** A pull would hide a bad piece by reading from home, so this reads each by its URL. It ends with the fill, or when told. */
async function* checkPieces(actor: Actor, content: Content, isOver: () => boolean): AsyncGenerator<void> {
  const { region, worker } = actor.own;
  const { files } = await actor.clientWith(worker.key).resolve({ region, paths: [WEIGHTS] });
  const fill = files[0]?.fill;
  if (!fill) return;
  const [bytes, seen] = [bytesOf(content), new Set<number>()];
  const wanted = [{ offset: 0, length: sizeOf(content) }];
  const body: FillsRequest = { reader: randomUUID(), fills: [{ fill, wanted }] };
  const api = new Api(actor.door().member.url, worker.key);
  for (; !isOver(); await sleep(ASK_EVERY_MS)) {
    const [progress] = (await api.call<FillsProgress>("POST", "/fills", { body })).fills;
    for (const { offset, length, url } of progress?.pieces.filter(({ offset }) => !seen.has(offset)) ?? []) {
      const { status, body: piece } = await getRange(url, { offset: 0, length });
      // Its URL may have expired while runners were being killed. The next answer has a new one.
      if (status === 403) continue;
      if (!piece.equals(bytes.subarray(offset, offset + length)))
        throw new Violation(`The piece at ${offset} of ${content} answered ${status}, and not with its bytes.`);
      seen.add(offset);
      yield;
    }
    if (progress?.state === "done") return;
  }
}

async function startTogether({ cluster, dice, coldActor: actor, seen }: Stage, victims: Victim[]): Promise<void> {
  const { own } = actor;
  const content = dice.pick([newContent, compressibleContent])(dice, BURST_BYTES);
  const id = await publishWeights(actor, content);
  const request = { models: [`${own.name}@${id}`], now: true, lazy: dice.oneIn(2) };
  cluster.farLink.isSlow = true;
  await acknowledging(
    [own.mounted, own.wanted, own.live].map((register) => register.write(id)),
    () => actor.client.deploy(own.name, request),
  );
  let isOver = false;
  const follow = async (): Promise<void> => {
    let count = 0;
    for await (const _ of checkPieces(actor, content, () => isOver)) {
      seen.piecesByUrl++;
      if (++count !== PIECES_BEFORE_KILL || victims.length === 0) continue;
      await killAndRestart(cluster, dice, victims);
      seen.killsInMidFill++;
    }
  };
  const pulls = range(0, WORKERS).map(() => pullCold({ actor, of: own, api: actor.door().member, key: own.worker }));
  const pulled = Promise.all(pulls).finally(() => {
    isOver = true;
  });
  // The follower may be starting a runner, so it must end before a failure stops the cluster.
  for (const end of await Promise.allSettled([pulled, follow()])) if (end.status === "rejected") throw end.reason;
  cluster.farLink.isSlow = false;
  // At rest every endpoint is to be warm.
  await actor.client.deploy(own.name, { lazy: false });
  await deleteVersion(actor);
}

export function burst(stage: Stage): Promise<void> {
  return startTogether(stage, []);
}

/** On a busy machine the workers may have all from home before there is a second piece, so it has a few tries. */
export async function burstWithKills(stage: Stage): Promise<void> {
  const before = stage.seen.killsInMidFill;
  for (let tries = 0; tries < MOST_TRIES && stage.seen.killsInMidFill === before; tries++)
    await startTogether(stage, RUNNERS[before % RUNNERS.length] as Victim[]);
}
