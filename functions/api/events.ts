import { z } from "zod";
import { PageQuery, pageOf } from "../../protocol/wire/common.ts";
import * as wire from "../../protocol/wire/events.ts";
import { listFailures, retryFailures } from "../../server/core/events/deliveries.ts";
import { listEvents } from "../../server/core/events/listing.ts";
import { addWebhook, deleteWebhook, listWebhooks } from "../../server/core/events/webhooks.ts";
import { type Route, route } from "./route.ts";

export const eventRoutes: Route[] = [
  route("GET /events", "read", {
    summary: "List events, oldest first",
    query: wire.EventQuery,
    reply: wire.EventPage,
    handle: ({ ctx, caller, query }) => listEvents(ctx, caller, query),
  }),
  route("POST /webhooks", "write", {
    summary: "Add a webhook. Its secret is shown this once",
    body: wire.WebhookRequest,
    reply: wire.NewWebhook,
    handle: ({ ctx, caller, body }) => addWebhook(ctx, caller, body),
  }),
  route("GET /webhooks", "read", {
    summary: "List the webhooks, without their secrets",
    query: PageQuery,
    reply: pageOf(wire.Webhook),
    handle: ({ ctx, caller, query }) => listWebhooks(ctx, caller, query),
  }),
  route("DELETE /webhooks/{id}", "write", {
    summary: "Delete a webhook, and what it has yet to be sent",
    reply: z.object({ id: z.uuid() }),
    handle: ({ ctx, caller, params }) => deleteWebhook(ctx, caller, params.id),
  }),
  route("GET /webhooks/{id}/failures", "read", {
    summary: "List a webhook's failed deliveries, oldest first",
    query: wire.FailureQuery,
    reply: pageOf(wire.FailedDelivery),
    handle: ({ ctx, caller, params, query }) => listFailures(ctx, caller, params.id, query),
  }),
  route("POST /webhooks/{id}/retry", "write", {
    summary: "Send failed deliveries again now",
    body: wire.RetryRequest,
    reply: wire.Retry,
    handle: ({ ctx, caller, params, body }) => retryFailures(ctx, caller, params.id, body.event),
  }),
];
