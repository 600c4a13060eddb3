import { writeFileSync } from "node:fs";
import { stringify } from "smol-toml";
import { expect, test } from "vitest";
import { parseConfiguration } from "../../server/core/configuration/parse.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { ownService } from "../support/service.ts";

test("Runpod's catalog says of a data center what the configuration does, and filters by it", async () => {
  const installation = await createInstallation({ direct: true, directories: true });
  const withFacts = (facts) => stringify({ ...installation.tables, regions: { "EU-1": facts } });
  expect(() => parseConfiguration(withFacts({ continent: "Atlantis" }), {})).toThrow("continent must be one of");
  writeFileSync(
    installation.config,
    withFacts({ continent: "europe", compliance: ["GDPR", "HIPAA"], global_network: true }),
  );
  const { url } = await ownService({ installation });
  const get = (rest) =>
    fetch(`${url}/v2/catalog/datacenters${rest}`, { headers: { authorization: `Bearer ${OPERATOR_KEY}` } });

  const common = { networkVolumeTypes: ["STANDARD"] };
  const eu = {
    ...common,
    id: "eu-1",
    name: "eu-1",
    region: "EUROPE",
    compliance: ["GDPR", "HIPAA"],
    globalNetwork: true,
  };
  const us = { ...common, id: "us-1", name: "us-1", region: "UNKNOWN", compliance: [], globalNetwork: false };
  expect(await (await get("/Eu-1?include=GPU_AVAILABILITY")).json()).toEqual(eu);
  for (const [query, expected] of Object.entries({
    "": [eu, us],
    "regions=ASIA,EUROPE": [eu],
    "compliance=HIPAA,GDPR": [eu],
    "compliance=GDPR,ITAR": [],
    "globalNetwork=false&limit=1": [us],
    "networkVolumeTypes=STANDARD,HIGH_PERFORMANCE": [],
  }))
    expect((await (await get(`?${query}`)).json()).dataCenters, query).toEqual(expected);
  expect([(await get("/mars-1")).status, (await get("?regions=MARS")).status]).toEqual([404, 422]);
});
