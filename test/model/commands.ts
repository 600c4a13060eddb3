// What can happen to a service. Each command has a weight, the arbitraries of its arguments, and what it does.
// One whose subject does not exist does nothing, so any sequence is a valid one, and so is any part of it.
import { createHash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect } from "vitest";
import { range } from "../../protocol/batches.ts";
import { CHUNK_BYTES, digestOf } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { putStreamed } from "../../server/core/files/streamed.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { flipped, STORE_FAULTS } from "./actor.ts";
import { CONTENTS, contentIn, LARGE_WEIGHTS, manifestOf, ROOMY_BYTES, WEIGHTS } from "./contents.ts";
import { isCompact, isStanding, must } from "./observer.ts";
import { HOMES } from "./reference.ts";
import { pick } from "./run.ts";
import { HOUR, MINUTE, SECOND } from "./world.ts";

const any = fc.nat(99);
const rarely = fc.nat(4).map((number) => number === 0);
const content = fc.oneof(
  { weight: 30, arbitrary: fc.nat(6) },
  { weight: 1, arbitrary: fc.constantFrom(7, 8, LARGE_WEIGHTS) },
  { weight: 2, arbitrary: fc.constant(WEIGHTS) },
);
const path = fc.constantFrom("a", "b", "in/c");
const files = fc.dictionary(path, content, { minKeys: 1, maxKeys: 3, noNullPrototype: true });
const model = fc.constantFrom("base", "base", "local");
const tag = fc.constantFrom("main", "main", "next");
const volume = fc.constantFrom("global", "tight");
const fault = fc.record(
  { kind: fc.constantFrom(...STORE_FAULTS, "crash", "crash", "freeze", "freeze", "freeze"), at: fc.nat(11) },
  { noNullPrototype: true },
);
const maybeFault = fc.option(fault, { freq: 2 });

/** Past a retry, a lease, an idle writer's room, a URL, `delete_after`, an idle publish and the scrub's interval. */
const WAITS = [
  SECOND,
  15 * SECOND,
  15 * SECOND,
  20 * MINUTE,
  50 * MINUTE,
  61 * MINUTE,
  121 * MINUTE,
  121 * MINUTE,
  25 * HOUR,
  170 * HOUR,
];

const COMMANDS = {};
function command(name, weight, args, act) {
  COMMANDS[name] = { weight, args, act };
}

async function start(run, request, files, isLeftOpen, held) {
  const writer = await run.begin(request, files, held);
  if (writer && !isLeftOpen) await run.finish(writer);
}

command("publish", 8, { model, tag, files, isLeftOpen: rarely }, (run, { model, tag, files, isLeftOpen }) =>
  start(run, { model, tag, volume: HOMES[model] }, files, isLeftOpen),
);

command(
  "write",
  5,
  { volume, files, ifAbsent: rarely, isLeftOpen: fc.boolean() },
  (run, { files, isLeftOpen, ...request }) => start(run, request, files, isLeftOpen),
);

command(
  "copy",
  3,
  { source: volume, volume, model: fc.option(model, { freq: 2 }), path, isLeftOpen: fc.boolean() },
  async (run, args) => {
    const { source, model, path } = args;
    const [listed] = (await run.world.ok("GET", `/volumes/${source}/files?recursive=true`)).items;
    if (!listed) return;
    const request = model ? { model, tag: "main", volume: HOMES[model], source } : { volume: args.volume, source };
    const held = [{ path, from: listed.path, size: listed.size, etag: listed.etag }];
    await start(run, request, { [path]: contentIn(listed) }, args.isLeftOpen, held);
  },
);

command(
  "upload",
  5,
  { which: any, fault: maybeFault, garbles: rarely, stopsShort: rarely },
  async (run, { which, fault, ...how }) => {
    const faultAt = run.faultAt(fault);
    const ask = (...request) => run.turnOf(run.world.request(...request, { faultAt }));
    await pick(run.writers, which)?.upload({ ...how, ask, isWhole: which % 3 === 0 });
  },
);

command("commit", 4, { which: any, fault: maybeFault, goesOn: fc.boolean() }, async (run, { which, fault, goesOn }) => {
  const writer = pick(run.writers, which);
  if (writer && (await run.commit(writer, fault)).state === "pending" && goesOn) await run.finish(writer);
});

command("abandon", 1, { which: any }, async (run, { which }) => {
  const [writer] = run.writers.splice(which % run.writers.length, 1);
  if (writer) await run.world.ok("DELETE", writer.route);
});

command("replay", 2, { back: fc.nat(3) }, async (run, { back }) => {
  const part = run.parts.at(-1 - back);
  if (part && !(await run.world.fetch(part.url, flipped(part.bytes)))) run.count("replayed URL refused");
});

// As the S3 API writes a file, once it has checked the request's signature.
command("put", 4, { volume, path, content, fault: maybeFault }, async (run, { volume, path, content, fault }) => {
  const { world, reference } = run;
  const { bytes, size } = CONTENTS[content];
  const md5 = createHash("md5").update(bytes).digest("hex");
  const caller = await authenticate(world.ctx, OPERATOR_KEY);
  const body = { bytes: [bytes], length: size, sums: () => ({ md5 }) };
  const actor = world.launch(
    (ctx) =>
      putStreamed(ctx, caller, { volume, path, contentType: "text/plain" }, body, {}).then(
        () => undefined,
        (error) => error,
      ),
    run.faultAt(fault?.kind === "freeze" ? undefined : fault),
  );
  const error = await actor.done;
  if (error && !fault && !(error.code === "volume_full" && volume === "tight")) throw error;
  // A write that was not acknowledged may have happened, and only as a whole.
  const { file } = await world.request("GET", `/volumes/${volume}/path?path=${path}`).done;
  if (!error || file?.etag === md5) reference.write(volume, { [path]: content });
  await run.observer.look(actor);
});

command("rename", 2, { volume, from: path, to: path }, (run, { volume, from, to }) =>
  run.agree(run.reference.rename(volume, from, to), "POST", `/volumes/${volume}/renames`, { from, to }),
);

command("remove", 4, { volume, path }, (run, { volume, path }) => {
  delete run.reference.files[volume][path];
  return run.agree(undefined, "POST", `/volumes/${volume}/deletions`, { files: [{ path }] });
});

command(
  "tag",
  3,
  { which: any, tag, ifVersion: fc.option(any, { freq: 2 }) },
  async (run, { which, tag, ifVersion }) => {
    const { reference } = run;
    const version = pick(reference.versions, which);
    if (!version) return;
    const expected = ifVersion === null ? undefined : pick(reference.versions, ifVersion);
    const route = `/models/${version.model}@${version.id}/tags`;
    await run.agree(reference.tag(version, tag, expected), "POST", route, { tag, ifVersion: expected?.id });
  },
);

command("untag", 1, { which: any }, async (run, { which }) => {
  const ref = pick(run.reference.tags.keys(), which);
  if (ref) await run.agree(run.reference.untag(ref), "DELETE", `/models/${ref}`);
});

command("delete", 6, { which: any }, async (run, { which }) => {
  const version = pick(run.reference.visible, which);
  if (version)
    await run.agree(run.reference.deleteVersion(version), "DELETE", `/models/${version.model}@${version.id}`);
});

command("restore", 2, { which: any }, async (run, { which }) => {
  const version = pick(
    run.reference.versions.filter(({ deleteAt }) => deleteAt),
    which,
  );
  if (version)
    await run.agree(run.reference.restore(version), "POST", `/models/${version.model}@${version.id}/restore`);
});

const regions = fc.constantFrom(["eu-1"], ["eu-1", "us-1"], ["eu-1", "us-1"], ["us-1"]);
command(
  "deploy",
  6,
  { name: fc.constantFrom("chat", "lazy"), which: any, regions, now: rarely },
  async (run, { name, which, regions, now }) => {
    const ref = pick(run.reference.tags.keys(), which);
    if (!ref) return;
    const request = { regions, now, lazy: name === "lazy" };
    await run.agree(run.reference.deploy(name, { ref, ...request }), "PUT", `/endpoints/${name}`, {
      models: [ref],
      ...request,
    });
  },
);

command("compact", 3, { which: any }, async (run, { which }) => {
  const [name, endpoint] = pick(run.reference.endpoints, which) ?? [];
  if (!name) return;
  endpoint.compact = !endpoint.compact;
  await run.agree(undefined, "PUT", `/endpoints/${name}`, { compact: endpoint.compact });
});

command("rollback", 2, { which: any }, async (run, { which }) => {
  const [name, endpoint] = pick(run.reference.endpoints, which) ?? [];
  if (name) await run.agree(run.reference.rollBack(endpoint), "POST", `/endpoints/${name}/rollback`, {});
});

command("undeploy", 1, { which: any }, async (run, { which }) => {
  const name = pick(run.reference.endpoints.keys(), which);
  if (run.reference.endpoints.delete(name)) await run.agree(undefined, "DELETE", `/endpoints/${name}`);
});

// Its misses start the fills that evict.
command("cold start", 7, { which: any, region: any, fills: fc.boolean() }, async (run, { which, region, fills }) => {
  const [name, endpoint] = pick(run.reference.endpoints, which) ?? [];
  if (name) await run.pull(`/endpoints/${name}`, { region: pick(endpoint.regions, region) }, endpoint.live);
  if (fills) await run.world.work("fill", "share", "verify");
});

command("pull", 3, { which: any }, async (run, { which }) => {
  const version = pick(run.reference.visible, which);
  if (version) await run.pull(`/models/${version.model}@${version.id}`, {}, version);
});

command("read", 3, { volume }, (run, { volume }) => run.readFiles(volume));

// Asks for all the room on the tight volume that is not spoken for, and then gives it back.
command("evict", 4, { first: fc.nat(5) }, async (run, { first }) => {
  for (const count of [4, 3, 2, 1]) {
    const files = Object.fromEntries(range(0, count).map((at) => [`filler-${at}`, (first + at) % 6]));
    const { id } = await run.world.call("POST", "/volumes/tight/writes", { files: manifestOf(files) });
    if (id) return run.world.ok("DELETE", `/writes/${id}`);
  }
});

// Asks for all the room on the roomy volume that plain copies do not take, and then gives it back.
command("squeeze", 2, {}, async ({ world, observer, count }) => {
  const standing = () => observer.copies.filter((copy) => copy.volume === "roomy" && isStanding(copy));
  const [before, plain] = [standing(), standing().filter((copy) => !isCompact(copy))];
  const size = ROOMY_BYTES - sum(plain, ({ stored }) => stored);
  const chunks = Buffer.alloc(32 * Math.ceil(size / CHUNK_BYTES));
  const filler = {
    path: "filler",
    kind: "file",
    size,
    digest: digestOf(size, chunks),
    chunks: chunks.toString("base64"),
  };
  const { id, detail } = await world.call("POST", "/volumes/roomy/writes", { files: [filler] });
  must(id, `6: compact copies kept their room from a write. ${detail}`);
  await world.ok("DELETE", `/writes/${id}`);
  if (before.some(isCompact) && !standing().some(isCompact)) count("compact copy evicted");
});

command("step", 10, { which: any, fault }, async (run, { which, fault }) => {
  const due = await run.world.dueKinds();
  const busy = due.filter((kind) => !["scrub", "delete", "collect"].includes(kind));
  const kind = pick(busy.length > 0 && which % 4 > 0 ? busy : due, Math.floor(which / 4));
  const actor = kind && (await run.world.runner([kind], run.faultAt(fault)));
  if (actor) await run.turnOf(actor);
});

command("work", 10, { faults: fc.array(maybeFault, { maxLength: 8 }) }, async (run, { faults }) => {
  const { world } = run;
  for (const fault of faults) {
    const actor = await world.runner(await world.dueKinds(), run.faultAt(fault));
    if (actor) await run.turnOf(actor);
  }
  await world.work();
  await world.pass(3 * SECOND);
  await world.work("rollout");
});

command("collect", 4, { fault: maybeFault, deletes: fc.boolean() }, async (run, { fault, deletes }) => {
  await run.turnOf(run.world.collect(run.faultAt(fault)));
  if (deletes) await run.world.work("delete");
  await run.observer.checkUrls();
});

command("wake", 3, {}, (run) => run.catchUp(true));

command("wait", 8, { ms: fc.constantFrom(...WAITS) }, async (run, { ms }) => {
  // A runner may sleep for any time. Requests and calls in flight are taken to end well within `delete_after`.
  if (ms > MINUTE) await run.catchUp(false);
  await run.world.pass(ms);
  await run.observer.checkUrls();
});

const DAMAGE = { flip: flipped, cut: (bytes) => bytes.subarray(0, 10), lose: () => undefined };
command(
  "corrupt",
  3,
  { which: any, how: fc.constantFrom(...Object.keys(DAMAGE)), isCompact: rarely, isNoticed: fc.boolean() },
  async (run, args) => {
    const { observer } = run;
    // A compact copy's bytes are known only from its object, so it is harmed once.
    const victims = observer.copies.filter(
      (copy) => copy.state === "ready" && (isCompact(copy) ? !observer.harmed.has(copy.id) : !args.isCompact),
    );
    const copy = pick(victims, args.which);
    if (!copy) return;
    observer.harmed.add(copy.id);
    if (!isCompact(copy)) observer.spoilt.add(contentIn(copy));
    const file = observer.pathOf(copy.store, objectKey(copy.id));
    const bytes = DAMAGE[args.how](isCompact(copy) ? readFileSync(file) : CONTENTS[contentIn(copy)].bytes);
    rmSync(file, { force: true });
    if (bytes) writeFileSync(file, bytes);
    if (args.isNoticed)
      await run.world.ok("POST", `/copies/${copy.id}/reports`, { block: Math.ceil(copy.size / 2 ** 20) - 1 });
  },
);

// An operator puts an object back from a backup.
command("mend", 1, { which: any }, ({ observer }, { which }) => {
  const copy = pick(
    observer.copies.filter(({ state }) => state === "damaged"),
    which,
  );
  if (copy) writeFileSync(observer.pathOf(copy.store, objectKey(copy.id)), CONTENTS[contentIn(copy)].bytes);
});

command("snoop", 1, { which: any, files }, async (run, { which, files }) => {
  const { world, reference } = run;
  const version = pick(reference.visible, which);
  if (!version) return;
  if (!run.strangersKey) {
    await world.ok("POST", "/accounts", { name: "stranger" });
    run.strangersKey = (await world.ok("POST", "/keys", { name: "key", role: "write", account: "stranger" })).key;
  }
  const asStranger = { key: run.strangersKey };
  for (const subject of [`/models/${version.model}@${version.id}`, "/endpoints/chat"])
    must(
      (await world.call("POST", `${subject}/resolve`, {}, asStranger)).code === "not_found",
      `10: another account reached ${subject}`,
    );
  const manifest = manifestOf(files);
  const { missing } = await world.ok("POST", "/volumes/global/writes", { files: manifest }, asStranger);
  const all = manifest.filter(({ size }) => size > 0).map(({ digest }) => digest);
  expect(new Set(missing), "Invariant 10: another account need not send a blob").toEqual(new Set(all));
  if (!reference.endpoints.has("chat")) return;
  const { key } = await world.ok("POST", "/keys", { name: `worker-${world.now}`, role: "worker", endpoint: "chat" });
  must(
    (await world.call("POST", "/endpoints/lazy/resolve", {}, { key })).code === "not_found",
    "10: a worker reached another endpoint",
  );
});

export const anyCommand = fc.oneof(
  ...Object.entries(COMMANDS).map(([name, { weight, args }]) => ({
    weight,
    arbitrary: fc.tuple(fc.constant(name), fc.record(args, { noNullPrototype: true })),
  })),
);

/** Every sequence begins so, to have endpoints, replicas and compact copies to work on, and URLs of copies that are on their way out. */
export const OPENING = [
  ["publish", { model: "base", tag: "main", files: { a: 0 } }],
  ["publish", { model: "base", tag: "next", files: { a: 1, b: 2 }, isLeftOpen: true }],
  ["upload", { which: 0, garbles: true }],
  ["commit", { which: 0, goesOn: true }],
  ["deploy", { name: "chat", which: 0, regions: ["eu-1", "us-1"] }],
  ["deploy", { name: "lazy", which: 1, regions: ["eu-1"] }],
  ["work", { faults: [] }],
  ["cold start", { which: 1, region: 0, fills: true }],
  ["cold start", { which: 1, region: 0 }],
  ["evict", { first: 3 }],
  ["collect", { deletes: true }],
  ["cold start", { which: 1, region: 0, fills: true }],
  ["publish", { model: "base", tag: "weights", files: { a: WEIGHTS } }],
  ["deploy", { name: "weights", which: 2, regions: ["us-1"] }],
  ["work", { faults: [] }],
  ["cold start", { which: 2, region: 0 }],
  ["squeeze", {}],
  ["corrupt", { which: 0, how: "cut", isCompact: true, isNoticed: true }],
];

export async function perform(run, [name, args]) {
  await run.world.pass(100);
  await COMMANDS[name].act(run, args);
  await run.observer.look();
  await run.compare();
}
