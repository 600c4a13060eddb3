// The download's decisions. python/tests/test_download_vectors.py holds the Python client to the same cases.

import { expect, test } from "vitest";
import { checkReply, Fault } from "../../client/library/download/faults.ts";
import { runOfPiece, splitByPieces } from "../../client/library/download/fills.ts";
import { enter, mostConnections, nextLone } from "../../client/library/download/lone.ts";
import { Failover, pieceFailure } from "../../client/library/download/sources.ts";
import { newSpan, SpanQueue } from "../../client/library/download/spans.ts";
import {
  adapt,
  blocksPerRequest,
  chooseForm,
  FIRST_CONCURRENCY,
  firstForm,
  formNow,
  isWorthTakingOver,
  usualRate,
} from "../../client/library/download/tuning.ts";
import vectors from "../download-vectors.json" with { type: "json" };

function itemOf(path, blocks) {
  const file = { path, sources: vectors.sources };
  return { file, runs: [{ from: 0, to: blocks }], blocksLeft: blocks, distrusted: new Set() };
}

const spanOfNewFile = () => newSpan(itemOf("w", 1), { from: 0, to: 1 });
/** Here bad luck is any error that is not a `Fault`. */
const errorOf = (kind, waitMs) => (kind === "unlucky" ? new Error("") : new Fault(kind, "", waitMs));

test.each(vectors.usualRates)("the usual rate: $name", ({ ended, running, expected }) => {
  expect(usualRate(ended, running)).toBe(expected);
});

test.each(vectors.requests)("a request's length: $name", ({ queued, connections, expected, ...usual }) => {
  expect(blocksPerRequest(queued, connections, usual)).toBe(expected);
});

test.each(vectors.spans)("the order of spans: $name", ({ files, most, firstIsPutBackFor, expected }) => {
  const queue = new SpanQueue(files.map((blocks, number) => itemOf(number, blocks)));
  const taken = [];
  for (let span = queue.take(most, 0); span; span = queue.take(most, taken.length)) {
    if (taken.length === 0 && firstIsPutBackFor !== undefined) queue.putBack({ ...span, notBefore: firstIsPutBackFor });
    taken.push(`${span.item.file.path}:${span.from}-${span.to}`);
  }
  expect(taken).toEqual(expected);
});

test.each(vectors.connections)("the number of connections: $name", ({ windows, expected }) => {
  let state = FIRST_CONCURRENCY;
  const numbers = windows.map((seen) => {
    const rate = typeof seen === "number" ? seen : 1;
    state = adapt(
      state,
      {
        rate,
        wasThrottled: seen === "throttled",
        wasBusy: seen === "busy",
        wasCrowded: seen === "crowded",
      },
      2,
    );
    return state.connections;
  });
  expect(numbers).toEqual(expected);
});

test.each(vectors.forms)("the form of new spans: $name", ({ blocks = 100, first = "compact", isFar, windows }) => {
  let state = firstForm(blocks);
  expect(formNow(state, isFar)).toBe(first);
  for (const { times = 1, wasBusy = false, expected, ...window } of windows) {
    for (let count = 0; count < times; count++) {
      state = chooseForm(state, { ...window, wasBusy, isFar });
      expect(formNow(state, isFar)).toBe(expected);
    }
  }
});

test.each(vectors.takeovers)("a takeover: $name", ({ expected, ...read }) => {
  expect(isWorthTakingOver(read, vectors.usualPace)).toBe(expected);
});

test.each(vectors.failover)("failover: $name", ({ steps }) => {
  const failover = new Failover();
  let span = spanOfNewFile();
  for (const { at, isNewFile, chosen, fault, retryAfterMs, waitMs } of steps) {
    if (isNewFile) span = spanOfNewFile();
    const source = failover.choose(span, at);
    expect(source.kind).toBe(chosen);
    if (!fault) continue;
    const waited = failover.noteFailure(span, source, errorOf(fault, retryAfterMs), at);
    expect(waited).toBeGreaterThanOrEqual(waitMs[0]);
    expect(waited).toBeLessThanOrEqual(waitMs[1]);
  }
});

test.each(vectors.triesBeforeFailing)("tries are bounded: $name", ({ name, expected }) => {
  const [failover, span] = [new Failover(), spanOfNewFile()];
  let tries = 0;
  expect(() => {
    while (tries++ < 100) failover.noteFailure(span, failover.choose(span, 0), errorOf(name), 0);
  }).toThrow("nor from any other source");
  expect(tries).toBe(expected);
});

test.each(vectors.replies)("a reply's fault: %j", ({ status, headers = {}, ifMatch, size, expected, waitMs = 0 }) => {
  const head = { status, headers: new Map(Object.entries(headers)) };
  let found = [null, 0];
  try {
    checkReply(head, { headers: { "if-match": ifMatch } }, vectors.asked, size ?? vectors.asked.size);
  } catch (error) {
    found = error instanceof Fault ? [error.kind, error.waitMs] : ["unlucky", 0];
  }
  expect(found).toEqual([expected, waitMs]);
});

test.each(vectors.pieceSplits)("a run is cut by pieces: $name", ({ run: [from, to], pieces, expected }) => {
  const byBlock = new Array(100);
  for (const [number, run] of pieces.entries()) byBlock.fill(number, ...run);
  const parts = splitByPieces({ from, to }, byBlock);
  expect(parts.map(({ from, to, piece = "none" }) => `${from}-${to}:${piece}`)).toEqual(expected);
});

test.each(vectors.pieceRuns)("a piece's blocks: $name", ({ size, expected, ...piece }) => {
  const run = runOfPiece(piece, size);
  expect(run ? [run.from, run.to] : null).toEqual(expected);
});

test.each(vectors.pieceFailures)("a piece that is $kind gets $tries tries", ({ kind, tries }) => {
  const span = spanOfNewFile();
  for (let count = 1; count <= tries; count++) expect(pieceFailure(span, errorOf(kind)).isLast).toBe(count === tries);
});

test.each(vectors.lone)("a lone reader: $name", ({ samples }) => {
  const usual = { ms: 101, isAlone: true, canWait: true, fillRate: 0, bytesLeft: 1e9 };
  let state = enter("following");
  for (const { times = 1, homeRate = 0, connections = Number.POSITIVE_INFINITY, expected, ...seen } of samples) {
    for (let count = 0; count < times; count++)
      state = nextLone(state, { ...usual, ...seen, homeBytes: homeRate * usual.ms });
    expect([state.phase, mostConnections(state)]).toEqual([expected, connections]);
  }
});
