import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** Connections are unequal, so a fill's parts arrive one after another, and a kill can come between them. */
const SLOW_BYTES_PER_MS = [3000, 5000, 9000];
/** A timer for less than this would cost more than it waits. */
const LEAST_PAUSE_MS = 2;

/** Stands in front of a store. Bytes pass unchanged, so signed URLs stay valid. */
export class Relay {
  /** While it is set, replies come as over a far link. */
  isSlow = false;
  /** Hears of the status of each GET. */
  onRead?: (path: string, status: number) => void;
  readonly #server = createServer({ noDelay: true }, (client) => this.#pass(client));
  #targetPort = 0;
  #connections = 0;

  /** Gives its own URL. */
  async start(target: string): Promise<string> {
    this.#targetPort = Number(new URL(target).port);
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.#server.close();
  }

  #pass(client: Socket): void {
    const store = connect({ host: "127.0.0.1", port: this.#targetPort, noDelay: true });
    const bytesPerMs = SLOW_BYTES_PER_MS[this.#connections++ % SLOW_BYTES_PER_MS.length] as number;
    let path: string | undefined;
    client.on("data", (data) => {
      path ??= /^GET ([^ ?]+)/.exec(data.toString("latin1", 0, 200))?.[1];
    });
    client.on("error", () => {}).on("close", () => store.destroy());
    store.on("error", () => client.destroy()).on("end", () => client.end());
    client.pipe(store);
    store.on("data", (data) => {
      if (path) this.onRead?.(path, Number(data.toString("latin1", 0, 20).split(" ")[1]));
      path = undefined;
      const pauseMs = this.isSlow ? data.length / bytesPerMs : 0;
      store.pause();
      client.write(data, () => (pauseMs < LEAST_PAUSE_MS ? store.resume() : setTimeout(() => store.resume(), pauseMs)));
    });
  }
}
