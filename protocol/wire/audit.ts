import { z } from "zod";
import { AccountQuery, Milliseconds } from "./accounts.ts";
import { PageQuery, Text, Time } from "./common.ts";

export const AuditQuery = PageQuery.extend({
  ...AccountQuery.shape,
  cursor: z
    .string()
    .regex(/^\d{1,15}$/, "must be one that a page gave")
    .optional(),
  subject: Text.optional().describe("A model, NAME:TAG, an endpoint, a key's name or a vol:// place"),
  action: Text.optional().describe("Such as tag.move, or tag for all that start so"),
  by: Text.optional().describe("The name or id of the key that made the change"),
  withinMs: z.coerce.number().pipe(Milliseconds.min(1)).optional().describe("Only the changes that are this recent"),
});
export type AuditQuery = z.infer<typeof AuditQuery>;

export const AuditEntry = z.object({
  at: Time,
  key: z.object({ id: z.string(), name: z.string() }).optional().describe("Left out if the service made the change"),
  action: z.string(),
  subject: z.string(),
  details: z.record(z.string(), z.unknown()),
});
export type AuditEntry = z.infer<typeof AuditEntry>;
