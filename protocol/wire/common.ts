import { z } from "zod";
import { PAGE_FILES } from "../limits.ts";

/** Text that Postgres can hold. */
export const Text = z
  .string()
  .max(2048)
  .refine((text) => !text.includes("\0") && text.isWellFormed(), "must be valid Unicode, with no NUL");
export const Globs = z.array(Text.min(1).max(256)).max(100);
export const Bytes = z.int().nonnegative();
export const Digest = z.string().regex(/^[0-9a-f]{64}$/, "must be 64 hex digits");
export const Time = z.iso.datetime();
export const Labels = z.record(Text.min(1).max(128), Text);
export const FileKind = z.enum(["file", "pack"]);

export const PageQuery = z.object({
  cursor: Text.optional(),
  limit: z.coerce.number().int().min(1).max(PAGE_FILES).default(PAGE_FILES),
});
export type PageQuery = z.infer<typeof PageQuery>;

/** One page of a list. `cursor`, where there is one, asks for the next. */
export interface Page<T> {
  items: T[];
  cursor?: string;
}

export function pageOf<T>(item: z.ZodType<T>): z.ZodType<Page<T>> {
  return z.object({ items: z.array(item), cursor: z.string().optional() });
}

export const ProblemBody = z
  .object({ title: z.string(), status: z.int(), detail: z.string(), code: z.string(), hint: z.string().optional() })
  .meta({ id: "Problem" });
