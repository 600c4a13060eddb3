import { z } from "zod";
import { MAX_LIST_LENGTH } from "../limits.ts";
import { KEY_ROLES, TIERS } from "../names.ts";
import { Text } from "./common.ts";

export const Identity = z.object({
  account: z.string(),
  name: z.string(),
  role: z.enum([...KEY_ROLES, "operator"]),
  endpoint: z.string().optional(),
});
export type Identity = z.infer<typeof Identity>;

export const Account = z.strictObject({ name: Text });
export type Account = z.infer<typeof Account>;

export const KeyRequest = z.strictObject({
  name: Text,
  role: z.enum(KEY_ROLES),
  endpoint: Text.optional().describe("The one endpoint that a worker key serves"),
  read: z
    .array(Text)
    .max(MAX_LIST_LENGTH)
    .optional()
    .describe("Places, as vol://VOLUME/PATH, that a worker key may read"),
  write: z.array(Text).max(MAX_LIST_LENGTH).optional().describe("Places that it may also write and delete in"),
  account: Text.optional().describe("Another account; for the operator only"),
});
export type KeyRequest = z.infer<typeof KeyRequest>;

export const NewKey = Identity.extend({ key: z.string(), accessKeyId: z.string(), secretAccessKey: z.string() });
export type NewKey = z.infer<typeof NewKey>;

export const Region = z.object({ name: z.string(), tiers: z.array(z.enum(TIERS)), near: z.array(z.string()) });
export type Region = z.infer<typeof Region>;
