// A release as the Hub's clients keep models in their cache, so that they find them there offline.

import { createHash } from "node:crypto";
import { type SQL, sql } from "drizzle-orm";
import { CRC_BYTES, digestOf } from "../../../protocol/checksums.ts";
import { DEFAULT_TAG } from "../../../protocol/names.ts";
import { TOP_PACK } from "../../../protocol/paths.ts";
import type { MountedVersion, PlanFile } from "../../../protocol/wire/plans.ts";
import type { Context } from "../context.ts";
import { asKnown } from "../models/visibility.ts";
import { type Entry, StandbyFiles } from "./standby-files.ts";

function folderOf(model: string): string {
  return `models--${model.replace("/", "--")}`;
}

/** The path that a file has in its model. */
export function outOfHubLayout(path: string): string {
  return path.split("/").slice(3).join("/");
}

export async function inHubLayout(
  accountId: string,
  models: MountedVersion[],
  files: SQL | StandbyFiles,
): Promise<SQL | StandbyFiles> {
  const folders = models.map(asKnown).map(({ model, version }) => `${folderOf(model)}/snapshots/${version}`);
  if (files instanceof StandbyFiles) {
    const moved = (entry: Entry): Entry[] => {
      const folder = folders[entry.mount] ?? "";
      const path = entry.path === TOP_PACK ? folder : `${folder}/${entry.path}`;
      return folders.indexOf(folder) === entry.mount ? [{ ...entry, path }] : [];
    };
    return files.arranged({ name: `hub ${folders}`, arrange: (entries) => entries.flatMap(moved) });
  }
  const snapshots = new Map(models.map((mount, at) => [folders[at], mount]));
  const lists = [...snapshots].map(
    ([folder, { model, version }]) => sql`
      select (${folder}::text || case when path = ${TOP_PACK} then '' else '/' || path end) collate "C" as path, kind, blob_id
      from version_files join versions v on v.id = version_id join models m on m.id = v.model_id
      where m.account_id = ${accountId} and m.name = ${model} and v.hash = ${version}`,
  );
  return sql.join(lists, sql` union all `);
}

/** The files that say which version `main` and each followed tag are. */
export function refsOf({ crc32 }: Context, models: MountedVersion[]): PlanFile[] {
  const named = [...models.toReversed().map((mount) => ({ ...mount, tag: DEFAULT_TAG })), ...models];
  const refs = new Map(
    named.flatMap(({ model, tag, version }) => (tag ? [[`${folderOf(model)}/refs/${tag}`, Buffer.from(version)]] : [])),
  );
  return [...refs].map(([path, bytes]) => {
    const sum = Buffer.alloc(CRC_BYTES);
    sum.writeUInt32BE(crc32(bytes));
    const digest = digestOf(bytes.length, createHash("sha256").update(bytes).digest());
    const inline = bytes.toString("base64");
    return { path, kind: "file", size: bytes.length, digest, crc32: sum.toString("base64"), sources: [], inline };
  });
}
