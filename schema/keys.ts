import { index, integer, jsonb, pgTable, text, uuid } from "drizzle-orm/pg-core";
import type { KeyRole } from "../protocol/names.ts";
import type { Scope } from "../protocol/wire/accounts.ts";
import { accounts } from "./accounts.ts";
import { createdAt, id, idOf, time } from "./columns.ts";
import { endpoints } from "./endpoints.ts";

/** A folder or a file on a volume that a worker key or a scoped key may use. To write there is also to read. */
export interface PrefixGrant {
  volumeId: string;
  path: string;
  access: "read" | "write";
}

export const keys = pgTable(
  "keys",
  {
    id: id(),
    accountId: idOf(() => accounts.id),
    name: text().notNull(),
    role: text().$type<KeyRole>().notNull(),
    /** Set for a worker key, and for no other. */
    endpointId: uuid().references(() => endpoints.id, { onDelete: "cascade" }),
    grants: jsonb().$type<PrefixGrant[]>().notNull().default([]),
    /** Set for a write key that may change only some things. */
    scope: jsonb().$type<Scope>(),
    /** Requests a second, in place of the policy's. */
    rateLimit: integer(),
    /** The access key id of the key that made it, or `operator`. */
    madeBy: text().notNull().default("operator"),
    expiresAt: time(),
    /** The row stays, so that the key's holder is told why it fails. */
    revokedAt: time(),
    /** SHA-256 of the bearer key. Keys are random, so a slow hash would add nothing. */
    hash: text().notNull().unique(),
    /** Also the id by which people and the audit log name the key. It is no secret. */
    accessKeyId: text().notNull().unique("keys_access_key_id_unique"),
    sealedSecret: text().notNull(),
    createdAt: createdAt(),
  },
  (key) => [index("keys_by_endpoint").on(key.endpointId), index("keys_by_name").on(key.accountId, key.name)],
);

/** When each key was last used, to the minute. It is apart from `keys` so that noting a use locks no key. */
export const keyUses = pgTable("key_uses", {
  keyId: uuid()
    .primaryKey()
    .references(() => keys.id, { onDelete: "cascade" }),
  usedAt: time().notNull(),
});
