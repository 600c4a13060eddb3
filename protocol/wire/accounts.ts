import { z } from "zod";
import { MAX_RATE_LIMIT } from "../keys.ts";
import { MAX_LIST_LENGTH } from "../limits.ts";
import { KEY_ROLES, TIERS } from "../names.ts";
import { Globs, SearchQuery, Strings, Text, Time, Withdrawal } from "./common.ts";

/** Up to a century. */
export const Milliseconds = z
  .int()
  .min(0)
  .max(36_500 * 86_400_000, "must be 100 years at most");
const RateLimit = z.int().min(1).max(MAX_RATE_LIMIT).describe("Requests a second, in each process");
const Places = z.array(Text).max(MAX_LIST_LENGTH).optional();

export const Scope = z.strictObject({ models: Globs, tags: Globs, endpoints: Globs });
export type Scope = z.infer<typeof Scope>;

export const ScopeRequest = Scope.partial().describe(
  "What a write key may change. Models alone bring all their tags, and tags alone are of any model",
);
export type ScopeRequest = z.infer<typeof ScopeRequest>;

export const AccountQuery = z.object({ account: Text.optional().describe("Another account; for the operator only") });
export type AccountQuery = z.infer<typeof AccountQuery>;

export const Identity = z.object({
  id: z.string().describe("The key's access key id, which is no secret, or `operator`"),
  account: z.string(),
  name: z.string(),
  role: z.enum([...KEY_ROLES, "operator"]),
  endpoint: z.string().optional(),
  scope: Scope.optional(),
  expiresAt: Time.optional(),
});
export type Identity = z.infer<typeof Identity>;

export const Account = z.strictObject({ name: Text });
export type Account = z.infer<typeof Account>;

export const KeyRequest = z.strictObject({
  name: Text,
  role: z.enum(KEY_ROLES),
  endpoint: Text.optional().describe("The one endpoint that a worker key serves"),
  read: Places.describe("Places, as vol://VOLUME/PATH, that a worker key may read"),
  write: Places.describe("Places that a worker or scoped key may also write and delete in"),
  scope: ScopeRequest.optional(),
  expiresInMs: Milliseconds.min(1).optional().describe("If left out, it expires when the key that makes it does"),
  rateLimit: RateLimit.optional(),
  ...AccountQuery.shape,
});
export type KeyRequest = z.infer<typeof KeyRequest>;

export const Key = Identity.omit({ account: true }).extend({
  role: z.enum(KEY_ROLES),
  state: z.enum(["active", "expired", "revoked"]),
  read: Strings.optional(),
  write: Strings.optional(),
  rateLimit: RateLimit.optional(),
  madeBy: z.string().describe("The id of the key that made it, or `operator`"),
  createdAt: Time,
  lastUsedAt: Time.optional().describe("To the minute. Left out if it has never been used"),
  revokedAt: Time.optional(),
});
export type Key = z.infer<typeof Key>;

export const KeyQuery = SearchQuery.extend({
  ...AccountQuery.shape,
  all: z.stringbool().optional().describe("Also the expired and revoked ones"),
});
export type KeyQuery = z.infer<typeof KeyQuery>;

export const ExpiryRequest = z.strictObject({ expiresInMs: Milliseconds });
export const RateLimitRequest = z.strictObject({ rateLimit: RateLimit.nullable() });

export const ChangedKey = Key.extend(Withdrawal.shape);
export type ChangedKey = z.infer<typeof ChangedKey>;

export const Revocation = ChangedKey.extend({
  made: z.array(Key).describe("The keys that it made: revoked with it on `cascade`, and otherwise still working"),
});
export type Revocation = z.infer<typeof Revocation>;

export const NewKey = Key.extend({
  account: z.string(),
  key: z.string(),
  accessKeyId: z.string(),
  secretAccessKey: z.string(),
});
export type NewKey = z.infer<typeof NewKey>;

export const Region = z.object({ name: z.string(), tiers: z.array(z.enum(TIERS)), near: Strings });
export type Region = z.infer<typeof Region>;

export const AuditQuery = SearchQuery.extend({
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
