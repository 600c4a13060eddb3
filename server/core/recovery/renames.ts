// Records know a model by the name that it had at the time. The rest of a recovery knows only its last name.

import type { Mount } from "../../../protocol/names.ts";
import { records } from "../../../schema/records.ts";
import { findModel } from "../models/lookup.ts";
import { applyRename } from "../models/rename.ts";
import { withoutRecords } from "../records/changes.ts";
import { BadRecord, type Entry, type OnBadRecord } from "../records/reading.ts";
import { type Replay, replayStep } from "./replay.ts";

/** Writes each model's last name into its earlier entries. Leaves out a collected model whose name a rename took. */
export function underLastNames(entries: Entry[]): Entry[] {
  if (!entries.some(({ body }) => body.kind === "model" && body.renamedFrom !== undefined)) return entries;
  let soFar: Entry[] = [];
  for (const entry of structuredClone(entries)) {
    const { body } = entry;
    if (body.kind === "model" && body.renamedFrom !== undefined) {
      soFar = soFar.filter((earlier) => earlier.body.kind !== "model" || earlier.body.model !== body.model);
      for (const named of soFar.flatMap(namingModels)) if (named.model === body.renamedFrom) named.model = body.model;
    }
    soFar.push(entry);
  }
  return soFar;
}

function namingModels({ body }: Entry): { model: string }[] {
  if (body.kind !== "state") return body.kind === "model" ? [body] : [];
  return body.endpoints.flatMap(({ row, releases }) => [
    ...((row?.mounts ?? []) as Mount[]),
    ...releases.flatMap(({ models }) => models),
  ]);
}

/** Repeats, in their order, the renames that a backup has missed. */
export async function repeatRenames(replay: Replay, entries: Entry[], onBad: OnBadRecord): Promise<void> {
  const { ctx, accountId } = replay;
  for (const { name, body, isNew } of entries) {
    if (!isNew || body.kind !== "model" || body.renamedFrom === undefined) continue;
    const [from, to] = [body.renamedFrom, body.model];
    await replayStep(replay, async (tx) => {
      const model = await findModel(tx, accountId, from);
      if (model && (await findModel(tx, accountId, to)))
        throw new BadRecord(`it renames "${from}" to "${to}", and the database has both`);
      if (model) await withoutRecords(tx, () => applyRename(ctx, tx, model, to));
      // Noted at once, or a recovery that is run again would rename a later model that has taken the old name.
      await tx.insert(records).values({ name, accountId }).onConflictDoNothing();
    }).catch((error: unknown) => onBad(name, error));
  }
}
