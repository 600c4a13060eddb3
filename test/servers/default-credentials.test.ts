import { randomBytes } from "node:crypto";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { AssumeRoleCommand, STSClient } from "@aws-sdk/nested-clients/sts";
import { stringify } from "smol-toml";
import { expect, inject, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { sleep } from "../../protocol/waiting.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { folderWith, IN_PARTS, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { CREDENTIALS } from "../support/servers.ts";
import { callApi } from "../support/service.ts";

/** MinIO's shortest session is 15 minutes. These claim less, and the proxy holds them to it. */
const SESSION_MS = 8000;

const queryOf = (url) => new URL(url, "http://store").searchParams;
const tokenOf = (url) => queryOf(url).get("X-Amz-Security-Token");
const endOf = (url) =>
  Date.parse(
    queryOf(url)
      .get("X-Amz-Date")
      .replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"),
  ) +
  1000 * queryOf(url).get("X-Amz-Expires");

/** Keeps a file supplied with new sessions from MinIO's STS, as a sidecar does, and notes when each ends. */
function keepIssuing(file, ends) {
  const sts = new STSClient({ endpoint: inject("shared").minio, region: "us-east-1", credentials: { ...CREDENTIALS } });
  let isOver = false;
  const issuing = (async () => {
    for (; !isOver; await sleep(500)) {
      const role = { RoleArn: "arn:minio:iam:::role/any", RoleSessionName: "test", DurationSeconds: 900 };
      const { Credentials } = await sts.send(new AssumeRoleCommand(role));
      const Expiration = new Date(Date.now() + SESSION_MS);
      ends.set(Credentials.SessionToken, Expiration.getTime());
      writeFileSync(`${file}.new`, JSON.stringify({ Version: 1, ...Credentials, Expiration }));
      renameSync(`${file}.new`, file);
    }
  })();
  return () => {
    isOver = true;
    return issuing;
  };
}

test("a store signs with the default chain's sessions, renews them, and no URL claims to outlive one", async () => {
  const { config, tables, environment, proxies, stop } = await createInstallation({ regions: [] });
  onTestFinished(stop);
  const { access_key_id, secret_access_key, ...keyless } = tables.stores.global;
  writeFileSync(config, stringify({ stores: { global: { ...keyless, credentials: "default" } } }));
  const [session, profile] = ["session.json", "profile"].map((name) => join(scratch(), name));
  writeFileSync(profile, `[default]\ncredential_process = cat ${session}\n`);
  const aws = { AWS_CONFIG_FILE: profile, AWS_EC2_METADATA_DISABLED: "true" };
  const ends = new Map();
  const expired = ({ url, headers }) =>
    ends.get(tokenOf(url) ?? headers["x-amz-security-token"]) > Date.now() ? undefined : { status: 400 };
  proxies.global.rule = expired;

  const { stdout } = await cliWith({ ...environment, ...aws }).run(["doctor", "--config", config, "--json"]);
  expect(JSON.parse(stdout).checks.find(({ store }) => store)).toMatchObject({
    status: "failed",
    detail: expect.stringContaining("default credential chain"),
    fix: expect.stringContaining("role"),
  });

  const stopIssuing = keepIssuing(session, ends);
  onTestFinished(stopIssuing);
  await until("there is a session", () => ends.size > 0);
  const server = await serve(["--config", config], { ...environment, ...aws });
  onTestFinished(() => server.stop());
  const client = new Warmstart({ url: server.url, key: OPERATOR_KEY, environment: { HOME: scratch() } });
  const weights = randomBytes(IN_PARTS);
  await client.publish(folderWith({ weights }), "acme/m");
  await client.deploy("chat", { models: ["acme/m"] });
  const resolve = () => callApi(server.url, OPERATOR_KEY, "POST", "/endpoints/chat/resolve", {});
  const plan = await until("it is live", async () => (await resolve()).body.files && (await resolve()).body);
  const first = plan.files[0].sources[0].url;
  expect(Date.parse(plan.expiresAt)).toBe(endOf(first));
  expect(endOf(first)).toBeLessThanOrEqual(ends.get(tokenOf(first)));

  // Every read that begins during the first session is held up until its own session has ended.
  proxies.global.rule = (seen) =>
    seen.path === new URL(first).pathname && Date.now() < ends.get(tokenOf(first))
      ? { before: () => sleep(ends.get(tokenOf(seen.url)) - Date.now()), status: 400 }
      : expired(seen);
  const variables = { WARMSTART_URL: server.url, WARMSTART_KEY: OPERATOR_KEY };
  await Promise.all(
    ["TypeScript", "Python"].map(async (puller) => {
      const dir = scratch();
      await cliWith(variables, puller).json(["pull", dir, "--endpoint", "chat"]);
      expect(readFileSync(join(dir, "weights"))).toEqual(weights);
    }),
  );
  const redirect = await fetch(`${server.url}/hub/acme/m/resolve/main/weights`, {
    headers: { authorization: `Bearer ${OPERATOR_KEY}` },
  });
  expect([redirect.status, tokenOf(redirect.url) === tokenOf(first)]).toEqual([200, false]);
  expect((await fetch(first)).status).toBe(400);
  const signed = proxies.global.requests.filter(({ url }) => tokenOf(url));
  expect(signed.some(({ url }) => url.includes("partNumber"))).toBe(true);
  expect(signed.filter(({ url }) => endOf(url) > ends.get(tokenOf(url)))).toEqual([]);

  // With no new session there is an error, and never a dead URL.
  await stopIssuing();
  await sleep(Math.max(...ends.values()) - Date.now());
  expect((await resolve()).status).toBe(503);
  for (const token of ends.keys()) expect(server.output()).not.toContain(token);
});
