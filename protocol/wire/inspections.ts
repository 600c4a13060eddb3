import { z } from "zod";
import { MAX_FILE_BYTES } from "../limits.ts";
import { Bytes, filesOf, Globs, Strings, Text } from "./common.ts";

const Prefix = Text.default("").describe("What comes before a path, to name its file in a message");
/** An archive is read at both ends. */
const MOST_PIECES = 2;

export const FilesToInspect = z.strictObject({
  source: Prefix,
  inherited: z.boolean().optional().describe("They are files of `from`, which are only summarised"),
  files: filesOf(
    z.strictObject({
      path: Text,
      size: Bytes.max(MAX_FILE_BYTES),
      pieces: z
        .array(z.strictObject({ offset: Bytes, content: z.string().describe("In base64") }))
        .max(MOST_PIECES)
        .describe("At first none, and then the last range that was asked for at each offset"),
    }),
  ),
});
export type FilesToInspect = z.infer<typeof FilesToInspect>;

export const InspectedFiles = z.object({
  files: z
    .array(
      z.object({
        needs: z.object({ offset: Bytes, length: Bytes }).optional().describe("Ask again, with this range too"),
        summary: z.string().optional().describe("For the listing. Only weights and their indexes have one"),
        note: z.string().optional(),
      }),
    )
    .describe("In the order of the request"),
});
export type InspectedFiles = z.infer<typeof InspectedFiles>;

/** As text, since a version may have more files than a request may have values. */
const Listing = z.string().default("");

export const ListingToInspect = z.strictObject({
  source: Prefix,
  files: Listing.describe("For each file: its size, a space, its path and a NUL"),
  packed: Listing.describe("Likewise, the files in packs. Only folders that hold a file with a summary matter"),
  base: Prefix,
  inherited: Listing.describe("Likewise, the files of `from`"),
  summaries: z.record(z.string(), z.string()).default({}).describe("By path"),
  include: Globs.optional(),
  exclude: Globs.optional(),
  force: z.boolean().optional().describe("Refuse nothing, and only give hints"),
});
export type ListingToInspect = z.infer<typeof ListingToInspect>;

export const InspectedListing = z.object({
  needs: Strings.describe("Ask again, with the summaries of these inherited files too"),
  notes: Strings,
});
export type InspectedListing = z.infer<typeof InspectedListing>;
