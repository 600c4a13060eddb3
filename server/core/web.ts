import type { ByteStream } from "../stores/store.ts";

export interface WebReply {
  status: number;
  headers: Record<string, string | string[] | undefined>;
  body: ByteStream;
  discard(): void;
}

/** A GET that follows no redirect. With `isGuarded` it connects only to the addresses that the policy allows. */
export type WebGet = (url: URL, headers: Record<string, string>, isGuarded: boolean) => Promise<WebReply>;
