import { z } from "zod";
import { FILE_KINDS } from "../checksums.ts";
import { messageOf } from "../errors.ts";
import { withoutBraces } from "../globs.ts";
import * as limits from "../limits.ts";

/** Text that Postgres can hold. */
export const Text = z
  .string()
  .max(limits.MAX_TEXT_LENGTH)
  .refine((text) => !text.includes("\0") && text.isWellFormed(), "must be valid Unicode, with no NUL");
export const Globs = z
  .array(Text.min(1).max(limits.MAX_GLOB_LENGTH, { abort: true }))
  .max(limits.MAX_LIST_LENGTH, { abort: true })
  // Some globs are stored, and first matched much later.
  .superRefine((globs, context) => {
    try {
      withoutBraces(globs);
    } catch (error) {
      context.addIssue(messageOf(error));
    }
  });
export const Bytes = z.int().nonnegative();
export const Digest = z.string().regex(/^[0-9a-f]{64}$/, "must be 64 hex digits");
export const Time = z.iso.datetime();
export const Labels = z
  .record(Text.min(1).max(limits.MAX_NAME_LENGTH), Text)
  .refine((labels) => Object.keys(labels).length <= limits.MAX_LABELS, `must be ${limits.MAX_LABELS} at most`)
  .meta({ maxProperties: limits.MAX_LABELS });
export const FileKind = z.enum(FILE_KINDS);
export const Strings = z.array(z.string());

/** An object that the OpenAPI description gives once, under this name. */
export function named<Shape extends z.ZodRawShape>(id: string, shape: Shape): z.ZodObject<Shape> {
  return z.object(shape).meta({ id });
}

/** The files of one request. More go in further requests. */
export function filesOf<T extends z.ZodType>(file: T): z.ZodArray<T> {
  return z.array(file).min(1).max(limits.PAGE_FILES);
}

export const PageQuery = z.object({
  cursor: Text.optional(),
  limit: z.coerce.number().int().min(1).max(limits.PAGE_FILES).default(limits.PAGE_FILES),
});
export type PageQuery = z.infer<typeof PageQuery>;

export const SearchQuery = PageQuery.extend({
  search: Text.optional().describe("Only those that have this text, in any case. No character in it is special"),
  count: z.stringbool().optional().describe("Also say how many there are, on all pages together"),
});
export type SearchQuery = z.infer<typeof SearchQuery>;

const Count = named("Count", {
  total: z.int(),
  more: z.boolean().describe("Counting stopped early, so there may be more than `total`"),
});
export type Count = z.infer<typeof Count>;

/** One page of a list. `cursor`, where there is one, asks for the next. */
export interface Page<T> {
  items: T[];
  cursor?: string;
  count?: Count;
}

export function pageOf<T>(item: z.ZodType<T>): z.ZodType<Page<T>> {
  return z.object({ items: z.array(item), cursor: z.string().optional() });
}

/** A search of a very long list looks at a part of it for each page. So a page may be short, or empty, and have a cursor. */
export function countedPageOf<T>(item: z.ZodType<T>): z.ZodType<Page<T>> {
  return z.object({ items: z.array(item), cursor: z.string().optional(), count: Count.optional() });
}

export const ProblemBody = named("Problem", {
  title: z.string(),
  status: z.int(),
  detail: z.string(),
  code: z.string(),
  hint: z.string().optional(),
  field: z.string().optional().describe("The field of the request that is wrong, where one is"),
  done: z.record(z.string(), z.unknown()).optional().describe("What was done before the failure, and stays done"),
});

/** The longest that a host's name can be. */
const MAX_WORKER_ID_LENGTH = 255;

export const WorkerId = Text.max(
  MAX_WORKER_ID_LENGTH,
  `must have at most ${MAX_WORKER_ID_LENGTH} characters, so set WARMSTART_WORKER to a shorter id`,
).describe("The worker's id, which decides whether it gets a canary. Without one it gets the live release");

/** Part of the answer to a change that takes a key or a release out of use. */
export const Withdrawal = z.object({
  notInStandby: z
    .string()
    .optional()
    .describe("Set, to a warning, if it would not yet outlast an outage of the database"),
});
export type Withdrawal = z.infer<typeof Withdrawal>;
