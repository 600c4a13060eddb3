import { sql } from "drizzle-orm";
import { objectKey } from "../../server/core/copies/copies.ts";

/** The copies in one form, on one store, of the files of a model's versions. */
export function copiesOf(service, model, store, form = "plain") {
  return service.rows(sql`
    select distinct c.id, c.state, c.size::float8, f.path from copies c join volumes v on v.id = c.volume_id
    join version_files f on f.blob_id = c.blob_id join versions on versions.id = f.version_id join models m on m.id = model_id
    where m.name = ${model} and v.store = ${store} and (case when c.block_index is null then 'plain' else c.role end) = ${form} order by f.path`);
}

export async function readyPaths(service, model, store) {
  return (await copiesOf(service, model, store)).filter(({ state }) => state === "ready").map(({ path }) => path);
}

export async function putObject(store, key, bytes) {
  const upload = { key, uploadId: await store.createUpload(key) };
  await store.putPart(upload, 1, [bytes], bytes.length);
  await store.completeUpload(upload, await store.listParts(upload));
}

/** All but the records and the standby, unless their folder is named. */
export async function objectsIn(store, folder) {
  const keys = [];
  for await (const key of store.list(undefined, folder)) keys.push(key);
  return folder ? keys : keys.filter((key) => !/^(records|standby)\//.test(key));
}

export const DAMAGE = {
  corrupted: (bytes) => bytes.fill(bytes.at(-1) ^ 1, bytes.length - 1),
  "cut short": (bytes) => bytes.subarray(0, bytes.length / 2),
  deleted: () => undefined,
};

/** Changes the object of a model's first ready copy behind the service's back. Gives the way to undo that. */
export async function damage(service, model, storeName, change, form = "plain") {
  const { id, size } = (await copiesOf(service, model, storeName, form)).find(({ state }) => state === "ready");
  const [store, key] = [service.ctx.stores.get(storeName), objectKey(id)];
  const pieces = [];
  for await (const piece of store.read(key, { offset: 0, length: size })) pieces.push(piece);
  const replaceWith = async (bytes) => {
    await store.delete(key);
    if (bytes) await putObject(store, key, bytes);
  };
  await replaceWith(change(Buffer.concat(pieces)));
  return () => replaceWith(Buffer.concat(pieces));
}

/** Lets `delete_after` pass for all that waits for it. */
export async function skipTheWait(service) {
  await service.rows(sql`update releases set expires_at = now() where expires_at is not null`);
  await service.rows(sql`update versions set delete_at = now() where delete_at is not null`);
  await service.rows(sql`update copies set delete_at = now() where delete_at is not null`);
  await service.rows(sql`update pieces set delete_at = now() where delete_at is not null`);
}
