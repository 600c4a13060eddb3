// A service on real Postgres in which nothing happens by itself. The test sends each request, runs each step of a job
// and moves the clock.
import { sql } from "drizzle-orm";
import pLimit from "p-limit";
import { createApp } from "../../functions/app.ts";
import { rows } from "../../server/core/database.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { leaseJobs } from "../../workers/runner/leases.ts";
import { runStep } from "../../workers/runner/run-step.ts";
import { fresh } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { query } from "../support/servers.ts";
import { Actor, stopTrackingTransactions } from "./actor.ts";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

const ORIGIN = "http://warmstart.test";
const MOST_STEPS_AT_ONE_TIME = 2000;
const app = createApp();

/** These come before Postgres's own on the search path, so time stands still and ids repeat from run to run. */
const clockAndIds = (database, now) => `
  create table test_clock as select to_timestamp(${now / 1000}) as at;
  create sequence test_ids;
  create function now() returns timestamptz stable language sql as 'select at from public.test_clock';
  create function clock_timestamp() returns timestamptz language sql
    as $$select at + nextval('public.test_ids') * interval '1 microsecond' from public.test_clock$$;
  create function gen_random_uuid() returns uuid language sql
    as $$select overlay(overlay(md5(nextval('public.test_ids')::text) placing '4' from 13) placing '8' from 17)::uuid$$;
  alter database ${database} set search_path = public, pg_catalog`;

export class World {
  now = Math.floor(Date.now() / HOUR) * HOUR;
  /** Store calls that have failed for their caller, and are still to act. */
  lateCalls = [];
  /** Invariants that were seen broken from inside a call, where a throw would be taken for a fault. */
  breaches = [];
  /** Whose requests these are, and whose copies are looked at. */
  account = "default";
  key = OPERATOR_KEY;
  /** Hooks for an observer. */
  beforeStoreCall;
  afterTurn;

  /** The stores are directories, whose URLs expire by the test's clock. With `s3` they are MinIO's, which do not. */
  static async start({ s3 = false } = {}) {
    const world = new World();
    if (s3) world.now = Date.now();
    const installation = await createInstallation({ direct: true, directories: !s3 });
    const url = installation.environment.DATABASE_URL;
    await query(url, clockAndIds(new URL(url).pathname.slice(1), world.now));
    const started = await start({ ...installation, jobs: false, log: () => {} });
    world.tables = installation.tables;
    world.logs = [];
    world.pool = started.ctx.patientDb.$client;
    world.ctx = {
      ...started.ctx,
      // An actor replaces `db`, and a request that found a second way to the database would escape its faults.
      db: started.ctx.patientDb,
      patientDb: undefined,
      operatorKey: OPERATOR_KEY,
      now: () => world.now,
      wake: () => {},
      memory: new Memory(),
      log: (level, message, fields) => world.logs.push({ level, message, ...fields }),
    };
    world.stop = () => started.stop().finally(stopTrackingTransactions);
    world.endlessJobs = (await world.sql`select key from jobs`).map(({ key }) => key);
    return world;
  }

  /** A tag for the test's own statements. */
  sql = (...parts) => rows(this.ctx.db, sql(...parts));

  async pass(ms) {
    this.now += ms;
    await this.sql`update test_clock set at = to_timestamp(${this.now / 1000}::float8)`;
  }

  /** Goes on in a new account, which is as good as a new world and far quicker to make. */
  async startAfresh() {
    const [account, asOperator] = [fresh("account"), { key: OPERATOR_KEY }];
    await this.ok("POST", "/accounts", { name: account }, asOperator);
    this.key = (await this.ok("POST", "/keys", { name: "key", role: "write", account }, asOperator)).key;
    this.account = account;
  }

  collect(faultAt) {
    return this.request("POST", "/gc", {}, { faultAt, key: OPERATOR_KEY });
  }

  /** Starts `work` as an actor, whose `done` is the result. */
  launch(work, faultAt) {
    const actor = new Actor(this, faultAt);
    actor.done = work(actor.ctx).finally(() => {
      if (actor.hasCrashed) this.ctx.memory = new Memory();
    });
    return actor;
  }

  /** Waits until an actor has ended or frozen, and gives its result if it has ended. */
  async turnOf(actor) {
    const result = await Promise.race([actor.done, actor.frozen]);
    await this.afterTurn?.(actor);
    return result;
  }

  request(method, path, body, { faultAt, key = this.key } = {}) {
    const headers = { "content-type": "application/json", authorization: `Bearer ${key}` };
    return this.launch(async (ctx) => {
      const request = new Request(`${ORIGIN}/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
      const response = await app.fetch(request, { ctx });
      const reply = await response.json();
      if (response.status === 500) this.breaches.push(`${method} ${path} failed: ${JSON.stringify(this.logs.at(-1))}`);
      return reply;
    }, faultAt);
  }

  /** Gives the reply, which has a `code` if it is an error. */
  call(...args) {
    return this.turnOf(this.request(...args));
  }

  async ok(method, path, body, options) {
    const reply = await this.call(method, path, body, options);
    if (reply.code) throw new Error(`${method} ${path} was refused: ${reply.code}. ${reply.detail}`);
    return reply;
  }

  /** Uses a signed URL. */
  async fetch(url, body) {
    const init = body && { method: "PUT", body, headers: { "content-length": String(body.length) } };
    const response = await (url.startsWith(ORIGIN)
      ? app.fetch(new Request(url, init), { ctx: this.ctx })
      : fetch(url, init));
    const bytes = await response.arrayBuffer().then(Buffer.from, () => undefined);
    return response.ok ? bytes : undefined;
  }

  async dueKinds() {
    // Coding gives way for as long as a fill or its check is leased, and here no time passes to end a stopped runner's lease.
    const due = await this.sql`
      select distinct task from jobs where due_at <= now() and (task <> 'compact' or not exists (
        select from jobs where task in ('fill', 'verify') and lease is not null and due_at > now())) order by task`;
    return due.map(({ task }) => task);
  }

  /** Leases a due job of one of these kinds and starts a step of it. Nothing if none is due. */
  async runner(kinds, faultAt) {
    const [job] = await leaseJobs(
      this.ctx.db,
      { tasks: kinds, stores: [...this.ctx.stores.keys()], localStores: [] },
      1,
    );
    if (!job) return undefined;
    // One chunk to a step, so that a small file already takes several.
    const budget = {
      copying: pLimit(1),
      checking: pLimit(1),
      stepMs: MINUTE,
      stepBytes: 2 ** 23,
      stepObjects: 100,
      codingLanes: 1,
    };
    // A crashed runner cannot even hand its job back.
    const actor = this.launch((ctx) => runStep(ctx, budget, job, () => false).catch(() => {}), faultAt);
    return Object.assign(actor, { job });
  }

  /** Runs the jobs, or those of some kinds, until none is due. */
  async work(...kinds) {
    for (let steps = 0; steps < MOST_STEPS_AT_ONE_TIME; steps++) {
      const actor = await this.runner(kinds.length > 0 ? kinds : await this.dueKinds());
      if (!actor) return;
      await this.turnOf(actor);
    }
    throw new Error(`9: the jobs spin. ${JSON.stringify(await this.sql`select key from jobs where due_at <= now()`)}`);
  }

  /** Gives the jobs time, until only the endless ones are left or they have had `rounds` of their longest wait. */
  async settle(rounds = 4) {
    for (let round = 0; round < rounds; round++) {
      await this.pass(16 * MINUTE);
      await this.work();
      const left = await this.sql`select key from jobs`;
      if (left.every(({ key }) => this.endlessJobs.includes(key))) return;
    }
  }

  /** What `check --deep` finds. */
  async findings() {
    const { id } = await this.ok("POST", "/checks", { deep: true }, { key: OPERATOR_KEY });
    await this.work("reconcile");
    const { done, findings } = await this.ok("GET", `/checks/${id}`, undefined, { key: OPERATOR_KEY });
    return done ? findings.map(({ message }) => message) : ["The check did not end."];
  }

  /** Every copy. Each content of the tests has a size of its own, which names it before it has a digest too, and in either form. */
  copies() {
    return this.sql`
      select c.id, c.role, c.state, c.problem, b.size::float8, c.size::float8 as stored,
        encode(c.block_index, 'base64') as index, c.written_bytes, length(c.checked_sums) as checked,
        (extract(epoch from c.delete_at) * 1000)::float8 as "deleteAt",
        b.digest, v.name as volume, v.store, v.size::float8 as room
      from copies c join blobs b on b.id = c.blob_id join volumes v on v.id = c.volume_id
      where v.account_id = (select id from accounts where name = ${this.account}) order by c.created_at, c.id`;
  }
}
