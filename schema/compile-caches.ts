import { index, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import { blobs } from "./blobs.ts";
import { createdAt, idOf } from "./columns.ts";
import { releases } from "./endpoints.ts";
import { uploads } from "./uploads.ts";

/** What a release's workers have compiled, one archive for each kind of worker. It is cache, so no record has it. */
export const compileCaches = pgTable(
  "compile_caches",
  {
    releaseId: text()
      .notNull()
      .references(() => releases.id),
    /** The worker's hash of all that its compiled code depends on. The service only compares it. */
    fingerprint: text().notNull(),
    blobId: idOf(() => blobs.id),
    /** Set while it is being saved, which keeps other workers from saving theirs. */
    uploadId: uuid().references(() => uploads.id, { onDelete: "cascade" }),
    createdAt: createdAt(),
  },
  (cache) => [
    primaryKey({ name: "compile_caches_pk", columns: [cache.releaseId, cache.fingerprint] }),
    index("compile_caches_by_blob").on(cache.blobId),
    index("compile_caches_by_upload").on(cache.uploadId),
  ],
);
