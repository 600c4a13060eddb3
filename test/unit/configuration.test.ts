// biome-ignore-all lint/suspicious/noTemplateCurlyInString: this is how the configuration names a variable
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseConfiguration } from "../../server/core/configuration/parse.ts";
import { orderSources, searchAreaOf } from "../../server/core/copies/routing.ts";
import { loadConfiguration } from "../../server/runtimes/node/settings.ts";
import { scratch } from "../support/files.ts";

const CLEAN = `[stores.origin]
url = "s3://weights/optional/prefix"
endpoint_url = "http://127.0.0.1:9000"
access_key_id = "id"
secret_access_key = "\${SECRET}"

[stores.bucharest]
region = "EU-RO-1"
url = "file:///mnt/cache"

[stores.amsterdam]
region = "EU-NL-1"
url = "file:///mnt/nl"

[stores.kansas]
region = "US-KS-2"
url = "file:///mnt/ks"

[regions.EU-RO-1]
near = ["EU-NL-1"]

[policy]
url_lifetime = "1h"
`;
const ENVIRONMENT = { SECRET: 'top"\\secret' };
const clean = parseConfiguration(CLEAN, ENVIRONMENT);

test("variables are filled in as they are, nearness goes both ways, and the policy has defaults", () => {
  expect(clean.stores.get("origin").location).toMatchObject({
    prefix: "optional/prefix/",
    credentials: { secretAccessKey: ENVIRONMENT.SECRET },
  });
  expect(clean.regions.map(({ near }) => near)).toEqual([["EU-NL-1"], ["EU-RO-1"], []]);
  expect(clean.policy).toMatchObject({ urlLifetimeMs: 3600_000, deleteAfterMs: 7200_000, allowPrivateBuckets: false });
});

test.each([
  ["a BOM and CRLF", `\uFEFF${CLEAN.replaceAll("\n", "\r\n")}`],
  ["UTF-16", Buffer.from(`\uFEFF${CLEAN}`, "utf16le")],
  ["trailing slashes", CLEAN.replace(':9000"', ':9000/"').replace('prefix"', 'prefix/"')],
  [
    "regions in another case",
    CLEAN.replace("regions.EU-RO-1", "regions.eu-ro-1").replace('["EU-NL-1"]', '[" eu-nl-1"]'),
  ],
  ["spaces in a duration", CLEAN.replace('"1h"', '"60 M"')],
])("a file with %s reads as the clean one", async (_, content) => {
  const file = join(scratch(), "warmstart.toml");
  writeFileSync(file, content);
  expect(
    await loadConfiguration({ config: file, data: "", environment: { SECRET: `${ENVIRONMENT.SECRET}\n` } }),
  ).toEqual(clean);
});

test.each([
  ["[policy]", "[polcy]", 'Did you mean "policy"?'],
  ["endpoint_url", "endpoint", 'stores.origin has an unknown key "endpoint"'],
  ['url = "file:///mnt/nl"', "", "stores.amsterdam.url is missing"],
  ["${SECRET}", "${UNSET}", "reads the variable UNSET, which is not set"],
  ['["EU-NL-1"]', '["EU-NL-2"]', 'Did you mean "EU-NL-1"?'],
  ["[policy]", "[regions.US-KS-3]\n[policy]", 'Did you mean "US-KS-2"?'],
  ['"1h"', '"2h"', "must be longer than url_lifetime"],
  ['"1h"', '"soon"', 'policy.url_lifetime: "soon" is not a duration'],
  ['region = "US-KS-2"', "", "both origin and kansas have no region"],
  ['region = "US-KS-2"', 'region = "eu-ro-1"', "second standard store in EU-RO-1"],
  ["file:///mnt/ks", "/mnt/ks", "file:///absolute/path"],
  ["http://127", "127", "starts with http://"],
  ['"id"', "hunter2 unquoted", "line 4 is not valid TOML"],
])("with %j changed to %j, the error says %j, and quotes no secret", (from, to, text) => {
  const attempt = () =>
    parseConfiguration(
      CLEAN.replace(from, () => to),
      ENVIRONMENT,
    );
  expect(attempt).toThrow(
    expect.toSatisfy(({ message, hint }) => `${message} ${hint}`.includes(text) && !message.includes("hunter2")),
  );
});

test("sources go by own region, near regions, then home, with a store that is down last and far ones never", () => {
  const copies = ["kansas", "origin", "amsterdam", "removed", "bucharest"].map((store) => ({
    store,
    isAtHome: store === "origin",
  }));
  const order = (region, down = []) => orderSources(clean, region, down, copies).map(({ store }) => store);
  expect(order(clean.regions[0])).toEqual(["bucharest", "amsterdam", "origin"]);
  expect(order(clean.regions[0], ["bucharest"])).toEqual(["amsterdam", "origin", "bucharest"]);
  expect(order(undefined)).toEqual(["origin"]);
});

test("the copies that a resolve leaves in the database are those that no source would come from", () => {
  const stores = [...clean.stores.keys()];
  expect(searchAreaOf(clean, clean.regions[0], []).stores).not.toContain("kansas");
  for (const region of [undefined, ...clean.regions]) {
    for (const home of stores) {
      const reach = searchAreaOf(clean, region, [{ id: `volume on ${home}` }]);
      const all = stores.map((store) => ({ store, isAtHome: store === home }));
      for (const copies of [all, ...all.map((copy) => [copy])]) {
        const near = copies.filter(
          ({ store }) => reach.stores.includes(store) || reach.homeIds.includes(`volume on ${store}`),
        );
        expect(orderSources(clean, region, [], near)).toEqual(orderSources(clean, region, [], copies));
      }
    }
  }
});
