// The version that `--from` names.

import { badSource, messageOf } from "../../../protocol/errors.ts";
import type { Inherited } from "../../../protocol/formats/inspect.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import type { VersionFile } from "../../../protocol/wire/models.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import { type Api, at } from "../api.ts";
import { readRange } from "./ranges.ts";

export interface Base extends Inherited {
  files: (VersionFile & { location: string })[];
}

/** `ref` is `NAME@VERSION`. With none, the base has no files. */
export async function openBase(api: Api, ref: string | undefined): Promise<Base> {
  const files = ref === undefined ? [] : await api.list<VersionFile>(at`/models/${ref}/files`);
  return {
    files: files.map((file) => ({ ...file, location: `${ref}/${file.path}` })),
    async read({ path, size, location }, length) {
      if (length === 0) return Buffer.alloc(0);
      // A renewal counts as no pull.
      const body = { paths: [path], purpose: "renew" };
      const plan = await api.call<Plan>("POST", at`/models/${ref ?? ""}/resolve`, { body });
      const connections = new Connections();
      try {
        return await readRange(connections, plan.files[0], size, length);
      } catch (error) {
        throw badSource(
          `${location} could not be read from here, to check the index against its shards: ${messageOf(error)}.`,
          "Try again where the store can be reached, or pass --force.",
        );
      } finally {
        connections.close();
      }
    },
  };
}
