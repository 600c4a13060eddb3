import { checkIsNoSecret } from "../../../protocol/keys.ts";
import type * as accounts from "../../../protocol/wire/accounts.ts";
import type * as events from "../../../protocol/wire/events.ts";
import type { Usage, UsageQuery } from "../../../protocol/wire/monitoring.ts";
import type { Matches } from "../../../protocol/wire/search.ts";
import { type Api, at, queryOf, type SearchOptions } from "../api.ts";
import { type EventOptions, readEvents, webhookPath } from "../events.ts";

/** The calls about an account as a whole: its keys, its use, its audit log and its events. */
export class AccountCalls {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  whoami(): Promise<accounts.Identity> {
    return this.#api.call("GET", "/whoami");
  }

  createAccount(name: string): Promise<accounts.Account> {
    return this.#api.call("POST", "/accounts", { body: { name }, once: true });
  }

  createKey(request: accounts.KeyRequest): Promise<accounts.NewKey> {
    return this.#api.call("POST", "/keys", { body: request, once: true });
  }

  /** The keys that work or, with `all`, every one. */
  listKeys({
    account,
    all,
    search,
  }: accounts.AccountQuery & SearchOptions & { all?: boolean } = {}): Promise<accounts.Key[]> {
    return this.#api.list(`/keys${queryOf({ account, all, search })}`);
  }

  /** Here and below, `key` is an id, or a name that only one working key has. A key that ends sooner keeps its time. */
  async expireKey(
    key: string,
    expiresInMs: number,
    { account }: accounts.AccountQuery = {},
  ): Promise<accounts.ChangedKey> {
    const path = at`/keys/${checkIsNoSecret(key)}/expiry` + queryOf({ account });
    return this.#api.call("PUT", path, { body: { expiresInMs } });
  }

  /** With `cascade`, also the keys that it made. */
  async revokeKey(
    key: string,
    { account, cascade }: accounts.AccountQuery & { cascade?: boolean } = {},
  ): Promise<accounts.Revocation> {
    return this.#api.call("DELETE", at`/keys/${checkIsNoSecret(key)}` + queryOf({ account, cascade }));
  }

  /** Requests a second, or `null` for the policy's limit. For the operator. */
  async limitKey(
    key: string,
    rateLimit: number | null,
    { account }: accounts.AccountQuery = {},
  ): Promise<accounts.Key> {
    const path = at`/keys/${checkIsNoSecret(key)}/rate-limit` + queryOf({ account });
    return this.#api.call("PUT", path, { body: { rateLimit } });
  }

  /** Models, endpoints, volumes and files that have this text in their names. */
  search(search: string, { limit }: { limit?: number } = {}): Promise<Matches> {
    return this.#api.call("GET", `/search${queryOf({ search, limit })}`);
  }

  usage({ days, account }: Partial<UsageQuery> = {}): Promise<Usage> {
    return this.#api.call("GET", `/usage${queryOf({ days, account })}`);
  }

  /** Who changed what, newest first. Each page is fetched when it is reached. */
  audit(filter: Omit<accounts.AuditQuery, "cursor" | "limit"> = {}): AsyncGenerator<accounts.AuditEntry> {
    return this.#api.each(`/audit${queryOf(filter)}`);
  }

  /** What has happened to models and endpoints, oldest first. */
  events(options: EventOptions = {}): AsyncGenerator<events.WarmstartEvent> {
    return readEvents(this.#api, options);
  }

  /** Has signed events sent to `url`: all, or the types that match one of `events`. The secret is shown this once. */
  addWebhook(url: string, options: { events?: string[] } = {}): Promise<events.NewWebhook> {
    return this.#api.call("POST", "/webhooks", { body: { url, events: options.events }, once: true });
  }

  listWebhooks(): Promise<events.Webhook[]> {
    return this.#api.list("/webhooks");
  }

  async deleteWebhook(id: string): Promise<{ id: string }> {
    return this.#api.call("DELETE", webhookPath(id), { once: true });
  }

  /** The failed deliveries of one webhook, or of all. */
  async webhookFailures(id?: string): Promise<events.FailedDelivery[]> {
    const listed = id === undefined ? await this.listWebhooks() : [{ id }];
    const paths = listed.map((each) => `${webhookPath(each.id)}/failures`);
    return (await Promise.all(paths.map((path) => this.#api.list<events.FailedDelivery>(path)))).flat();
  }

  /** Sends a webhook's failed deliveries again now, or only that of one event. */
  async retryWebhook(id: string, { event }: { event?: string } = {}): Promise<events.Retry> {
    return this.#api.call("POST", `${webhookPath(id)}/retry`, { body: { event } });
  }
}
