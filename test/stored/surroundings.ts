// What the maker of a fixture and its test have in common. Released fixtures depend on the ports and the stores' names.

import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { S3 } from "@aws-sdk/client-s3";
import { stringify } from "smol-toml";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { succeed } from "../support/processes.ts";

/**
 * A webhook's URL is sealed, and a worker's disk knows its service by a hash of the URL, so neither can be changed
 * afterwards. Both ports are above those of `freePort`, and below those that Linux hands out.
 */
export const PORTS = { service: 32_100, receiver: 32_101 };
export const SERVICE_URL = `http://127.0.0.1:${PORTS.service}`;
export const PYTHON = `${PYTHON_ENVIRONMENTS.clients}/bin/python`;

/** The stores that `serve` has by default. */
export function foldersIn(data) {
  const store = (name, region) => [name, { url: pathToFileURL(join(data, "stores", name)).href, region }];
  return Object.fromEntries([store("global"), store("eu-1", "eu-1"), store("us-1", "us-1")]);
}

/** The receiver and the user's bucket are on loopback. */
export function configuration(stores, policy = {}) {
  return stringify({ stores, policy: { allow_private_buckets: true, ...policy } });
}

export function s3For(endpoint, { accessKeyId, secretAccessKey }) {
  return new S3({ endpoint, region: "eu-1", forcePathStyle: true, credentials: { accessKeyId, secretAccessKey } });
}

const FOLLOWERS = {
  TypeScript: `
import { Warmstart } from "${pathToFileURL(resolve("dist/client.js"))}";
for await (const update of new Warmstart().follow(process.argv[1], { endpoint: "tuning", region: "eu-1" })) {
  const names = [];
  for await (const { name } of update.tensors()) names.push(name);
  console.log(JSON.stringify({ ...update, names: names.sort() }));
  break;
}`,
  Python: `
import json, sys, warmstart
for update in warmstart.follow(sys.argv[1], endpoint="tuning", region="eu-1"):
    print(json.dumps({**update.result, "names": sorted(name for name, _ in update.tensors())}))
    break`,
};

const FETCHER = `
import sys, warmstart
with warmstart.fetch("model.safetensors", sys.argv[1], endpoint="tuning", region="eu-1", max_age=0):
    pass`;

/** Runs a client's follower until its first update. Gives that, with the `names` of its tensors. */
export async function followOnce(client, dir, env) {
  const [program, ...flags] = client === "Python" ? [PYTHON, "-c"] : [process.execPath, "--input-type=module", "-e"];
  return JSON.parse(await succeed(program, [...flags, FOLLOWERS[client], dir], { env }));
}

export function fetchOnce(dir, env) {
  return succeed(PYTHON, ["-c", FETCHER, dir], { env });
}
