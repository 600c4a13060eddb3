import { randomInt } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { anyCommand, OPENING, perform } from "./commands.ts";
import { converge, empty } from "./ending.ts";
import { Run } from "./run.ts";

const { MODEL_RUNS = "4", MODEL_SEED = "20261225", MODEL_SHRINK } = process.env;
const runs = Number(MODEL_RUNS);
const seed = MODEL_SEED === "random" ? randomInt(2 ** 31) : Number(MODEL_SEED);
if (!(Number.isInteger(runs) && runs > 0 && Number.isInteger(seed)))
  throw new Error('MODEL_RUNS must be a count, and MODEL_SEED a whole number or "random".');

const COMMANDS_PER_RUN = 120;

/** Sequences in which these never happened would prove little. */
const MUST_HAPPEN = [
  "published",
  "written",
  "rollout finished",
  "replica evicted",
  "bad upload refused",
  "copy quarantined",
  "compact copy made",
  "compact form read",
  "compact copy quarantined",
  "compact copy evicted",
  "object deleted",
  "URL read after its copy left service",
  "runner woke after its lease",
  "replayed URL refused",
  ...["before", "after", "late", "crash", "freeze"].map((kind) => `fault: ${kind}`),
];

test(`sequences of commands and faults keep the invariants, and converge (seed ${seed})`, {
  timeout: MODEL_SHRINK ? 0 : runs * 120_000,
}, async () => {
  const counts = {};
  const count = (event) => {
    counts[event] = (counts[event] ?? 0) + 1;
  };
  async function holds(commands) {
    const run = await Run.start(count);
    let done = 0;
    try {
      for (; done < commands.length; done++) await perform(run, commands[done]);
      await converge(run);
      await empty(run);
      count("sequence");
      if (process.env.MODEL_RUNS) console.info(`Sequence ${counts.sequence} of ${runs} held.`);
    } catch (error) {
      const history = commands.slice(0, done + 1).map(([name, args]) => `${name} ${JSON.stringify(args)}`);
      const copies = run.observer.copies.map(({ id, volume, role, state, size }) =>
        [id, volume, role, state, size].join(" "),
      );
      error.message += `\n\nAfter:\n${history.join("\n")}\n${done === commands.length ? "and the ending\n" : ""}\nCopies:\n${copies.join("\n")}`;
      throw error;
    } finally {
      await run.world.stop();
    }
  }
  // Always of full length, but free to shrink to any.
  const sequences = fc
    .array(fc.tuple(fc.nat(2 ** 30), anyCommand), { minLength: COMMANDS_PER_RUN, maxLength: COMMANDS_PER_RUN })
    .map((all) => [...OPENING, ...all.filter(([isKept]) => isKept).map(([, command]) => command)]);
  const options = { seed, numRuns: runs, unbiased: true, endOnFailure: !MODEL_SHRINK };
  const { failed, numRuns, errorInstance } = await fc.check(fc.asyncProperty(sequences, holds), options);
  if (failed)
    throw Object.assign(errorInstance, { message: `MODEL_SEED=${seed}, run ${numRuns}: ${errorInstance.message}` });
  if (process.env.MODEL_RUNS) console.info(`${runs * COMMANDS_PER_RUN} commands with the seed ${seed}:`, counts);
  if (!process.env.MODEL_SEED && !process.env.MODEL_RUNS)
    expect(MUST_HAPPEN.filter((event) => !counts[event])).toEqual([]);
});
