// One worker's start with its own key, by each of the three routes.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { S3ServiceException } from "@aws-sdk/client-s3";
import type { PullResult } from "../../client/library/pull/options.ts";
import { codeOf, messageOf } from "../../protocol/errors.ts";
import type { NewKey } from "../../protocol/wire/accounts.ts";
import { type Actor, s3With } from "./actor.ts";
import type { Member } from "./cluster.ts";
import { bytesOf, WEIGHTS } from "./contents.ts";
import { type Holdings, Violation } from "./ledger.ts";
import { checkFolder } from "./worker-operations.ts";

export interface Start {
  actor: Actor;
  of: Holdings;
  api: Member;
  key: NewKey;
}

/** Into an empty folder, so that it has nothing to fall back on. */
export async function pullCold({ actor, of, api, key }: Start): Promise<PullResult> {
  const folder = join(actor.folder, actor.dice.unique());
  const check = of.live.readValue();
  const pulled = await actor.clientWith(key.key, api).pull(folder, { region: of.region });
  await checkFolder(of, pulled, folder);
  check(pulled.models[0]?.version ?? "", pulled.degraded);
  await rm(folder, { recursive: true });
  return pulled;
}

function askHub({ of, api, key }: Start): Promise<Response> {
  const headers = { authorization: `Bearer ${key.key}` };
  return fetch(`${api.url}/hub/r/${of.region}/${of.name}/resolve/main/${WEIGHTS}`, { headers });
}

async function askS3({ of, api, key }: Start): Promise<Uint8Array | undefined> {
  const s3 = s3With(api, key);
  try {
    const { Body } = await s3.getObject({ Bucket: "models", Key: `${of.name}/main/${WEIGHTS}` });
    return await Body?.transformToByteArray();
  } finally {
    s3.destroy();
  }
}

/** For an endpoint that nobody is changing. */
export async function startByEveryRoute(start: Start): Promise<PullResult> {
  const pulled = await pullCold(start);
  const content = start.of.versions.get(pulled.models[0]?.version ?? "")?.manifest[WEIGHTS];
  const hub = await askHub(start);
  const routes = { Hub: new Uint8Array(await hub.arrayBuffer()), S3: await askS3(start) };
  if (!hub.ok) throw new Violation(`The Hub route answered ${hub.status}: ${hub.headers.get("x-error-message")}`);
  for (const [route, bytes] of Object.entries(routes)) {
    if (!content || !bytes || !bytesOf(content).equals(bytes))
      throw new Violation(`The ${route} route gave other bytes than the live release of ${start.of.name} has.`);
  }
  return pulled;
}

export async function checkIsRefused(start: Start): Promise<void> {
  const answerOf = (asked: Promise<unknown>): Promise<unknown> =>
    asked.then(
      () => "success",
      (error: unknown) =>
        error instanceof S3ServiceException ? error.$metadata.httpStatusCode : (codeOf(error) ?? messageOf(error)),
    );
  const { actor, api, key } = start;
  const native = await answerOf(actor.clientWith(key.key, api).resolve());
  const answers = [native, (await askHub(start)).status, await answerOf(askS3(start))].join(", ");
  if (answers !== "unauthorized, 401, 403")
    throw new Violation(`On the three routes of ${api.name}, a revoked key got ${answers}.`);
}
