// One sequence of commands in progress: the service, the reference beside it, and all that is under way.
import { expect } from "vitest";
import { STORE_FAULTS } from "./actor.ts";
import { CONTENTS, contentIn, ROOMY_BYTES, TIGHT_BYTES } from "./contents.ts";
import { must, Observer } from "./observer.ts";
import { HOMES, Reference } from "./reference.ts";
import { HOUR, MINUTE, World } from "./world.ts";
import { Writer } from "./writers.ts";

/** One of a list, by any number. Nothing if it is empty. */
export function pick(items, number) {
  const list = [...items];
  return list[number % list.length];
}

export class Run {
  /** Open publishes and writes, each with the `request` that began it. */
  writers = [];
  /** Every URL for a part that was ever given out. */
  parts = [];
  frozen = [];

  static async start(count) {
    const world = await World.start();
    await world.ok("POST", "/volumes", { kind: "network", name: "tight", region: "eu-1", size: TIGHT_BYTES });
    await world.ok("POST", "/volumes", { kind: "network", name: "roomy", region: "us-1", size: ROOMY_BYTES });
    const reference = new Reference(world);
    return Object.assign(new Run(), { world, reference, count, observer: new Observer(world, reference, count) });
  }

  /** Turns `{ kind, at }` into the fault of the call that is `at`th among those which it can befall. */
  faultAt(fault) {
    let calls = 0;
    return ({ kind, text, inTransaction }) => {
      if (!fault || (fault.kind === "spoils" && !text.endsWith(" putPart"))) return undefined;
      const isOfStores = STORE_FAULTS.includes(fault.kind);
      // Actors take turns, so one that froze with locks would stop them all. The races are forced apart from this.
      if ((isOfStores && kind !== "store") || (fault.kind === "freeze" && inTransaction)) return undefined;
      // A step makes a dozen statements, a few calls to stores, and as a rule writes one part.
      const at = isOfStores ? fault.at % (fault.kind === "spoils" ? 1 : 3) : fault.at;
      if (calls++ !== at) return undefined;
      this.count(`fault: ${fault.kind}`);
      return fault.kind;
    };
  }

  async turnOf(actor) {
    const result = await this.world.turnOf(actor);
    if (actor.isFrozen) this.frozen.push(actor);
    return result;
  }

  /** Makes a request that the reference has just made too, and compares the verdicts. */
  async agree(expected, ...request) {
    const { code, detail } = await this.world.call(...request);
    expect(code, detail).toBe(expected);
  }

  /** Lets late calls act and frozen actors go on: those of requests, or all. */
  async catchUp(runnersToo) {
    for (const call of this.world.lateCalls.splice(0)) await call();
    await this.observer.look();
    const waking = this.frozen.filter(({ job }) => runnersToo || !job);
    this.frozen = this.frozen.filter((actor) => !waking.includes(actor));
    for (const actor of waking) await this.observer.wake(actor);
  }

  async begin(request, files, held) {
    const { reference, world } = this;
    const tagWas = reference.tags.get(`${request.model}:${request.tag}`);
    const writer = Object.assign(new Writer(world, files), {
      request,
      tagWas,
      parts: this.parts,
      touchedAt: world.now,
    });
    const { code, detail } = await writer.begin(request, held);
    const isThere = request.ifAbsent && Object.keys(files).some((path) => path in reference.files[request.volume]);
    if (code === "volume_full" && request.volume === "tight") this.count("volume full");
    else expect(code, detail).toBe(isThere ? "precondition_failed" : undefined);
    if (code) return undefined;
    this.writers.push(writer);
    return writer;
  }

  /** Tries to commit. After a fault it asks again, as a client does, since the first try may have gone through. */
  async commit(writer, fault) {
    const { reference, observer, world } = this;
    const { model, tag, volume, ifAbsent, source } = writer.request;
    if (fault && fault.kind !== "freeze") await writer.commit(this.faultAt(fault)).done;
    const actor = writer.commit();
    const reply = await actor.done;
    const idleMs = world.now - writer.touchedAt;
    writer.touchedAt = world.now;

    const excuses = {
      not_found: idleMs >= (volume === "tight" ? 15 * MINUTE : 24 * HOUR),
      volume_full: source && volume === "tight",
      bad_source: source && Object.values(writer.files).some((content) => observer.spoilt.has(content)),
    };
    if (reply.state === "pending") {
      for (const content of writer.had.filter((each) => reply.missing.includes(CONTENTS[each].digest)))
        must(observer.spoilt.has(content), `5: content ${content} was "already there", and is now missing`);
    } else {
      this.writers = this.writers.filter((other) => other !== writer);
      if (!excuses[reply.code]) {
        const { files, tagWas } = writer;
        const expected = model
          ? reference.publish({ model, tag, tagWas, files })
          : reference.write(volume, files, ifAbsent);
        expect(reply.code, reply.detail).toBe(expected);
        this.count(expected ?? reply.state);
      }
    }
    await observer.look(actor);
    return reply;
  }

  /** Takes a writer to its end, unless faults elsewhere hold it up. */
  async finish(writer) {
    for (let tries = 0; tries < 3 && (await this.commit(writer)).state === "pending"; tries++) {
      await writer.upload();
      await this.world.work("verify", "transfer", "sum");
    }
  }

  /** Checks the files of a plan or a signed read against the reference, and reads every source as a worker would. */
  async checkRead(reply, files, home, expiresAt) {
    const { observer } = this;
    if (reply.code === "no_good_copy") {
      const isExcused = Object.values(files).some((content) => observer.find(home, content, "damaged"));
      return must(isExcused, `1: ${reply.detail} No home copy is damaged`);
    }
    expect(Object.fromEntries(reply.files?.map((file) => [file.path, contentIn(file)]) ?? []), reply.detail).toEqual(
      files,
    );
    for (const { path, size, digest, crc32, sources, compact } of reply.files) {
      const content = files[path];
      // A file from the S3 API has no digest until a job has read it.
      if (reply.release || digest) must(digest === CONTENTS[content].digest, `1: ${path} has the wrong digest`);
      must(crc32 === CONTENTS[content].crc32, `1: ${path} has the wrong sums`);
      must(size === 0 || sources.length > 0, `1: ${path} has no source`);
      if (compact) this.count("compact form read");
      for (const { url, copy, index } of [...sources, ...(compact ? [{ ...compact.source, ...compact }] : [])]) {
        if (await observer.reads(observer.remember(url, content, expiresAt, index), { url, content, index })) continue;
        await this.world.call("POST", `/copies/${copy}/reports`, { block: crc32 ? Math.ceil(size / 2 ** 20) - 1 : 0 });
      }
    }
  }

  async pull(path, request, version) {
    const plan = await this.world.call("POST", `${path}/resolve`, { ...request, forms: [1] });
    const isPlainOnly = this.reference.endpoints.get(path.replace("/endpoints/", ""))?.compact === false;
    must(!(isPlainOnly && plan.files?.some(({ compact }) => compact)), `1: ${path} offers a form that is off`);
    if (!plan.code)
      must(plan.models[0].version === version.id, `1: ${path} gave ${plan.models[0].version}, not ${version.id}`);
    await this.checkRead(plan, version.files, HOMES[version.model], Date.parse(plan.expiresAt));
  }

  async readFiles(volume) {
    const files = this.reference.files[volume];
    const paths = Object.keys(files);
    if (paths.length === 0) return;
    const reply = await this.world.call("POST", `/volumes/${volume}/reads`, { paths });
    // Such a URL is signed as of up to five minutes ago.
    await this.checkRead(reply, files, volume, this.world.now + 55 * MINUTE);
  }

  /** Compares all that the API lists with the reference. */
  async compare() {
    const { reference, world } = this;
    const list = async (path) => (await world.request("GET", path).done).items;
    const models = await list("/models");
    const seen = { versions: [], tags: {}, files: {}, endpoints: {} };
    for (const { name, tags } of models) {
      for (const { version } of await list(`/models/${name}/versions`)) seen.versions.push(`${name}@${version}`);
      for (const [tag, version] of Object.entries(tags)) seen.tags[`${name}:${tag}`] = version;
    }
    for (const volume of Object.keys(reference.files)) {
      const entries = await list(`/volumes/${volume}/files?recursive=true`);
      seen.files[volume] = Object.fromEntries(entries.map((file) => [file.path, contentIn(file)]));
    }
    for (const { name, compact, live, next, previous } of await list("/endpoints"))
      seen.endpoints[name] = [compact, ...[live, next, previous].map((release) => release?.models[0].version)];
    const byName = (map, describe) => Object.fromEntries([...map].map(([name, value]) => [name, describe(value)]));
    expect({ ...seen, versions: seen.versions.sort() }).toEqual({
      versions: reference.visible.map(({ model, id }) => `${model}@${id}`).sort(),
      tags: byName(reference.tags, ({ id }) => id),
      files: reference.files,
      endpoints: byName(reference.endpoints, ({ compact, live, warming, previous, isPreviousBad }) => [
        compact,
        live?.id,
        warming?.id,
        isPreviousBad ? undefined : previous?.id,
      ]),
    });
  }
}
