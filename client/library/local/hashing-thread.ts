import { Worker } from "node:worker_threads";
import type { ByteRange } from "../../../protocol/checksums.ts";

type Request = ByteRange & { location: string };
type Answer = Uint8Array | Error;

/** The thread's whole program. It is sent as text, so that it needs no file of its own, and so it imports nothing. */
function hashRequests(): void {
  const { parentPort } = process.getBuiltinModule("node:worker_threads");
  const { createHash } = process.getBuiltinModule("node:crypto");
  const { closeSync, openSync, readSync } = process.getBuiltinModule("node:fs");
  // Small enough to be hashed while it is still in the processor's cache.
  const buffer = new Uint8Array(256 * 1024);
  parentPort?.on("message", ({ location, offset, length }: Request) => {
    let file: number | undefined;
    try {
      file = openSync(location, "r");
      const hash = createHash("sha256");
      for (let done = 0, read = -1; done < length && read !== 0; done += read) {
        read = readSync(file, buffer, 0, Math.min(buffer.length, length - done), offset + done);
        hash.update(buffer.subarray(0, read));
      }
      parentPort.postMessage(hash.digest());
    } catch (error) {
      parentPort.postMessage(error);
    } finally {
      if (file !== undefined) closeSync(file);
    }
  });
}

/** Takes SHA-256 of ranges of files on another core. WebCrypto would too, but it copies its input first. */
export class HashingThread {
  readonly #thread = new Worker(`(${hashRequests})()`, { eval: true, execArgv: [], env: {} });
  /** The thread answers in order. */
  readonly #waiting: ((answer: Answer) => void)[] = [];

  constructor() {
    this.#thread.on("message", (answer: Answer) => this.#waiting.shift()?.(answer));
    this.#thread.on("error", (error: Error) => {
      for (const settle of this.#waiting.splice(0)) settle(error);
    });
  }

  hash(location: string, range: ByteRange): Promise<Uint8Array> {
    this.#thread.postMessage({ location, ...range } satisfies Request);
    return new Promise((resolve, reject) => {
      this.#waiting.push((answer) => (ArrayBuffer.isView(answer) ? resolve(answer) : reject(answer)));
    });
  }

  stop(): void {
    void this.#thread.terminate();
  }
}
