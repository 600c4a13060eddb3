// A process without the database cannot tell it which content a download through a tag has begun with. So it leaves a
// note in the global store first. Only a reader's latest note of a file counts.

import { sha256Hex } from "../../../protocol/checksums.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { standbyObjects } from "../../../schema/standby.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "../accounts/accounts.ts";
import type { Context } from "../context.ts";
import { storeNamed } from "../stores.ts";
import { NOTES, parseName, STANDBY_FOLDER, type StandbyName, sealObject } from "./layout.ts";
import { putObject } from "./objects.ts";
import { readObject, shared } from "./reading.ts";

export interface ReadNote {
  etag: string;
  /** Whether the reader is known to have asked for the first byte. */
  hasStart: boolean;
  at: number;
}

/** `read` names the reader and the file. The same note is not written again within `everyMs`. */
export function leaveNote(ctx: Context, read: string, what: Omit<ReadNote, "at">, everyMs: number): Promise<void> {
  return shared(ctx, `note ${read} ${what.etag} ${what.hasStart}`, everyMs, async () => {
    const note: ReadNote = { ...what, at: ctx.now() };
    const name = { subject: NOTES + sha256Hex(read), madeAt: Math.round(note.at * 1000), isPage: false };
    return [await putObject(ctx, sealObject(ctx.secret, name, JSON.stringify(note))), 0];
  });
}

async function firstNames(ctx: Context, folder: string, most: number): Promise<StandbyName[]> {
  const names: StandbyName[] = [];
  for await (const key of storeNamed(ctx, ctx.configuration.globalStore).list("", STANDBY_FOLDER + folder)) {
    const name = parseName(key);
    if (name && names.push(name) === most) break;
  }
  return names;
}

export function lastNote(ctx: Context, read: string, mostAgeMs: number): Promise<ReadNote | undefined> {
  const folder = `${NOTES}${sha256Hex(read)}/`;
  return shared(ctx, folder, mostAgeMs, async () => {
    const [latest] = await firstNames(ctx, folder, 1);
    return [latest && (await readObject<ReadNote>(ctx, latest.key)), 0];
  });
}

/** Gives a page of notes their rows, by which they are deleted as outdated states are. That brings the next page forward. */
export async function adoptNotes(ctx: Context): Promise<void> {
  const names = await firstNames(ctx, NOTES, PAGE_FILES);
  if (names.length === 0) return;
  const accountId = await requireAccountId(ctx.db, DEFAULT_ACCOUNT);
  const found = names.map(({ key, subject, madeAt }) => {
    const deleteAt = new Date(madeAt / 1000 + ctx.configuration.policy.deleteAfterMs);
    return { key, subject, madeAt, accountId, deleteAt };
  });
  await ctx.db.insert(standbyObjects).values(found).onConflictDoNothing();
}
