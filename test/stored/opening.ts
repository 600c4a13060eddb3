// Unpacks a fixture, and runs this build's service on it.

import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PutObjectCommand } from "@aws-sdk/client-s3";
import { extract } from "tar";
import { expect, inject, onTestFinished } from "vitest";
import { bootId } from "../../client/library/pull/state.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, folderWith, pathsIn, scratch } from "../support/files.ts";
import { Receiver } from "../support/receiver.ts";
import { CREDENTIALS, createBucket, createDatabase, query, s3Client } from "../support/servers.ts";
import { configuration, foldersIn, PORTS } from "./surroundings.ts";

export const FIXTURES = "test/fixtures/stored";
const { postgres, minio } = inject("shared");

const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
const configFlags = (stores) => ["--config", join(folderWith({ config: configuration(stores) }), "config")];

/** One of a fixture's two installations, with what it is `expected` to hold. */
export async function unpacked(name, installation) {
  const root = scratch();
  const other = installation === "embedded" ? "./postgres/" : "./embedded/";
  await extract({ file: join(FIXTURES, name), cwd: root, filter: (path) => !path.startsWith(other) });
  const data = join(root, installation);
  const [files, expected] = [readJson(root, "files.json"), readJson(data, "expected.json")];
  const key = readFileSync(join(data, "operator.key"), "utf8").trim();
  return { root, data, key, files, expected, flags: configFlags(foldersIn(data)), environment: {} };
}

/** An offline start takes only a folder that is untouched, and flushed or of this boot. So this updates its stamps and its boot. */
export function restamp(dir) {
  const file = join(dir, ".warmstart/state.json");
  const state = JSON.parse(readFileSync(file, "utf8"), (key, entry) => {
    if (key === "unflushedIn") return bootId();
    if (!entry?.stamp?.includes(":")) return entry;
    const { size, mtimeNs, ctimeNs } = statSync(join(dir, entry.path), { bigint: true });
    return { ...entry, stamp: `${size}:${mtimeNs}:${ctimeNs}` };
  });
  writeFileSync(file, JSON.stringify(state));
}

export async function serving({ data, key, flags, environment }, ...more) {
  const server = await serve(["--data", data, ...flags, ...more], environment, PORTS.service);
  onTestFinished(() => server.stop());
  const variables = { WARMSTART_URL: server.url, WARMSTART_KEY: key };
  return { ...server, variables, cli: cliWith(variables) };
}

/** The stored webhook's receiver. It is started before any job can send to its port. */
export async function receiving({ expected }) {
  const receiver = await new Receiver().start(PORTS.receiver);
  onTestFinished(() => receiver.stop());
  return Object.assign(receiver, { secret: expected.webhook?.secret });
}

export async function expectPull(cli, flags, files, dir = scratch()) {
  const result = await cli.json(["pull", dir, "--verify", "sha256", ...flags]);
  expect(await contentsOf(dir)).toEqual(files);
  return result;
}

export function dumpOf({ data }) {
  // Lines that start with a backslash are for psql, and settings differ between versions of Postgres.
  return readFileSync(join(data, "database.sql"), "utf8").replace(/^(\\|SET \w+_timeout ).*$/gm, "");
}

export async function onPostgres(name) {
  const [fixture, DATABASE_URL] = [await unpacked(name, "postgres"), await createDatabase(postgres)];
  await query(DATABASE_URL, dumpOf(fixture));
  // An open upload would have expired.
  if (fixture.expected.upload) await query(DATABASE_URL, "update uploads set touched_at = now()");
  return { ...fixture, environment: { DATABASE_URL } };
}

/** Moves the objects to buckets, where their keys are the same. The parts of an open upload are no objects there. */
export async function inBuckets(fixture) {
  const s3 = s3Client(minio);
  const stores = {};
  for (const name of readdirSync(join(fixture.data, "stores"))) {
    const [Bucket, folder] = [await createBucket(minio), join(fixture.data, "stores", name)];
    for (const Key of pathsIn(folder).filter((path) => !path.startsWith("uploads/")))
      await s3.send(new PutObjectCommand({ Bucket, Key, Body: readFileSync(join(folder, Key)) }));
    stores[name] = {
      url: `s3://${Bucket}`,
      region: name === "global" ? undefined : name,
      endpoint_url: minio,
      access_key_id: CREDENTIALS.accessKeyId,
      secret_access_key: CREDENTIALS.secretAccessKey,
    };
  }
  s3.destroy();
  return { ...fixture, flags: configFlags(stores) };
}
