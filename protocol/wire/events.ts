import { z } from "zod";
import { PAGE_FILES } from "../limits.ts";
import { EVENT_ID } from "../names.ts";
import { Bytes, Globs, PageQuery, Strings, Text, Time } from "./common.ts";

const Models = z.array(
  z.object({ model: z.string(), version: z.string(), tag: z.string().optional(), subdir: z.string() }),
);
const OfRelease = z.object({ endpoint: z.string(), release: z.string(), models: Models });

/** Each type of event, and its `data`. */
const DATA = {
  "version.published": z.object({
    model: z.string(),
    version: z.string(),
    files: z.int(),
    bytes: Bytes,
    labels: z.record(z.string(), z.string()),
  }),
  "tag.moved": z.object({ model: z.string(), tag: z.string(), version: z.string(), previous: z.string().optional() }),
  "model.renamed": z.object({ model: z.string(), previous: z.string() }),
  "release.warm": OfRelease,
  "release.canary": OfRelease.extend({ percent: z.number() }),
  "release.live": OfRelease.extend({ previous: z.string().optional() }),
  "release.held": OfRelease.extend({ volumes: Strings }),
  "release.cancelled": OfRelease,
  "release.rolled_back": OfRelease.extend({ from: z.string(), cancelled: z.string().optional() }),
  "copy.lost": z.object({
    volume: z.string(),
    role: z.enum(["home", "replica"]),
    problem: z.string(),
    files: z.array(z.object({ model: z.string().optional(), version: z.string().optional(), path: z.string() })),
  }),
};

export type EventType = keyof typeof DATA;
export const EVENT_TYPES = Object.keys(DATA) as EventType[];

/** What has happened, before it has an id and a time. */
export type NewEvent = { [Type in EventType]: { type: Type; data: z.infer<(typeof DATA)[Type]> } }[EventType];

export type WarmstartEvent = NewEvent & { id: string; timestamp: string };
export const WarmstartEvent = z
  .union(
    EVENT_TYPES.map((type) => z.object({ id: z.string(), type: z.literal(type), timestamp: Time, data: DATA[type] })),
  )
  .meta({ id: "Event" }) as z.ZodType<WarmstartEvent>;

export const EventId = z.string().regex(EVENT_ID, "must be an event's id");

export const EventQuery = PageQuery.extend({
  cursor: EventId.optional().describe("Only the events after this one"),
  events: Text.optional().describe("Only the types that match one of these globs, which spaces or commas separate"),
  last: z.coerce.number().int().min(0).max(PAGE_FILES).optional().describe("With no cursor, only the latest so many"),
});
export type EventQuery = z.infer<typeof EventQuery>;

export const EventPage = z.object({
  items: z.array(WarmstartEvent),
  cursor: z.string().optional(),
  position: z.string().describe("The cursor to ask with next, even if there are no more events yet"),
});
export type EventPage = z.infer<typeof EventPage>;

export const WebhookRequest = z.strictObject({
  url: Text,
  events: Globs.optional().describe("The types to send, such as release.*. If left out, all"),
});
export type WebhookRequest = z.infer<typeof WebhookRequest>;

export const Webhook = z.object({
  id: z.uuid(),
  url: z.string().describe("With no credentials or query. Keys that may not change webhooks get no path either"),
  events: Strings,
  createdAt: Time,
  pending: z.int().describe("Deliveries that will be tried, for the first time or again"),
  failed: z.int().describe("Deliveries that have been given up"),
});
export type Webhook = z.infer<typeof Webhook>;

export const NewWebhook = Webhook.extend({ secret: z.string() });
export type NewWebhook = z.infer<typeof NewWebhook>;

export const FailureQuery = PageQuery.extend({ cursor: EventId.optional() });

export const FailedDelivery = z.object({
  webhook: z.uuid(),
  event: WarmstartEvent,
  attempts: z.int(),
  problem: z.string(),
  triedAt: Time,
  nextAt: Time.optional().describe("Left out once it has been given up"),
});
export type FailedDelivery = z.infer<typeof FailedDelivery>;

export const RetryRequest = z.strictObject({ event: EventId.optional().describe("If left out, all that have failed") });
export const Retry = z.object({ deliveries: z.int() });
export type Retry = z.infer<typeof Retry>;
