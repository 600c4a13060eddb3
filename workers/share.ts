// The job with which a runner takes its share of a volume's fills: it claims parts from their queue, and brings each
// across the link, into a piece or straight into its replica's upload.

import { randomUUID } from "node:crypto";
import { groupBy } from "../protocol/batches.ts";
import { CHUNK_BYTES, partOf } from "../protocol/checksums.ts";
import { messageOf } from "../protocol/errors.ts";
import { sleep, waitAtMost } from "../protocol/waiting.ts";
import type { VolumeRow } from "../schema/volumes.ts";
import { volumeById } from "../server/core/accounts/volumes.ts";
import { findCopies, isCopyIn, objectKey, type Placed } from "../server/core/copies/copies.ts";
import {
  type Claim,
  claimParts,
  failPart,
  finishParts,
  HOLD_MS,
  hasParts,
  holdParts,
  inviteRunner,
  pulseWaiting,
} from "../server/core/copies/fill-parts.ts";
import { noteWholePieces, pieceKey } from "../server/core/copies/pieces.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { PartSender } from "./part-sender.ts";
import { AT_ONCE, type Outcome, retrying, type Step } from "./runner/step.ts";
import { Window } from "./window.ts";

/** Between a runner's turns at the queue. Parts that end within the least share their statements. */
const TURN_MS = { least: 10, most: 50 };
/** How soon it looks again when the queue had nothing free. */
const IDLE_MS = 200;
const KEEP_EVERY_MS = HOLD_MS / 4;
/**
 * A part that readers wait for is copied a second time once it has taken this many times as long as the last one did. That is
 * sooner when no other part is left to copy, and the link has room.
 */
const LAGGING = { timesAtTheEnd: 2.5, times: 8, leastMs: 1500 };

type ShareStep = Step<Subjects["share"]>;

interface Ended {
  claim: Claim;
  target: Placed;
  hasFailed: boolean;
}

export async function share(step: ShareStep): Promise<Outcome> {
  const { ctx, subject } = step;
  if (!(await hasParts(ctx.db, subject.volumeId))) return "done";
  const claimed = await new Share(step, await volumeById(ctx.db, subject.volumeId)).run();
  if (claimed > 0) return AT_ONCE;
  // Other runners hold all that is left, and may die, or else it waits for a lone reader.
  await pulseWaiting(ctx.db, subject.volumeId);
  return { againInMs: IDLE_MS };
}

/** One step's work. Its statements take turns in one loop, while the parts stream beside it. */
class Share {
  readonly #holder = randomUUID();
  readonly #window: Window;
  readonly #senders = new Map<string, Promise<PartSender | undefined>>();
  readonly #copying = new Map<Claim, Promise<void>>();
  /** When each began, of those that it still holds. */
  readonly #held = new Map<Claim, number>();
  #hasLagging = false;
  #lastCopied = { endedAt: 0, ms: 0 };
  readonly #ended: Ended[] = [];
  #claimed = 0;
  #claimAt = 0;
  #keepAt = 0;
  #endPause = (): void => {};

  constructor(
    private readonly step: ShareStep,
    private readonly volume: VolumeRow,
  ) {
    this.#window = new Window(step.budget.copying.concurrency);
  }

  /** Goes on until the step is over or no part is free. Says how many it claimed. */
  async run(): Promise<number> {
    try {
      await this.#claim();
      while (this.#copying.size + this.#ended.length > 0) {
        await this.#releaseLagging();
        await this.#keep();
        await this.#pause();
        // The link comes first, but a failure must stop its fill's other parts from being claimed.
        if (this.#ended.some(({ hasFailed }) => hasFailed)) await this.#report();
        await this.#claim();
        await this.#report();
      }
      return this.#claimed;
    } finally {
      await Promise.all(this.#copying.values());
    }
  }

  async #pause(): Promise<void> {
    await sleep(TURN_MS.least);
    if (this.#ended.length > 0) return;
    const ended = new Promise<void>((resolve) => {
      this.#endPause = resolve;
    });
    await waitAtMost(TURN_MS.most - TURN_MS.least, ended);
  }

  /** How many more parts the step may begin. */
  #affordable(): number {
    const { step } = this;
    const left = Math.floor(step.budget.stepBytes / CHUNK_BYTES) - this.#claimed;
    if (this.#claimed === 0) return Math.max(1, left);
    // It cannot end before a lagging part does, and until then this runner begins no other step for the volume.
    if (this.#hasLagging && !step.isInterrupted()) return Number.POSITIVE_INFINITY;
    return step.isOver() ? 0 : left;
  }

  async #claim(): Promise<void> {
    const count = Math.min(this.#window.size - this.#copying.size, this.#affordable());
    if (count <= 0 || performance.now() < this.#claimAt) return;
    const claims = await claimParts(this.step.ctx.db, this.volume, this.#holder, count);
    if (claims.length === 0) this.#claimAt = performance.now() + IDLE_MS;
    this.#claimed += claims.length;
    for (const claim of claims) {
      this.#held.set(claim, performance.now());
      const copied = this.#copy(claim).finally(() => {
        this.#copying.delete(claim);
        this.#held.delete(claim);
        this.#endPause();
      });
      this.#copying.set(claim, copied);
    }
  }

  async #keep(): Promise<void> {
    if (performance.now() < this.#keepAt) return;
    this.#keepAt = performance.now() + KEEP_EVERY_MS;
    const { ctx } = this.step;
    await holdParts(ctx.db, this.#holder, [...this.#held.keys()]);
    await inviteRunner(ctx, this.volume);
  }

  /** One slow connection must not hold up readers. A part lags only if another has ended since it began. */
  async #releaseLagging(): Promise<void> {
    const now = performance.now();
    const times = this.#copying.size < this.#window.size ? LAGGING.timesAtTheEnd : LAGGING.times;
    const before = Math.min(this.#lastCopied.endedAt, now - Math.max(LAGGING.leastMs, times * this.#lastCopied.ms));
    const lagging = [...this.#held].flatMap(([claim, startedAt]) => (startedAt <= before ? claim : []));
    // One that was released earlier is still being copied, though it is no longer held.
    this.#hasLagging = lagging.length > 0 || this.#copying.size > this.#held.size;
    const awaited = lagging.filter(({ isQuiet }) => !isQuiet);
    for (const claim of awaited) this.#held.delete(claim);
    await holdParts(this.step.ctx.db, this.#holder, awaited, 0);
  }

  /** Never throws. A part that ends without a report is free again once its hold has run out. */
  async #copy(claim: Claim): Promise<void> {
    const { ctx, budget } = this.step;
    const { part, pieceId, isQuiet } = claim;
    const startedAt = performance.now();
    const sender = await this.#senderFor(claim.copyId).catch(() => undefined);
    // One failed look at the database must not cost the step all the other parts of this copy.
    if (!sender) return void this.#senders.delete(claim.copyId);
    const { target } = sender;
    const upload = { key: objectKey(target.copy.id), uploadId: target.copy.uploadId ?? "" };
    const send = (): Promise<void> =>
      pieceId ? sender.sendToPiece(pieceKey(pieceId), part) : sender.sendToUpload(upload, part);
    try {
      await budget.copying(() => retrying(send));
      // A file's last part may be too short to judge others by.
      if (partOf(target.copy.size, part).length >= CHUNK_BYTES)
        this.#lastCopied = { endedAt: performance.now(), ms: performance.now() - startedAt };
      // The fill's own job joins the pieces that are left.
      if (pieceId && isQuiet) await sender.joinPiece(upload, part, pieceKey(pieceId));
      this.#ended.push({ claim, target, hasFailed: false });
    } catch (error) {
      ctx.log("debug", "a part is left to its fill's job", { copy: claim.copyId, part, problem: messageOf(error) });
      this.#ended.push({ claim, target, hasFailed: true });
    }
  }

  /** Nothing if the copy has been discarded since its part was claimed. */
  #senderFor(copyId: string): Promise<PartSender | undefined> {
    const { ctx } = this.step;
    const open = async (): Promise<PartSender | undefined> => {
      const [target] = await findCopies(ctx.db, isCopyIn("writing", copyId));
      return target && PartSender.to(ctx, target, (bytes) => this.#window.count(bytes, performance.now()));
    };
    const sender = this.#senders.get(copyId) ?? open();
    this.#senders.set(copyId, sender);
    return sender;
  }

  async #report(): Promise<void> {
    const { ctx } = this.step;
    const ended = this.#ended.splice(0);
    const copied = ended.filter(({ hasFailed }) => !hasFailed);
    const pieces = copied.flatMap(({ claim: { pieceId: id, copyId, part }, target: { copy, volume } }) =>
      id
        ? { id, copyId, volumeId: volume.id, store: volume.store ?? "", part, size: partOf(copy.size, part).length }
        : [],
    );
    await noteWholePieces(ctx, pieces);
    for (const [target, group] of groupBy(copied, ({ target }) => target)) {
      const claims = group.map(({ claim }) => claim);
      await finishParts(ctx, target, this.#holder, claims);
    }
    for (const { claim, target, hasFailed } of ended) if (hasFailed) await failPart(ctx, target, this.#holder, claim);
  }
}
