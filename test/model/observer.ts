// Looks at the rows and the stores after every request and every step of a job. A failure starts with its invariant.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { sum } from "../../protocol/quantities.ts";
import { OBJECT_FOLDER, objectKey } from "../../server/core/copies/copies.ts";
import { isFormOf } from "../support/compact-form.ts";
import { CONTENTS, contentIn } from "./contents.ts";
import { VOLUME_IN } from "./reference.ts";

export function must(condition, breach) {
  if (!condition) throw new Error(`Invariant ${breach}.`);
}

export const isCompact = ({ role }) => role === "compact";
export const isStanding = ({ state }) => !["damaged", "deleting"].includes(state);

/** `index` is in base64, and only a compact form has one. */
function holds(object, content, index) {
  const { bytes } = CONTENTS[content];
  return index ? isFormOf(bytes, Buffer.from(index, "base64"), object) : object.equals(bytes);
}

const named = (copy) => `the ${copy.role} copy of content ${contentIn(copy)} on ${copy.volume} (${copy.id})`;

export class Observer {
  copies = [];
  /** The copies whose objects the test has tampered with. */
  harmed = new Set();
  /** The contents of those, and of parts that were sent or stored wrong. */
  spoilt = new Set();
  /** By copy, the URL that lasts longest: `{ url, content, index, expiresAt }`. */
  urls = new Map();
  /** Every copy that has had a row, as it was last seen. */
  #seen = new Map();

  constructor(world, reference, count) {
    Object.assign(this, { world, reference, count });
    world.beforeStoreCall = (call, key) =>
      this.#beforeStoreCall(call, key).catch((error) => world.breaches.push(error.message));
    world.afterTurn = (actor) => this.look(actor);
  }

  pathOf(store, key = "") {
    return join(fileURLToPath(this.world.tables.stores[store].url), key);
  }

  namesIn(store, folder) {
    try {
      return readdirSync(this.pathOf(store, folder));
    } catch {
      return [];
    }
  }

  /** A plain copy, unless it is looked for `among` others. */
  find(volume, content, state, among = this.copies.filter((copy) => !isCompact(copy))) {
    return among.find((copy) => copy.volume === volume && contentIn(copy) === content && copy.state === state);
  }

  async #beforeStoreCall(call, key) {
    if (!["createUpload", "putObject", "putBytes", "delete"].includes(call) || !key.startsWith(OBJECT_FOLDER)) return;
    const id = key.slice(OBJECT_FOLDER.length);
    const [row = this.#seen.get(id)] = await this.world.sql`select state from copies where id = ${id}`;
    if (call !== "delete") return must(row, `3: ${key} was begun before its row had committed`);
    must(row?.state === "deleting", `7: ${key} was deleted, and no row said to`);
    must(!(this.urls.get(id)?.expiresAt > this.world.now), `4: ${key} was deleted while a URL for it was alive`);
    this.count("object deleted");
  }

  async look(actor) {
    const before = new Map(this.copies.map((copy) => [copy.id, copy]));
    this.copies = await this.world.copies();
    must(this.world.breaches.length === 0, this.world.breaches[0]);
    if (actor?.job?.task === "rollout") await this.#followRollouts();
    for (const copy of this.copies) {
      this.#seen.set(copy.id, copy);
      if (copy.state !== before.get(copy.id)?.state) this.#checkChange(before.get(copy.id), copy, actor);
    }
    this.#checkHomes();
    this.#checkForms();
    this.#checkStores();
  }

  #checkChange(was, copy, actor) {
    const content = contentIn(copy);
    const isTooSoon = copy.state === "deleting" && this.urls.get(copy.id)?.expiresAt > copy.deleteAt;
    must(!isTooSoon, `4: ${named(copy)} is to be deleted while a URL for it is alive`);
    if (copy.state === "ready" && was?.state === "damaged") {
      must(
        actor?.job?.task === "restore",
        `2: ${named(copy)} is back in service, and was not read since it was found bad`,
      );
    } else if (copy.state === "ready") {
      const bytes = readFileSync(this.pathOf(copy.store, objectKey(copy.id)));
      must(holds(bytes, content, copy.index), `2: ${named(copy)} became ready with wrong bytes`);
      must(bytes.length === copy.stored, `9: ${named(copy)} is counted at a size that it does not have`);
      if (isCompact(copy)) this.count("compact copy made");
    } else if (was?.state === "ready" && copy.problem) {
      must(this.harmed.has(copy.id), `7: ${named(copy)} was condemned, and nothing is wrong with it`);
      this.count(isCompact(copy) ? "compact copy quarantined" : "copy quarantined");
    } else if (was?.state === "ready" && copy.digest && !isCompact(copy) && !this.find(copy.volume, content, "ready")) {
      must(!this.reference.isPinned(copy.volume, content), `6: ${named(copy)} was taken while it was pinned`);
      const isInAVersion = this.reference.kept.some(({ files }) => Object.values(files).includes(content));
      if (copy.role === "home" || !isInAVersion) return;
      const hasAnother = this.copies.some(
        (other) => other.size === copy.size && other.state === "ready" && !isCompact(other),
      );
      must(hasAnother, `6: ${named(copy)} was evicted, and was the last good one`);
      this.count("replica evicted");
    } else if (was?.state === "checking" && copy.problem) this.count("bad upload refused");
  }

  #checkHomes() {
    const homes = this.copies.filter(({ role }) => role === "home");
    for (const [volume, content] of this.reference.homes) {
      const isHeld = ["ready", "damaged"].some((state) => this.find(volume, content, state, homes));
      must(
        isHeld || CONTENTS[content].size === 0,
        `4: content ${content} is referenced on ${volume}, and has no home copy there`,
      );
    }
    for (const [volume, room] of new Map(this.copies.map((copy) => [copy.volume, copy.room]))) {
      const standing = this.copies.filter((copy) => copy.volume === volume && isStanding(copy));
      must(
        room === null || sum(standing, ({ stored }) => stored) <= room,
        `9: the volume ${volume} holds more than its size`,
      );
    }
  }

  #checkForms() {
    for (const copy of this.copies.filter((each) => isCompact(each) && each.state === "ready"))
      must(this.find(copy.volume, contentIn(copy), "ready"), `6: ${named(copy)} has no plain copy beside it`);
  }

  #checkStores() {
    for (const store of this.world.ctx.stores.keys()) {
      const objects = this.namesIn(store, OBJECT_FOLDER);
      const rows = this.copies.filter((copy) => copy.store === store);
      for (const id of objects)
        must(
          rows.some((copy) => copy.id === id),
          `3: the object ${id} in ${store} has no row`,
        );
      for (const copy of rows.filter(({ id, state }) => state === "ready" && !this.harmed.has(id)))
        must(objects.includes(copy.id), `4: ${named(copy)} is ready, and has no object`);
    }
  }

  /** A rollout switches when the service sees fit, but only once every region has every file. */
  async #followRollouts() {
    const warming = await this.world
      .sql`select name from endpoints e join releases on endpoint_id = e.id and state = 'warming'`;
    for (const [name, endpoint] of this.reference.endpoints) {
      if (!endpoint.warming || warming.some((row) => row.name === name)) continue;
      must(this.isWarm(endpoint, endpoint.warming), `2: the endpoint ${name} switched before its regions were warm`);
      this.reference.finishRollout(endpoint);
      this.count("rollout finished");
    }
  }

  isWarm({ regions }, { files }) {
    return regions.every((region) =>
      Object.values(files).every(
        (content) => CONTENTS[content].size === 0 || this.find(VOLUME_IN[region], content, "ready"),
      ),
    );
  }

  /** Keeps a URL, to hold the service to it until it expires. */
  remember(url, content, expiresAt, index) {
    const id = new URL(url).pathname.split("/").at(-1);
    if (!(this.urls.get(id)?.expiresAt > expiresAt)) this.urls.set(id, { url, content, index, expiresAt });
    return id;
  }

  /** False if the bytes are wrong, which only the test's own tampering may cause. */
  async reads(id, { url, content, index }) {
    const object = await this.world.fetch(url);
    const isRight = object !== undefined && holds(object, content, index);
    must(isRight || this.harmed.has(id), `1 or 4: a live URL for content ${content} (${id}) does not give its bytes`);
    return isRight;
  }

  async checkUrls() {
    for (const [id, issued] of this.urls) {
      if (issued.expiresAt <= this.world.now) continue;
      await this.reads(id, issued);
      if (this.#seen.get(id)?.state === "deleting") this.count("URL read after its copy left service");
    }
  }

  /** Wakes a frozen actor. If it is a runner whose job has passed to another, it must change nothing. */
  async wake(actor) {
    const { sql } = this.world;
    const hasLost = actor.job && (await sql`select from jobs where lease = ${actor.job.lease}`).length === 0;
    const state = async () => [this.copies, await sql`select id, state from releases order by id`];
    const before = hasLost && (await state());
    await actor.wake();
    await this.look(actor);
    if (!hasLost) return;
    expect(await state(), "Invariant 8: a runner that had lost its lease made a change").toEqual(before);
    this.count("runner woke after its lease");
  }
}
