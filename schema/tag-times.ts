// When each file under a tag last changed, for the S3 API. Triggers write both tables as a tag or an endpoint switches.

import { sql } from "drizzle-orm";
import { index, pgTable, primaryKey, text, uniqueIndex, uuid } from "drizzle-orm/pg-core";
import { id, partOf, sortedText, time } from "./columns.ts";
import { endpoints } from "./endpoints.ts";
import { models } from "./models.ts";

/** The folder `MODEL/TAG/`: one for plain keys, and one for the workers of each endpoint that serves it. */
export const tagFolders = pgTable(
  "tag_folders",
  {
    id: id(),
    modelId: partOf(() => models.id),
    tag: sortedText().notNull(),
    endpointId: uuid().references(() => endpoints.id, { onDelete: "cascade" }),
    /** The hash of the version that it shows. Null once the endpoint's live release no longer has the tag. */
    version: text(),
    /** The time of the files that have no row in `tag_file_times`. */
    since: time().notNull(),
    switchedAt: time().notNull(),
  },
  (folder) => [
    uniqueIndex("tag_folders_by_tag").on(folder.modelId, folder.tag, sql`coalesce(endpoint_id, model_id)`),
    index("tag_folders_by_endpoint").on(folder.endpointId),
  ],
);

/** Only the files that a switch has changed, so that a switch writes little. */
export const tagFileTimes = pgTable(
  "tag_file_times",
  {
    folderId: partOf(() => tagFolders.id),
    path: sortedText().notNull(),
    modifiedAt: time().notNull(),
  },
  (file) => [primaryKey({ name: "tag_file_times_pk", columns: [file.folderId, file.path] })],
);
