import { Requester } from "../../protocol/net/requester.ts";
import type { Page } from "../../protocol/wire/common.ts";
import { type ClientOptions, readSettings } from "./settings.ts";

const SILENCE_MS = 10_000;

/** The start of a list, in one try, for a caller that would rather go without than wait as `Api` does. */
export async function firstPage<T = { name: string }>(settings: ClientOptions, path: string): Promise<T[]> {
  const { url, key } = readSettings(settings);
  const { status, text } = await new Requester().send({
    method: "GET",
    url: new URL(`${url}/v1${path}`),
    headers: key ? { authorization: `Bearer ${key}` } : {},
    silenceMs: SILENCE_MS,
  });
  if (status !== 200) throw new Error(`${url} answered ${status}.`);
  const page: Page<T> = JSON.parse(text);
  return page.items;
}
