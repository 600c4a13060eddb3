import { tryOrUndefined } from "../../../protocol/errors.ts";
import { textOf } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { storeNamed } from "../stores.ts";
import { openObject, parseName, STANDBY_FOLDER, type StandbyName } from "./layout.ts";

/** One page of a listing. */
const MOST_LISTED = 1000;
/** More than one, so that a damaged object is not taken for another secret's. */
const MOST_TRIED = 3;

/** Whether the standby shows that this process has the wrong secret. Earlier states may be from before a rotation. */
export async function isSealedWithAnotherSecret(ctx: Context): Promise<boolean> {
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  const names: StandbyName[] = [];
  for await (const key of store.list("", `${STANDBY_FOLDER}endpoints/`)) {
    const name = parseName(key);
    if (name && names.push(name) === MOST_LISTED) break;
  }
  for (const { key, size } of names.sort((a, b) => b.madeAt - a.madeAt).slice(0, MOST_TRIED)) {
    const body = await textOf(store.read(key, { offset: 0, length: size }), size);
    if (tryOrUndefined(() => openObject(ctx, key, body)) !== undefined) return false;
  }
  return names.length > 0;
}
