import { open } from "node:fs/promises";
import { availableParallelism, cpus } from "node:os";
import pLimit from "p-limit";
import { inBatches, inParallel } from "../../../protocol/batches.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { UPLOAD_BATCH_BLOBS } from "../../../protocol/limits.ts";
import { retryAfterMs, Silence } from "../../../protocol/net/requester.ts";
import { clamp, sum, totalSize } from "../../../protocol/quantities.ts";
import { backoffMs, sleep } from "../../../protocol/waiting.ts";
import type { Upload } from "../../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { readAt } from "../local/disk.ts";
import { changed, type SummedFile } from "../local/scan.ts";
import { type Observer, track } from "../observer.ts";
import { type Patching, sendPatch } from "./patches.ts";
import { sendSmallFiles } from "./small-files.ts";

type Part = Upload["parts"][number];
export type Lacking = { file: SummedFile; parts: Part[] };

/** Asks the service which parts these files lack. One that needs nothing more is left out. */
export type AskForParts = (files: SummedFile[]) => Promise<Lacking[]>;

/** Enough that the parts of one batch keep the link full while another waits for the service. */
const BATCHES_AT_ONCE = 4;
const BATCH = { count: UPLOAD_BATCH_BLOBS, weight: 64 * 2 ** 20 };
const SILENCE_MS = 15_000;
/** Small enough that a slow uplink shows a sign of life in that time, and that it is sent from the processor's cache. */
const PIECE_BYTES = 256 * 1024;
/** Rounds in a row in which no part gets through, and the time that they may take. */
const PATIENCE = { rounds: 10, ms: 60_000 };
/** A store that acknowledges a part this often and still lacks it will not keep it the next time. */
const MAX_SENDS_OF_A_PART = 4;

const MOST_PARTS_AT_ONCE = 16;
const WINDOW_MS = 200;
/** With this share of the cores idle, the processor is not what holds an upload back. */
const IDLE_SHARE = 0.25;
const THIS_MACHINE = /^(localhost|127\.[\d.]+|\[::1\])$/;

function machineTimes(): { idle: number; all: number; at: number } {
  const times = cpus().map((core) => core.times);
  return {
    idle: sum(times, ({ idle }) => idle),
    all: sum(times, (core) => sum(Object.values(core), Number)),
    at: performance.now(),
  };
}

/**
 * How many parts are sent at once. A store on this machine shares its cores, and parts that they cannot keep up with
 * only pile up in sockets' buffers. So there it starts with one for each core, and doubles while cores stand idle.
 */
class Lanes {
  readonly #limit = pLimit(MOST_PARTS_AT_ONCE);
  #window: ReturnType<typeof machineTimes> | undefined;
  #hasBegun = false;

  run(url: string, send: () => Promise<void>): Promise<void> {
    if (!this.#hasBegun && THIS_MACHINE.test(new URL(url).hostname)) {
      this.#limit.concurrency = clamp(availableParallelism(), 2, MOST_PARTS_AT_ONCE);
      this.#window = machineTimes();
    }
    this.#hasBegun = true;
    return this.#limit(() => send().finally(() => this.#adapt()));
  }

  /** Silence may mean that the parts are starving each other on a thin link. */
  noteSilence(): void {
    this.#window = undefined;
    this.#limit.concurrency = Math.max(2, this.#limit.concurrency - 2);
  }

  #adapt(): void {
    const before = this.#window;
    if (!before || performance.now() - before.at < WINDOW_MS) return;
    this.#window = machineTimes();
    if (this.#window.idle - before.idle < IDLE_SHARE * (this.#window.all - before.all)) return;
    this.#limit.concurrency = Math.min(MOST_PARTS_AT_ONCE, 2 * this.#limit.concurrency);
  }
}

interface Failure {
  file: SummedFile;
  reason: string;
  waitMs?: number;
  /** The URLs have expired or the upload has ended, so the round's other parts need not be tried. */
  isRefusal?: boolean;
}

/** Sends blobs straight to the store. The service says which parts are lacking, so that is also how it resumes. */
export class Uploader {
  bytesUploaded = 0;
  readonly #lanes = new Lanes();
  readonly #buffers: Buffer[] = [];
  readonly #sends = new Map<string, number>();
  /** Since when nothing of any batch has got through, although it was tried. */
  #failingSince: number | undefined;

  constructor(
    private readonly api: Api,
    private readonly observer: Observer,
    private readonly patching?: Patching,
  ) {}

  /** With the `route` of a publish or a write, small files go through the service. */
  async upload(files: SummedFile[], ask: AskForParts, route?: string): Promise<void> {
    this.#sends.clear();
    const advance = track(this.observer, "uploading", totalSize(files));
    const onStored = (bytes: number): void => {
      this.bytesUploaded += bytes;
      advance(bytes);
    };
    const { signal } = this.observer;
    const inParts = route ? await sendSmallFiles(this.api, files, { route, signal, onStored }) : files;
    const batches = inBatches(inParts, ({ size }) => size, BATCH);
    await inParallel(batches, BATCHES_AT_ONCE, (batch) => this.#uploadBatch(batch, ask, advance));
  }

  /** Asks what is lacking and sends that, in rounds, until nothing is. */
  async #uploadBatch(batch: SummedFile[], ask: AskForParts, advance: (bytes: number) => void): Promise<void> {
    let bytesSent = 0;
    let failedRounds = 0;
    const onSent = (bytes: number): void => {
      bytesSent += bytes;
      failedRounds = 0;
      advance(bytes);
    };
    for (let uploads = await ask(batch); uploads.length > 0; uploads = await ask(uploads.map(({ file }) => file))) {
      const failure = await this.#round(uploads, onSent);
      if (!failure) continue;
      this.#failingSince ??= performance.now();
      if (++failedRounds >= PATIENCE.rounds || performance.now() - this.#failingSince > PATIENCE.ms)
        throw uploadFailed(failure);
      await sleep(Math.max(failure.waitMs ?? 0, backoffMs(failedRounds)));
    }
    // The store had the rest already.
    advance(Math.max(0, totalSize(batch) - bytesSent));
  }

  /** Sends each part once, and gives the last failure. */
  async #round(uploads: Lacking[], onSent: (bytes: number) => void): Promise<Failure | undefined> {
    const parts = uploads.flatMap(({ file, parts }) => parts.map((part) => ({ part, file })));
    const failures: Failure[] = [];
    // All queue at once, so files finish one after another, and the service checks each while the next is sent.
    await inParallel(parts, parts.length, ({ file, part }) =>
      this.#lanes.run(part.url, async () => {
        if (failures.length >= MOST_PARTS_AT_ONCE || failures.some(({ isRefusal }) => isRefusal)) return;
        const failure = await this.#send(file, part);
        if (failure) return void failures.push(failure);
        this.#failingSince = undefined;
        onSent(part.length);
      }),
    );
    return failures.at(-1);
  }

  /** As a patch, or else whole. */
  async #send(file: SummedFile, part: Part): Promise<Failure | undefined> {
    const name = `${file.location} ${part.offset}`;
    const sends = this.#sends.get(name) ?? 0;
    if (sends === MAX_SENDS_OF_A_PART)
      throw uploadFailed({ file, reason: `${new URL(part.url).host}: it accepts a part and then does not have it` });
    const patch = this.patching && (await sendPatch(this.api, this.patching, file, part, this.observer.signal));
    this.bytesUploaded += patch?.bytesSent ?? 0;
    if (!patch?.isDone) {
      const failure = await this.#put(file, part);
      if (failure) return failure;
      this.bytesUploaded += part.length;
    }
    this.#sends.set(name, sends + 1);
    return undefined;
  }

  async #put(file: SummedFile, part: Part): Promise<Failure | undefined> {
    const url = new URL(part.url);
    const failed = (reason: string): Failure => ({ file, reason: `${url.host}: ${reason}` });
    const buffer = this.#buffers.pop() ?? Buffer.allocUnsafeSlow(PIECE_BYTES);
    try {
      const { signal } = this.observer;
      const request = { method: "PUT", url, headers: { "content-length": part.length }, silenceMs: SILENCE_MS, signal };
      const { status, headers } = await this.api.requester.send({ ...request, body: read(file, part, buffer) });
      if (status < 300) return undefined;
      const isRefusal = [400, 401, 403, 404].includes(status);
      return { ...failed(`it answered ${status}`), waitMs: retryAfterMs(headers["retry-after"]), isRefusal };
    } catch (error) {
      this.observer.signal?.throwIfAborted();
      if (error instanceof WarmstartError) throw error;
      if (error instanceof Silence) this.#lanes.noteSilence();
      return failed(messageOf(error));
    } finally {
      this.#buffers.push(buffer);
    }
  }
}

async function* read(source: SummedFile, { offset, length }: Part, buffer: Buffer): AsyncIterable<Buffer> {
  const file = await open(source.location).catch(() => Promise.reject(changed(source)));
  try {
    for (let done = 0; done < length; done += buffer.length) {
      const piece = buffer.subarray(0, Math.min(buffer.length, length - done));
      if ((await readAt(file, piece, offset + done)).length < piece.length) throw changed(source);
      yield piece;
    }
  } finally {
    await file.close();
  }
}

function uploadFailed({ file, reason }: Failure): WarmstartError {
  const hint = "What has arrived is kept, and running the command again resumes.";
  return new WarmstartError("transfer_failed", `Cannot upload ${file.location} to ${reason}.`, hint);
}
