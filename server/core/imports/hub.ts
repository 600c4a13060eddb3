// What an import asks of the Hugging Face Hub.

import { z } from "zod";
import { type ByteRange, sha256Hex } from "../../../protocol/checksums.ts";
import { badSource, codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { clamp } from "../../../protocol/quantities.ts";
import { sleep } from "../../../protocol/waiting.ts";
import { Bytes } from "../../../protocol/wire/common.ts";
import { escapeKey } from "../../stores/s3-location.ts";
import { type ByteStream, exactly, isReplyFor, rangeHeader, textOf } from "../../stores/store.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { unseal } from "../accounts/sealing.ts";
import type { Context, WebReply } from "../context.ts";
import type { OpenImport } from "../uploads/lifecycle.ts";

export interface HubFile {
  path: string;
  size: number;
  /** SHA-256 for a file in LFS, and else git's SHA-1 of the blob. */
  hash: string;
}

const MAX_REDIRECTS = 5;
const MOST_JSON_BYTES = 64 * 2 ** 20;
const MOST_PAGES = 1000;
/** A location is normally used until it is refused. This only clears away those of imports that have ended. */
const LOCATION_KEPT_MS = 24 * 3_600_000;
/** How soon a listing that waits for the rate limit notices that its runner is stopping. */
const LOOK_EVERY_MS = 250;

const Hash = z.string().regex(/^[0-9a-f]{40}([0-9a-f]{24})?$/);
const RevisionReply = z.object({ sha: z.string().regex(/^[0-9a-f]{40}$/) });
const TreeReply = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    size: Bytes.default(0),
    oid: Hash,
    lfs: z.object({ oid: Hash.or(z.string().regex(/^\*+$/)) }).nullish(),
  }),
);

/** The Hub counts calls to its API apart from requests for files. */
type RequestKind = "api" | "resolvers";

/** `t=0` must not mean a tight loop. A wait far beyond the Hub's window is a mistake, so it is asked again by then. */
const WAIT_MS = { least: 1000, most: 15 * 60_000 };

/** No failure: the import goes on after the wait. */
export class RateLimited extends WarmstartError {
  constructor(readonly waitMs: number) {
    super("rate_limited", `The Hub takes no more requests for ${Math.ceil(waitMs / 1000)} s.`);
  }
}

/** How long a reply asks us to wait, if it does. `RateLimit: "resolvers";r=0;t=55` means no requests for 55 s. */
function waitAskedBy({ status, headers }: WebReply): number | undefined {
  const limits = String(headers.ratelimit ?? "").split(",");
  const usedUp = limits.filter((limit) => /;\s*r\s*=\s*0\b/.test(limit));
  const isRefused = status === 429;
  const waits = (isRefused && usedUp.length === 0 ? limits : usedUp).map(
    (limit) => /;\s*t\s*=\s*(\d+)/.exec(limit)?.[1],
  );
  if (isRefused) waits.push(/^\d+$/.exec(String(headers["retry-after"]))?.[0]);
  const seconds = waits.filter((wait) => wait !== undefined).map(Number);
  return seconds.length > 0 ? clamp(Math.max(...seconds) * 1000, WAIT_MS.least, WAIT_MS.most) : undefined;
}

/** One repo, as one import may see it. What it throws as `bad_source` will not get better by trying again. */
export class HubRepo {
  readonly #base: URL;
  readonly #token: string | undefined;

  constructor(
    private readonly ctx: Context,
    private readonly upload: OpenImport,
  ) {
    this.#base = new URL(`${ctx.configuration.policy.hubUrl}/`);
    this.#token = upload.hub.sealedToken && unseal(ctx, upload.id, upload.hub.sealedToken);
  }

  async pinCommit(): Promise<string> {
    const { repo, revision } = this.upload.hub;
    const url = new URL(`api/models/${repo}/revision/${encodeURIComponent(revision)}`, this.#base);
    return (await this.#json(url, RevisionReply)).value.sha;
  }

  async listFiles(commit: string, isInterrupted: () => boolean): Promise<HubFile[]> {
    const files: HubFile[] = [];
    const first = `api/models/${this.upload.hub.repo}/tree/${commit}?recursive=true&expand=false`;
    let url: URL | undefined = new URL(first, this.#base);
    for (let pages = 0; url; pages++) {
      if (pages === MOST_PAGES) throw this.#refused("its listing never ends");
      const { value, next } = await this.#page(url, isInterrupted);
      for (const { type, path, size, oid, lfs } of value)
        if (type === "file") files.push({ path, size, hash: lfs?.oid ?? oid });
      url = next;
    }
    // The Hub hides the hashes from those who may not download.
    if (files.some(({ hash }) => hash.startsWith("*"))) throw this.#gated();
    return files;
  }

  /** Waits for the rate limit here, since a listing that began again each time might never reach its end. */
  async #page(url: URL, isInterrupted: () => boolean): Promise<{ value: z.infer<typeof TreeReply>; next?: URL }> {
    for (;;) {
      try {
        return await this.#json(url, TreeReply);
      } catch (error) {
        if (!(error instanceof RateLimited) || isInterrupted()) throw error;
        await sleep(Math.min(error.waitMs, LOOK_EVERY_MS));
      }
    }
  }

  async *read({ path, size }: Pick<HubFile, "path" | "size">, range: ByteRange): ByteStream {
    const isWhole = range.length === size;
    const reply = await this.#open(path, isWhole ? {} : { range: rangeHeader(range) });
    try {
      if (!isWhole && !isReplyFor(range, reply.status, String(reply.headers["content-range"])))
        throw this.#refused(`it gives no ranges of ${JSON.stringify(path)}`);
      yield* exactly(range.length, reply.body);
    } catch (error) {
      this.#rethrow(error);
    } finally {
      reply.discard();
    }
  }

  /** Makes the next read of a file ask the Hub where it is. */
  forgetLocation(path: string): void {
    this.#keepLocation(path, Promise.resolve(undefined));
  }

  #keepLocation(path: string, location: Promise<URL | undefined>): void {
    this.ctx.memory.hubLocations.set(`${this.upload.id}/${path}`, location, this.ctx.now() + LOCATION_KEPT_MS);
  }

  /** Asking the Hub where a file is counts against the rate limit. So one read asks, and the others share the answer. */
  async #open(path: string, headers: Record<string, string>): Promise<WebReply> {
    const latest = (): Promise<URL | undefined> | undefined =>
      this.ctx.memory.hubLocations.get(`${this.upload.id}/${path}`, this.ctx.now());
    for (;;) {
      const known = latest();
      const location = await known;
      try {
        if (location) return (await this.#get("resolvers", location, headers)).reply;
      } catch (error) {
        // A refusal is how a signed URL says that it has expired.
        if (codeOf(error) !== "bad_source") throw error;
      }
      // Unless another read has begun to resolve it meanwhile.
      if (latest() === known) return this.#resolve(path, headers);
    }
  }

  async #resolve(path: string, headers: Record<string, string>): Promise<WebReply> {
    const first = new URL(`${this.upload.hub.repo}/resolve/${this.upload.hub.commit}/${escapeKey(path)}`, this.#base);
    // The last redirect is the location, even if this request to it fails.
    const redirects: URL[] = [];
    const asking = this.#get("resolvers", first, headers, redirects);
    const location = asking.then(({ url }) => url).catch(() => redirects.at(-1));
    this.#keepLocation(path, location);
    return (await asking).reply;
  }

  async #json<T>(first: URL, schema: z.ZodType<T>): Promise<{ value: T; next?: URL }> {
    const { reply, url } = await this.#get("api", first, {});
    const text = await textOf(reply.body, MOST_JSON_BYTES).finally(reply.discard);
    const value = await Promise.resolve(text)
      .then((json) => schema.parse(JSON.parse(json)))
      .catch(() => Promise.reject(this.#refused(`${this.#base.host} does not answer as the Hub does`)));
    const [, next] = /<([^>]+)>;\s*rel="?next/.exec(String(reply.headers.link)) ?? [];
    return { value, next: next === undefined ? undefined : new URL(next, url) };
  }

  /** The operator has chosen the Hub's own address. A redirect elsewhere gets no token, and must pass the address policy. */
  async #get(
    kind: RequestKind,
    first: URL,
    headers: Record<string, string>,
    redirects: URL[] = [],
  ): Promise<{ reply: WebReply; url: URL }> {
    const { webGet, configuration } = this.ctx;
    if (!webGet) throw this.#unreachable("this runtime runs no imports");
    for (let url = first, hops = 0; hops <= MAX_REDIRECTS; hops++) {
      checkAddress(configuration.policy, url);
      const isHub = url.origin === this.#base.origin;
      if (isHub) this.#checkLimit(kind);
      const login = isHub && this.#token ? { authorization: `Bearer ${this.#token}` } : undefined;
      const sent = { ...headers, ...login, "accept-encoding": "identity" };
      const reply = await webGet(url, sent, !isHub).catch((error: unknown) => this.#rethrow(error));
      if (isHub) this.#noteLimit(kind, reply);
      if (reply.status < 300) return { reply, url };
      reply.discard();
      if (isHub && reply.status === 429) this.#checkLimit(kind);
      const { location } = reply.headers;
      if (reply.status >= 400 || typeof location !== "string") throw this.#refusal(reply);
      url = new URL(location, url);
      redirects.push(url);
    }
    throw this.#refused("it redirects in a loop");
  }

  /** A rate limit is for one token, or for all who have none. Every import of this process that uses the token shares it. */
  #limitKey(kind: RequestKind): string {
    return `${kind} ${sha256Hex(this.#token ?? "")}`;
  }

  #checkLimit(kind: RequestKind): void {
    const now = this.ctx.now();
    const resetsAt = this.ctx.memory.hubResets.get(this.#limitKey(kind), now);
    if (resetsAt !== undefined) throw new RateLimited(resetsAt - now);
  }

  #noteLimit(kind: RequestKind, reply: WebReply): void {
    const waitMs = waitAskedBy(reply);
    if (waitMs === undefined) return;
    const resetsAt = this.ctx.now() + waitMs;
    this.ctx.memory.hubResets.set(this.#limitKey(kind), resetsAt, resetsAt);
    this.ctx.log("warn", "imports wait for the Hub's rate limit", { requests: kind, ms: waitMs });
  }

  #refusal({ status, headers }: WebReply): WarmstartError {
    if (status >= 500 || status === 429 || status === 408) return this.#unreachable(`it answered ${status}`);
    if (headers["x-error-code"] === "RevisionNotFound")
      return this.#refused(`it has no revision "${this.upload.hub.revision}"`);
    if (headers["x-error-code"] === "GatedRepo") return this.#gated();
    const hint = this.#token
      ? "Check its name, and that HF_TOKEN may read it."
      : "Check its name. If it is private or gated, set HF_TOKEN.";
    return this.#refused(`the Hub answered ${status}, so it is not there or may not be read`, hint);
  }

  #rethrow(error: unknown): never {
    throw error instanceof WarmstartError ? error : this.#unreachable(messageOf(error));
  }

  #gated(): WarmstartError {
    return this.#refused("it is gated", "Accept its terms on the Hub, and set HF_TOKEN to a token of that user.");
  }

  #refused(reason: string, hint?: string): WarmstartError {
    return badSource(`hf://${this.upload.hub.repo} cannot be imported: ${reason}.`, hint);
  }

  #unreachable(reason: string): WarmstartError {
    return new WarmstartError("unavailable", `The Hub at ${this.#base.host} is unreachable: ${reason}.`);
  }
}
