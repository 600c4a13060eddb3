import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, inject, onTestFinished, test } from "vitest";
import { toDomainError } from "../../functions/http.ts";
import { range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import { preparedRows, rows } from "../../server/core/database.ts";
import { connectPostgres } from "../../server/runtimes/postgres/connect.ts";
import { until } from "../support/processes.ts";
import { createDatabase, query, startPostgres } from "../support/servers.ts";

/** A pool of one connection, so that whatever comes next gets the place of the one that is cut. */
async function poolOfOne() {
  const url = await createDatabase(inject("shared").postgres);
  await query(url, "create table notes (text text)");
  const { db, close } = connectPostgres(url, 1);
  onTestFinished(close);
  const others = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
  return {
    db,
    cut: () => query(url, `select pg_terminate_backend(pid, 5000) ${others}`),
    notes: async () => (await query(url, "select text from notes order by 1")).map(({ text }) => text),
  };
}

const note = (db, text) => db.execute(sql`insert into notes values (${text})`);

test("a transaction whose connection is cut leaves nothing, and does not go on in the next connection", async () => {
  const { db, cut, notes } = await poolOfOne();
  let other;
  const torn = db.transaction(async (tx) => {
    await note(tx, "first half");
    await cut();
    other = note(db, "another's").execute();
    await sleep(300);
    await note(tx, "second half");
  });
  expect(toDomainError(await torn.catch((error) => error)).code).toBe("unavailable");
  await sleep(500);
  await other;
  expect(await notes()).toEqual(["another's"]);
});

test("the rollback of a transaction that was cut does not undo another, which then reports success", async () => {
  const { db, cut, notes } = await poolOfOne();
  let other;
  const torn = db.transaction(async () => {
    await cut();
    other = db.transaction(async (tx) => {
      await note(tx, "acknowledged");
      await sleep(600);
    });
    await sleep(300);
    throw new Error("gives up");
  });
  await expect(torn).rejects.toThrow();
  await sleep(500);
  await other;
  expect(await notes()).toEqual(["acknowledged"]);
});

test("connections cut at any moment cost the pool no place, and are reported as `unavailable`", async () => {
  const { db, cut } = await poolOfOne();
  const codes = new Set();
  let isCutting = true;
  const users = range(0, 3).map(async () => {
    while (isCutting) await db.transaction(async () => {}).catch((error) => codes.add(toDomainError(error).code));
  });
  for (const _ of range(0, 15)) await cut();
  isCutting = false;
  await Promise.all(users);
  expect([...codes]).toEqual(["unavailable"]);
  expect(await rows(db, sql`select 1 as one`)).toEqual([{ one: 1 }]);
});

test("after a failed statement, the connection stays open until Postgres has finished answering", async () => {
  const url = new URL(await createDatabase(inject("shared").postgres));
  const target = { host: url.hostname, port: Number(url.port) };
  const READY = Buffer.from("Z\0\0\0\x05I");
  const foundOpen = [];
  // Holds back the message that ends each answer.
  const relay = createServer(async (client) => {
    const postgres = connect(target);
    client.on("error", () => {}).pipe(postgres);
    for await (const data of postgres) {
      const ends = data.subarray(-READY.length).equals(READY);
      client.write(ends ? data.subarray(0, -READY.length) : data);
      if (!ends) continue;
      await sleep(200);
      foundOpen.push(!client.readableEnded);
      client.write(READY);
    }
    client.end();
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  url.port = relay.address().port;

  const { db, close } = connectPostgres(url.href, 1);
  await expect(rows(db, sql`select * from absent`)).rejects.toThrow("absent");
  expect(await rows(db, sql`select 1 as one`)).toEqual([{ one: 1 }]);
  await close();
  await once(relay.close(), "close");
  expect(new Set(foundOpen)).toEqual(new Set([true]));
});

test("a statement is one round trip, and only one that asks for it is prepared", async () => {
  const url = new URL(await createDatabase(inject("shared").postgres));
  const target = { host: url.hostname, port: Number(url.port) };
  let [trips, isAnswered] = [0, true];
  const relay = createServer((client) => {
    const postgres = connect(target);
    client.on("data", () => {
      if (isAnswered) trips++;
      isAnswered = false;
    });
    postgres.on("data", () => {
      isAnswered = true;
    });
    client.pipe(postgres).pipe(client);
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  url.port = relay.address().port;
  const { db, close } = connectPostgres(url.href, 1);
  onTestFinished(() => close().then(() => relay.close()));
  await db.execute(sql`create table kept (n int); insert into kept values (1)`);

  trips = 0;
  const [at, bytes] = [new Date(1e12), Uint8Array.of(0, 92, 255)];
  const values = sql`
    select ${"a'b"} as text, ${2 ** 53 - 1}::bigint as big, ${true}::bool as yes, ${null}::int as nothing, ${bytes}::bytea as bytes,
      extract(epoch from ${at}::timestamptz)::float8 as at, ${'{"a":[1]}'}::jsonb as json, ${'{x,"y z"}'}::text[] as list`;
  const expected = {
    text: "a'b",
    big: "9007199254740991",
    yes: true,
    nothing: null,
    bytes: Buffer.from(bytes),
    at: 1e9,
  };
  for (const run of [rows, rows, preparedRows, preparedRows])
    expect(await run(db, values)).toEqual([{ ...expected, json: { a: [1] }, list: ["x", "y z"] }]);
  expect(trips).toBe(4);
  expect(await rows(db, sql`select from pg_prepared_statements`)).toHaveLength(1);

  const all = sql`select * from kept where n = ${1}`;
  await preparedRows(db, all);
  await db.execute(sql`alter table kept add more int`);
  expect(await preparedRows(db, all)).toEqual([{ n: 1, more: null }]);
});

test("closing gives up on a statement that does not end", async () => {
  const { db, close } = connectPostgres(await createDatabase(inject("shared").postgres), 1);
  await rows(db, sql`select 1`);
  const endless = rows(db, sql`select pg_sleep(600)`).catch((error) => toDomainError(error).code);
  await sleep(50);
  await close();
  expect(await endless).toBe("unavailable");
});

test("the pool says `unavailable` while Postgres is down, and has all its places once that is back", async () => {
  const server = await startPostgres(join(inject("shared").root, "restarted"), ["fsync=off"]);
  const { db, close } = connectPostgres(server.url, 3);
  onTestFinished(() => close().then(server.stop));
  const backendOf = (db) => preparedRows(db, sql`select pg_backend_pid() as pid, pg_sleep(${0.1})`);
  const useAll = () => [backendOf(db), db.transaction(backendOf), backendOf(db)];
  await Promise.all(useAll());
  await server.stop();
  for (const _ of range(0, 5))
    for (const { reason } of await Promise.allSettled(useAll())) expect(toDomainError(reason).code).toBe("unavailable");
  await server.start();
  await until(
    "three connections answer",
    async () => new Set((await Promise.all(useAll())).map(([{ pid }]) => pid)).size === 3,
    10_000,
  );
});
