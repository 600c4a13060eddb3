// Answers a download that reads behind fills: which of the bytes that it lacks are in pieces, and whether to wait for more.

import { type ByteRange, partOf, partSize } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import {
  FILLS_AT_ONCE,
  type FillProgress,
  type FillsProgress,
  type FillsRequest,
} from "../../../protocol/wire/fills.ts";
import type { Signing } from "../../stores/store.ts";
import type { Caller } from "../caller.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { pieceUrlLifetimeMs } from "../copies/pieces.ts";
import { pieceUrl, signingAt } from "../copies/signing.ts";
import { only } from "../database.ts";
import type { FillLook, FillQuery, PartRun } from "../memory/fill-looks.ts";
import { lookAtFills, PIECES_PER_LOOK } from "./fill-states.ts";
import { readTicket, type Ticket } from "./fill-tickets.ts";

/** No new look begins after this, so that an answer with no news comes within a second. */
const HOLD_MS = 650;
/** A download's wants mostly just shrink from the front, which the runners see for themselves. */
const NOTE_EVERY_MS = 500;

type Followed = Ticket & { runs: PartRun[] };
type Seen = FillLook["fills"][number];

const STOPPED: Seen = { state: "stopped", bytesPerSecond: 0, canWait: false, pieces: [] };

export async function followFills(
  ctx: Context,
  caller: Caller,
  request: FillsRequest,
  origin: string,
): Promise<FillsProgress> {
  const asked = request.fills.map(({ fill, wanted }): Followed => {
    const ticket = readTicket(ctx, caller, fill);
    return { ...ticket, runs: partRunsOf(ticket.size, wanted) };
  });
  // A plan's fills are on one volume. Tickets that have expired, or are of an older plan, are not worth an error.
  const { volumeId, store } = only(asked);
  const followed = asked.filter((fill) => fill.volumeId === volumeId && fill.expiresAt > ctx.now());
  // As of before the look, so that no URL outlives a piece that is discarded just after it (invariant 4).
  const signing = signingAt(ctx, origin, pieceUrlLifetimeMs(ctx));
  const look = followed.length > 0 ? await waitForNews(ctx, volumeId, request, followed) : undefined;
  let room = FILLS_AT_ONCE.pieces;
  const fills = asked.map((fill) => {
    const seen = look?.fills[followed.indexOf(fill)] ?? STOPPED;
    const pieces = seen.pieces.slice(0, room);
    room -= pieces.length;
    return progressOf(ctx, fill, { ...seen, state: needsNoMore(fill, seen) ? "moving" : seen.state, pieces }, signing);
  });
  const region = regionOfStore(ctx.configuration, store) ?? "";
  return {
    region,
    isAlone: look?.isAlone ?? false,
    canWait: look?.fills.every(({ canWait }) => canWait) ?? false,
    fills: await Promise.all(fills),
  };
}

/** The parts that hold these ranges, each once and in the order given. */
export function partRunsOf(size: number, wanted: ByteRange[]): PartRun[] {
  const runs: PartRun[] = [];
  const partAt = (byte: number): number => Math.floor(byte / partSize(size)) + 1;
  for (const { offset, length } of wanted) {
    if (offset + length > size) {
      const message = `The ${length} bytes wanted at ${offset} are not within the file, which has ${size}.`;
      throw new WarmstartError("invalid", message);
    }
    if (length === 0) continue;
    let fresh = [{ first: partAt(offset), last: partAt(offset + length - 1) }];
    for (const run of runs) fresh = fresh.flatMap((each) => without(each, run));
    runs.push(...fresh);
  }
  return runs;
}

function without({ first, last }: PartRun, taken: PartRun): PartRun[] {
  const before = { first, last: Math.min(last, taken.first - 1) };
  const after = { first: Math.max(first, taken.last + 1), last };
  return [before, after].filter((run) => run.first <= run.last);
}

/** With these pieces the reader has all that it wants, or all that one answer gives, whatever the fill is doing. */
function needsNoMore({ runs }: Followed, { pieces }: Seen): boolean {
  const wanted = sum(runs, ({ first, last }) => last - first + 1);
  return pieces.length > 0 && pieces.length >= Math.min(wanted, PIECES_PER_LOOK);
}

/** Each look takes a while, since it waits for others to share its statement. */
async function waitForNews(
  ctx: Context,
  volumeId: string,
  { reader, home }: FillsRequest,
  followed: Followed[],
): Promise<FillLook | undefined> {
  const fills = followed.map(({ blobId, runs }) => ({ blobId, runs }));
  const isAtHome = home !== undefined;
  const download = `${volumeId} ${reader} ${isAtHome} ${fills[0]?.blobId} ${fills.length}`;
  const { notedReaders } = ctx.memory;
  for (const endsAt = performance.now() + HOLD_MS; ; ) {
    const isToNote = !notedReaders.get(download, ctx.now());
    if (isToNote) notedReaders.set(download, true, ctx.now() + NOTE_EVERY_MS);
    const query: FillQuery = { volumeId, reader, fills, isAtHome, isToNote };
    // A reader's first look shares no statement, since a lone one leaves the link idle until it is answered.
    const look =
      isToNote && home === "trying"
        ? (await lookAtFills(ctx.db, [query])).get(0)
        : await ctx.fillLooks.run(query, (queries) => lookAtFills(ctx.db, queries));
    const hasNews = look?.fills.some(({ state, pieces }) => state !== "moving" || pieces.length > 0);
    const isUrgent = home === "trying" || (isAtHome && !look?.isAlone);
    if (hasNews || isUrgent || performance.now() > endsAt) return look;
  }
}

async function progressOf(ctx: Context, { store, size }: Ticket, seen: Seen, signing: Signing): Promise<FillProgress> {
  const pieces = seen.pieces.map(async ({ id, part }) => ({
    ...partOf(size, part),
    url: await pieceUrl(ctx, store, id, signing),
  }));
  return { state: seen.state, bytesPerSecond: seen.bytesPerSecond, pieces: await Promise.all(pieces) };
}
