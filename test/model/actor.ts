// One request or one step of a job, with its own line to the real database and stores, on which things can go wrong.
import { AsyncLocalStorage } from "node:async_hooks";
import { databaseOn } from "../../server/runtimes/postgres/session.ts";
import { unavailable } from "../../server/stores/store.ts";

/**
 * What can befall a call to a store. It fails `before` it acts or `after`; or it fails now and acts `late`; or it
 * says yes and `spoils` the bytes. At any call, SQL too, the actor can `crash`, or `freeze` until it is woken.
 */
export const STORE_FAULTS = ["before", "after", "late", "spoils"];

const STORE_CALLS = [
  "probe",
  "putObject",
  "putBytes",
  "createUpload",
  "putPart",
  "copyPart",
  "listParts",
  "completeUpload",
  "abortUpload",
  "abortUploads",
  "sizeOf",
  "delete",
];
/** Where these calls have their body among their arguments. */
const BODY_AT = { putObject: 1, putPart: 2 };

const transaction = new AsyncLocalStorage();

/** While it is in use, Node 20 tracks every promise of the process, which would slow the test files that follow. */
export const stopTrackingTransactions = () => transaction.disable();

export function flipped(bytes) {
  const copy = Buffer.from(bytes);
  copy[copy.length - 1] ^= 1;
  return copy;
}

export class Actor {
  hasCrashed = false;
  /** Resolves when it freezes. */
  frozen;
  #onFreeze;
  #thaw;
  #wake;

  /** `faultAt` is asked before each call, with `{ kind: "sql" | "store", text, inTransaction }`. */
  constructor(world, faultAt = () => undefined) {
    this.world = world;
    this.faultAt = faultAt;
    this.frozen = new Promise((resolve) => {
      this.#onFreeze = resolve;
    });
    this.ctx = {
      ...world.ctx,
      db: this.#database(world.pool),
      stores: new Map([...world.ctx.stores].map(([name, store]) => [name, this.#store(store)])),
    };
  }

  get isFrozen() {
    return this.#thaw !== undefined;
  }

  /** Lets it go on, and gives its result. */
  wake() {
    this.#thaw = undefined;
    this.#wake?.();
    return this.done;
  }

  async #gate(kind, text) {
    const inTransaction = transaction.getStore() === this;
    // A frozen runner's heartbeat stops too.
    if (!inTransaction) await this.#thaw;
    const fault = this.hasCrashed ? "crash" : this.faultAt({ kind, text, inTransaction });
    if (fault === "crash") {
      this.hasCrashed = true;
      throw Object.assign(new Error("The process has crashed."), { code: "ECONNRESET" });
    }
    if (fault === "freeze") {
      this.#thaw = new Promise((resolve) => {
        this.#wake = resolve;
      });
      this.#onFreeze();
      await this.#thaw;
    }
    return fault;
  }

  #database(pool) {
    const on = (session) => ({
      run: async (statement) => {
        await this.#gate("sql", statement.text);
        return session.run(statement);
      },
      // A rollback has no gate, since Postgres itself rolls back for a process that has crashed.
      begin: async (work) => {
        await this.#gate("sql", session === pool ? "begin" : "savepoint");
        return session.begin((inner) =>
          transaction.run(this, async () => {
            const result = await work(on(inner));
            await this.#gate("sql", session === pool ? "commit" : "release savepoint");
            return result;
          }),
        );
      },
    });
    return databaseOn(on(pool));
  }

  #store(store) {
    const { world } = this;
    const enter = (call) => {
      if (transaction.getStore() === this) world.breaches.push(`8: ${call} was called inside a transaction`);
      return this.#gate("store", `${store.name} ${call}`);
    };
    const failure = (fault) => unavailable(store.name, `a fault of the test (${fault})`);
    const call = async (name, args) => {
      const fault = await enter(name);
      if (fault === "before") throw failure(fault);
      if (fault && name in BODY_AT) {
        const pieces = [];
        for await (const piece of args[BODY_AT[name]]) pieces.push(Buffer.from(piece));
        args[BODY_AT[name]] = [
          (fault === "spoils" && name === "putPart" ? flipped : Buffer.from)(Buffer.concat(pieces)),
        ];
      }
      const act = async () => {
        await world.beforeStoreCall?.(name, args[0], this);
        return store[name](...args);
      };
      if (fault === "late") world.lateCalls.push(() => act().catch(() => {}));
      const result = fault === "late" ? undefined : await act();
      if (fault === "late" || fault === "after") throw failure(fault);
      return result;
    };
    const streamed = (name) =>
      async function* (...args) {
        const fault = await enter(name);
        if (fault === "before" || fault === "late") throw failure(fault);
        yield* store[name](...args);
        if (fault === "after") throw failure(fault);
      };
    return {
      name: store.name,
      ...Object.fromEntries(STORE_CALLS.map((name) => [name, (...args) => call(name, args)])),
      read: streamed("read"),
      list: streamed("list"),
      signRead: (...args) => store.signRead(...args),
      signPart: (...args) => store.signPart(...args),
    };
  }
}

/** Freezes an actor before the first call whose text matches. */
export function freezeAt(pattern) {
  let isSpent = false;
  return ({ text }) => {
    if (isSpent || !pattern.test(text)) return undefined;
    isSpent = true;
    return "freeze";
  };
}
