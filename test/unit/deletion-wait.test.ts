import fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfiguration } from "../../server/core/configuration/parse.ts";
import { readGrant, signGrant } from "../../server/stores/directory-urls.ts";

const SECRET = "s".repeat(32);

test("a URL has expired once the wait before a deletion is over, however little longer that was set", () => {
  const upTo = (min, max) => fc.integer({ min, max });
  fc.assert(
    fc.property(upTo(1000, 10_000), upTo(1, 2000), upTo(0, 10_000), (lifetimeMs, marginMs, signedAt) => {
      const { policy } = parseConfiguration(
        `stores.global.url = "file:///store"
         policy = { url_lifetime = "${lifetimeMs}ms", delete_after = "${lifetimeMs + marginMs}ms" }`,
        {},
      );
      const url = signGrant(SECRET, { store: "global", key: "a" }, { origin: "http://service", signedAt, lifetimeMs });
      expect(() => readGrant([SECRET], new URL(url), signedAt + policy.deleteAfterMs)).toThrow("expired");
    }),
    { seed: 1 },
  );
});
