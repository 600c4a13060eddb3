// Bugs that each break one of the invariants in docs/architecture.md, with the test that must notice.
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the edits quote source code

/**
 * @typedef {object} PlantedBug
 * @property {number} invariant
 * @property {string} bug
 * @property {[file: string, right: string, wrong: string][]} edits Each replaces text that its file has once.
 * @property {[file: string, name: string]} test The name is a part of the test's, as the file has it.
 * @property {RegExp} failure What the test must say, so that a failure for another reason does not count.
 */

/** @type {PlantedBug["test"]} */
const SEQUENCES = ["test/model/sequences.test.ts", "sequences of commands"];
const RACES = "test/model/races.test.ts";

/** @type {PlantedBug[]} */
export const PLANTED_BUGS = [
  {
    invariant: 1,
    bug: "a pull takes every block for right",
    edits: [["protocol/checksums.ts", "return crc32(bytes) ===", "return true || crc32(bytes) ==="]],
    test: ["test/transfer/download-faults.test.ts", "a flipped bit"],
    failure: /weights\.bin.* to deeply equal/,
  },
  {
    invariant: 1,
    bug: "a plan's next page comes from whichever release is live",
    edits: [["server/core/plans/files.ts", "return { release: bound, after };", "return { release, after };"]],
    test: ["test/service/resolving.test.ts", "its cursor stays with its release"],
    failure: /AssertionError/,
  },
  {
    invariant: 1,
    bug: "a remembered plan is given again although its copies have changed",
    edits: [["server/core/plans/resolve.ts", " && last.stamp === state.stamp", ""]],
    test: ["test/service/resolving.test.ts", "is repeated from memory only until"],
    failure: /AssertionError/,
  },
  {
    invariant: 2,
    bug: "the check of a new copy does not compare its SHA-256",
    edits: [
      ["workers/check.ts", "if (blob.digest !== null && ", 'if (copy.state !== "checking" && blob.digest !== null && '],
    ],
    test: SEQUENCES,
    failure: /Invariant 2: .* became ready with wrong bytes/,
  },
  {
    invariant: 2,
    bug: "a tag is compared and moved without the account's lock",
    edits: [["server/core/models/changes.ts", "await lockAccount(tx, accountId);", ""]],
    test: [RACES, "two moves of a tag"],
    failure: /expected \[ undefined, undefined \] to deeply equal \[ undefined, 'tag_moved' \]/,
  },
  {
    invariant: 3,
    bug: "a directory store keeps a completed upload, whose URL then writes through to the object",
    edits: [
      ["server/stores/directory.ts", "await this.abortUploads(upload.key);", ""],
      [
        "server/stores/directory.ts",
        "await rename(draft, join(this.#partsOf(upload), String(part)));",
        "await writeFile(join(this.#partsOf(upload), String(part)), await readFile(draft));",
      ],
    ],
    test: [RACES, "an upload URL that is replayed"],
    failure: /the bytes of a: expected false/,
  },
  {
    invariant: 4,
    bug: "a discarded copy is deleted with no wait",
    edits: [["server/core/copies/states.ts", "fromNow(ctx.configuration.policy.deleteAfterMs)", "fromNow(0)"]],
    test: SEQUENCES,
    failure: /Invariant 4: .* while a URL for it/,
  },
  {
    invariant: 5,
    bug: 'a publish is told "already have it" without the blob\'s lock',
    edits: [["server/core/uploads/manifest.ts", '.for("share")', ""]],
    test: [RACES, "is never taken back"],
    failure: /to match object \{ state: 'published' \}/,
  },
  {
    invariant: 5,
    bug: "a release pins its blobs without their locks",
    edits: [["server/core/volumes/pins.ts", 'await lockBlobs(tx, blobIds, "keep");', ""]],
    test: [RACES, "a pin against eviction"],
    failure: /to deeply equal \[ 'volume_full'/,
  },
  {
    invariant: 6,
    bug: "eviction takes pinned replicas",
    edits: [
      ["schema/blobs.ts", " and coalesce(pinned_by, 'previous') = 'previous'", ""],
      ["server/core/volumes/eviction.ts", "space.own + space.pinned + incoming.size", "space.own + incoming.size"],
    ],
    test: SEQUENCES,
    failure: /Invariant 6: .* while it was pinned/,
  },
  {
    invariant: 6,
    bug: "eviction takes a replica whose home copy is damaged",
    edits: [["server/core/volumes/eviction.ts", "bool_or(state = 'ready') and not bool_or(state = 'damaged')", "true"]],
    test: ["test/service/capacity.test.ts", "the last good copy is never evicted"],
    failure: /AssertionError/,
  },
  {
    invariant: 7,
    bug: "a copy's row goes although the store failed to delete its object",
    edits: [["workers/collect.ts", "await store.delete(key);", "await store.delete(key).catch(() => {});"]],
    test: ["test/model/repairs.test.ts", "a store that fails to delete loses no row"],
    failure: /expected \[\] to deeply equal \[ 'deleting' \]/,
  },
  {
    invariant: 8,
    bug: "a step commits without checking its lease",
    edits: [["workers/runner/run-step.ts", "if (!(await renew(tx, job)))", "if (false)"]],
    test: [RACES, "that another has taken"],
    failure: /what the sleeper changed/,
  },
  {
    invariant: 8,
    bug: "the check of a new copy asks the store from inside its transaction",
    edits: [
      [
        "workers/check.ts",
        "acceptCopy(ctx, tx, placed, blockSums)",
        "completeCopy(ctx, placed).then(() => acceptCopy(ctx, tx, placed, blockSums))",
      ],
    ],
    test: SEQUENCES,
    failure: /Invariant 8: .* inside a transaction/,
  },
  {
    invariant: 9,
    bug: "a job whose runner has crashed is never taken again",
    edits: [
      [
        "workers/runner/leases.ts",
        "due_at from jobs where ${IS_IN_LANE} and due_at <= now()",
        "due_at from jobs where ${IS_IN_LANE} and lease is null and due_at <= now()",
      ],
    ],
    test: SEQUENCES,
    failure: /Invariant 9/,
  },
  {
    invariant: 10,
    bug: "an endpoint is looked up in every account",
    edits: [["server/core/plans/endpoint-states.ts", 'e.account_id = asked."accountId" and ', ""]],
    test: ["test/service/access.test.ts", "accounts share nothing"],
    failure: /instead of rejecting/,
  },
  {
    invariant: 10,
    bug: "the standby's earliest state of a key counts, so a revoked key works in an outage",
    edits: [
      [
        "server/core/standby/reading.ts",
        "if (name && name.madeAt > (latest.get(name.subject)?.madeAt ?? 0))",
        "if (name)",
      ],
    ],
    test: ["test/servers/standby.test.ts", "sees revocations and rollbacks"],
    failure: /to deeply equal|to be 'rel-/,
  },
  {
    invariant: 1,
    bug: "a process prefers the standby to the rollback that it has seen",
    edits: [["server/core/standby/reading.ts", "last.seenAt > latest.madeAt", "false"]],
    test: ["test/servers/standby.test.ts", "what the global store missed"],
    failure: /to deeply equal/,
  },
  {
    invariant: 10,
    bug: "a worker key is given a delta against a version that it may not read",
    edits: [["server/core/plans/resolve.ts", 'caller.role === "worker" ? undefined : "any"', '"any"']],
    test: ["test/servers/deltas.test.ts", "a nudged version has a delta"],
    failure: /to deeply equal \[ 2, undefined \]/,
  },
  {
    invariant: 10,
    bug: "a worker key reads any model of its account",
    edits: [["server/core/plans/resolve.ts", "if (!served && ", "if (false && "]],
    test: ["test/service/access.test.ts", "a worker key reads the versions that its endpoint serves"],
    failure: /instead of rejecting/,
  },
  {
    invariant: 10,
    bug: "a fill's ticket works for the workers of any endpoint",
    edits: [["server/core/plans/fill-tickets.ts", "accountId, endpointId ?? null, body", "accountId, body"]],
    test: ["test/servers/behind-fills.test.ts", "a ticket works only for its own account and endpoint"],
    failure: /expected 200 to be 404/,
  },
];

/**
 * A file's text with an edit made.
 * @param {string} text
 * @param {PlantedBug["edits"][number]} edit
 * @returns {string}
 */
export function planted(text, [file, right, wrong]) {
  const pieces = text.split(right);
  if (pieces.length === 2) return pieces.join(wrong);
  throw new Error(
    `${file} has ${JSON.stringify(right)} ${pieces.length - 1} times. Bring tools/planted-bugs.mjs up to date.`,
  );
}
