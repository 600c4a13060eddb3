import { onTestFinished } from "vitest";
import { until } from "./processes.ts";
import { Receiver } from "./receiver.ts";

export async function ownReceiver() {
  const receiver = await new Receiver().start();
  onTestFinished(() => receiver.stop());
  return receiver;
}

/** A receiver for one test, with its webhook's `id`. */
export async function subscribe(client, { events, urlOf = (url) => url } = {}) {
  const receiver = await ownReceiver();
  const { id, secret } = await client.addWebhook(urlOf(receiver.url), { events });
  return Object.assign(receiver, { id, secret });
}

export function received(receiver, count) {
  return until(`${count} events have arrived`, () => receiver.events.length >= count && receiver.events, 20_000);
}

export async function eventsOf(client, options) {
  const all = [];
  for await (const event of client.events(options)) all.push(event);
  return all;
}
