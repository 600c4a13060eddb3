// How every sequence ends: the faults stop, and the service must put itself right (invariant 9).
import { expect } from "vitest";
import { OBJECT_FOLDER } from "../../server/core/copies/copies.ts";
import { PIECE_FOLDER } from "../../server/core/copies/pieces.ts";
import { checkTables } from "../../server/core/reporting/check-tables.ts";
import { contentIn } from "./contents.ts";
import { isCompact, isStanding, must } from "./observer.ts";
import { HOUR } from "./world.ts";

export async function converge(run) {
  const { world, reference, observer } = run;
  await run.catchUp(true);
  // A rollout or a restore waits for room for as long as it takes.
  await world.ok("PATCH", "/volumes/tight", { size: 1e8 });
  await world.pass(25 * HOUR);
  run.writers = [];
  await world.settle(2);
  // The first check finds the damage that no reader has met.
  await world.findings();
  await world.settle();
  await sendLostAgain(run);

  for (const [name, endpoint] of reference.endpoints)
    for (const region of endpoint.regions) await run.pull(`/endpoints/${name}`, { region }, endpoint.live);
  await world.settle();
  for (const [name, endpoint] of reference.endpoints) {
    must(!endpoint.warming, `9: the rollout of ${name} never ends`);
    must(observer.isWarm(endpoint, endpoint.live), `9: the regions of ${name} never get warm`);
  }
  checkForms(run);
  expect(await world.findings(), "Invariant 9: check --deep is not clean").toEqual([]);
  await run.compare();
  for (const version of reference.visible) await run.pull(`/models/${version.model}@${version.id}`, {}, version);
  for (const volume of Object.keys(reference.files)) await run.readFiles(volume);
}

/** With room everywhere, the compact copies are those that the endpoints want, and no others. */
function checkForms({ observer, reference }) {
  const wanted = reference.forms.filter(([volume, content]) => observer.find(volume, content, "ready"));
  const made = observer.copies.filter((copy) => isCompact(copy) && isStanding(copy));
  expect(
    new Set(made.map((copy) => `${copy.volume},${contentIn(copy)} ${copy.state}`)),
    "Invariant 9: the compact copies are not those that are wanted",
  ).toEqual(new Set(wanted.map((form) => `${form} ready`)));
}

/** What the test has destroyed every copy of, only a user can bring back. */
async function sendLostAgain(run) {
  const { observer, reference, world } = run;
  const lost = observer.copies.filter(({ state }) => state === "damaged");
  for (const { digest, id } of lost) {
    const hasSource = observer.copies.some((other) => digest && other.digest === digest && other.state === "ready");
    must(!hasSource, `9: the copy ${id} is never restored, although there is a good one`);
  }
  for (const copy of lost) {
    const { volume } = copy;
    const same = Object.entries(reference.files[volume]).filter(([, content]) => content === contentIn(copy));
    await run.finish(await run.begin({ volume }, Object.fromEntries([...same, ["again", contentIn(copy)]])));
  }
  if (lost.length > 0) await world.settle();
}

/** With all deleted and the waits over, nothing may be left: no row, no object, no upload and no job. */
export async function empty(run) {
  const { world, reference, observer } = run;
  for (const name of [...reference.endpoints.keys()]) {
    reference.endpoints.delete(name);
    await world.ok("DELETE", `/endpoints/${name}`);
  }
  for (const version of reference.visible)
    await run.agree(reference.deleteVersion(version), "DELETE", `/models/${version.model}@${version.id}`);
  for (const [volume, files] of Object.entries(reference.files)) {
    reference.files[volume] = {};
    const paths = Object.keys(files).map((path) => ({ path }));
    if (paths.length > 0) await world.ok("POST", `/volumes/${volume}/deletions`, { files: paths });
  }
  for (const hours of [3, 31, 1]) {
    await world.pass(hours * HOUR);
    await world.work();
  }
  const left = {
    copies: observer.copies,
    blobs: await world.sql`select id, size from blobs`,
    jobs: (await world.sql`select key, problem from jobs`).filter(({ key }) => !world.endlessJobs.includes(key)),
    objects: [...world.ctx.stores.keys()].flatMap((store) => observer.namesIn(store, OBJECT_FOLDER)),
    uploads: [...world.ctx.stores.keys()].flatMap((store) => observer.namesIn(store, `uploads/${OBJECT_FOLDER}`)),
    pieces: [
      ...(await world.sql`select id from pieces union all select copy_id from fill_parts`),
      ...[...world.ctx.stores.keys()].flatMap((store) => observer.namesIn(store, PIECE_FOLDER)),
    ],
    standby: await world.sql`select key from standby_objects where delete_at is not null or subject like 'versions/%'`,
    findings: await checkTables(world.ctx.db),
  };
  expect(left, "Invariant 9: something has leaked").toEqual({
    copies: [],
    blobs: [],
    jobs: [],
    objects: [],
    uploads: [],
    pieces: [],
    standby: [],
    findings: [],
  });
}
