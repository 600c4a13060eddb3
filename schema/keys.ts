import { index, jsonb, pgTable, text, uuid } from "drizzle-orm/pg-core";
import type { KeyRole } from "../protocol/names.ts";
import { accounts } from "./accounts.ts";
import { createdAt, id } from "./columns.ts";
import { endpoints } from "./endpoints.ts";

/** A folder or a file on a volume that a worker key may use. To write there is also to read. */
export interface PrefixGrant {
  volumeId: string;
  path: string;
  access: "read" | "write";
}

export const keys = pgTable(
  "keys",
  {
    id: id(),
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    name: text().notNull(),
    role: text().$type<KeyRole>().notNull(),
    /** Set for a worker key, and for no other. */
    endpointId: uuid().references(() => endpoints.id, { onDelete: "cascade" }),
    grants: jsonb().$type<PrefixGrant[]>().notNull().default([]),
    /** SHA-256 of the bearer key. Keys are random, so a slow hash would add nothing. */
    hash: text().notNull().unique(),
    accessKeyId: text().notNull().unique("keys_access_key_id_unique"),
    sealedSecret: text().notNull(),
    createdAt: createdAt(),
  },
  (key) => [index("keys_by_endpoint").on(key.endpointId)],
);
