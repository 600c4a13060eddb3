import { resolve } from "node:path";
import { S3 } from "@aws-sdk/client-s3";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { scratch } from "./files.ts";
import { succeed } from "./processes.ts";

/** A new key's pair, with the SDK's client and the variables that other clients read. */
export async function s3Access({ url, client }, request = { role: "write" }, region = "eu-1") {
  const { key, accessKeyId, secretAccessKey } = await client.createKey({ name: "s3", ...request });
  const settings = {
    endpoint: url,
    region,
    forcePathStyle: true,
    maxAttempts: 1,
    credentials: { accessKeyId, secretAccessKey },
  };
  const env = {
    PATH: process.env.PATH,
    HOME: scratch(),
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    AWS_DEFAULT_REGION: region,
    AWS_REGION: region,
    AWS_ENDPOINT_URL: url,
    AWS_EC2_METADATA_DISABLED: "true",
    S3_ENDPOINT_URL: url,
    RCLONE_CONFIG_WS_TYPE: "s3",
    RCLONE_CONFIG_WS_PROVIDER: "Other",
    RCLONE_CONFIG_WS_ENV_AUTH: "true",
    RCLONE_CONFIG_WS_ENDPOINT: url,
    HF_ENDPOINT: `${url}/hub/r/${region}`,
    HF_TOKEN: key,
    HF_HUB_DISABLE_TELEMETRY: "1",
  };
  return {
    key,
    accessKeyId,
    secretAccessKey,
    env,
    s3: new S3(settings),
    s3With: (more) => new S3({ ...settings, ...more }),
  };
}

export async function bytesOf(reply) {
  return Buffer.from(await (await reply).Body.transformToByteArray());
}

/** Runs a script of `test/clients` in one of the Python environments, and gives the JSON that it prints. */
export async function python(environment, script, args, env) {
  return JSON.parse(
    await succeed(`${PYTHON_ENVIRONMENTS[environment]}/bin/python`, [resolve("test/clients", script), ...args], {
      env,
    }),
  );
}
