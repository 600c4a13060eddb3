import { jsonb, pgTable, text, uuid } from "drizzle-orm/pg-core";
import type { Weights } from "../protocol/wire/plans.ts";
import { blobs } from "./blobs.ts";

/** What the header of a safetensors or GGUF blob says. */
export const weightIndexes = pgTable("weight_indexes", {
  blobId: uuid()
    .primaryKey()
    .references(() => blobs.id, { onDelete: "cascade" }),
  summary: jsonb().$type<Weights>().notNull(),
  /** For safetensors, where each tensor is. It is JSON as text, since a name may hold what `jsonb` cannot. */
  tensors: text(),
});
