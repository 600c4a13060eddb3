import { sql } from "drizzle-orm";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createApp } from "../../../functions/app.ts";
import { HUB_ACTIONS } from "../../../functions/hub/hub.ts";
import { S3_OPERATIONS } from "../../../functions/s3/s3.ts";
import { flushTally } from "../../../server/core/reporting/flush.ts";
import { startService } from "../../support/service.ts";
import { COLUMNS, TABLE } from "./table.ts";
import { buildWorld, rowsOf, send } from "./world.ts";

const WITHOUT_KEY = ["none", "unknown", "expired", "revoked"];
/** They may not learn what the account has, nor whether it has it. */
const OUTSIDERS = [...WITHOUT_KEY, "otherWorker", "stranger"];
const UUID = /[0-9a-f]{8}(?=(-[0-9a-f]{4}){3}-[0-9a-f]{12})/g;

let world;

beforeAll(async () => {
  // With no jobs, every row that changes is a request's doing.
  const policy = { allow_private_buckets: true };
  world = await buildWorld(await startService({ jobs: false, directories: true, policy }));
});

afterAll(async () => {
  await world.service.settle().finally(world.service.stop);
  world.bucketProxy.stop();
});

test("the table has every route of the app, and no other", () => {
  const dispatched = {
    "ALL /hub/*": ["GET whoami", ...Object.keys(HUB_ACTIONS)].map((action) => `Hub ${action}`),
    // The middleware that takes signed requests.
    "ALL /*": Object.keys(S3_OPERATIONS).map((operation) => `S3 ${operation}`),
  };
  const routes = createApp().routes.flatMap(
    ({ method, path }) => dispatched[`${method} ${path}`] ?? `${method} ${path}`,
  );
  expect(new Set(TABLE.map(({ route }) => route))).toEqual(new Set(routes));
});

function outcomesOf({ outcomes, isKeyless, form }) {
  if (isKeyless) return [...WITHOUT_KEY, ...COLUMNS].map((name) => [name, outcomes[0]]);
  expect(outcomes).toHaveLength(COLUMNS.length);
  // An unsigned request is not one of the S3 API, and the operator's key has no pair to sign with.
  const refusal = (name) => (form === "bearer" ? "401" : name === "none" ? "404" : "403");
  return [
    ...WITHOUT_KEY.map((name) => [name, refusal(name)]),
    ...COLUMNS.map((name, at) => [name, outcomes[at]]).filter(([name]) => form === "bearer" || name !== "operator"),
  ];
}

function expectNoneOf(marks, text, who) {
  expect(
    marks.filter((mark) => text.includes(mark)),
    `what ${who} was told: ${text}`,
  ).toEqual([]);
}

/** The same text, about names and ids that nothing has. */
function aboutNothing(text) {
  return text.replaceAll("private", "nothing").replace(UUID, "00000000");
}

/** An outsider may be told its own words again, and no more than it is told of something that does not exist. */
async function expectLearnsNothing(name, request, reply, { form, isKeyless }) {
  const asked = JSON.stringify(request);
  const words = asked.match(/private[\w.-]*/g)?.sort((a, b) => b.length - a.length) ?? [];
  const news = words.reduce((text, word) => text.replaceAll(word, ""), reply.text);
  expectNoneOf(
    world.marks.filter((mark) => mark.startsWith("private") || !asked.includes(mark)),
    news,
    name,
  );
  // A signed URL for anything else has a wrong signature, whoever sends it.
  if (reply.status < 400 || isKeyless) return;
  const other = await send(world, world.callers[name], JSON.parse(aboutNothing(asked)), form);
  expect([other.status, aboutNothing(other.text)], name).toEqual([reply.status, aboutNothing(reply.text)]);
}

async function expectHarmless(row, outcomes) {
  const request = await row.request(world, world.callers.write);
  let before = await rowsOf(world);
  for (const [name, outcome] of outcomes) {
    world.bucketProxy.reset();
    const reply = await send(world, world.callers[name], request, row.form);
    expect(reply.status < 300 ? "own" : String(reply.status), `${name}: ${reply.text}`).toBe(outcome);
    expectNoneOf([...world.secrets, "signature=", "Signature="], reply.text, name);
    if (OUTSIDERS.includes(name) || row.isKeyless) await expectLearnsNothing(name, request, reply, row);
    // A copy looks at its source, which an insider may, before its destination is refused.
    const mayLook = (method) => method === "HEAD" && !OUTSIDERS.includes(name);
    const reached = world.bucketProxy.requests.filter(({ method }) => !mayLook(method));
    if (outcome !== "own") expect(reached, `${name} reached the bucket`).toEqual([]);
    const after = await rowsOf(world);
    const changed =
      before === after ? [] : [...before, ...after].filter((each) => before.has(each) !== after.has(each));
    const isOwn = (each) => name === "stranger" && outcome === "own" && each.includes(world.strangersId);
    expect(
      changed.filter((each) => !isOwn(each)),
      `what ${name} changed`,
    ).toEqual([]);
    before = after;
  }
}

/** How often the audit log has each action of a key. An entry for writes counts as its files. */
async function recordedOf({ accessKeyId }) {
  await flushTally(world.service.ctx);
  const found = await world.service.rows(sql`
    select action, sum(case when batch is null then 1 else (details->>'files')::int end)::int as count
    from audit_log where key_id = ${accessKeyId} group by action`);
  return Object.fromEntries(found.map(({ action, count }) => [action, count]));
}

async function expectAllowed(row, name) {
  const caller = world.callers[name];
  const request = await row.request(world, caller);
  const isAudited = !row.isKeyless;
  const expected = isAudited && (await recordedOf(caller));
  const reply = await send(world, caller, request, row.form);
  expect(reply.status < 400 && !reply.text.includes("<Error>"), `${name}: ${reply.status} ${reply.text}`).toBe(true);
  expectNoneOf(world.secrets, reply.text, name);
  if (!isAudited) return;
  for (const action of row.records?.split(" ") ?? []) expected[action] = (expected[action] ?? 0) + 1;
  expect(await recordedOf(caller), `the audit log of ${name}`).toEqual(expected);
}

test.each(TABLE.map((row) => [[row.route, row.note, row.form].filter(Boolean).join(", "), row]))(
  "%s",
  async (_, row) => {
    const outcomes = outcomesOf(row);
    await expectHarmless(
      row,
      outcomes.filter(([, outcome]) => outcome !== "ok"),
    );
    for (const [name] of outcomes.filter(([, outcome]) => outcome === "ok")) await expectAllowed(row, name);
  },
);
