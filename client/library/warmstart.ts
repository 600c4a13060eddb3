import { checkIsNoSecret } from "../../protocol/keys.ts";
import { parsePlace } from "../../protocol/places.ts";
import type * as accounts from "../../protocol/wire/accounts.ts";
import type * as endpoints from "../../protocol/wire/endpoints.ts";
import type * as events from "../../protocol/wire/events.ts";
import type { Entry, FileCount, Link } from "../../protocol/wire/files.ts";
import type * as models from "../../protocol/wire/models.ts";
import type { ColdStartQuery, ColdStarts, StuckList, Usage, UsageQuery } from "../../protocol/wire/monitoring.ts";
import type { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import type { Matches } from "../../protocol/wire/search.ts";
import type { ForgottenStore, SecretRotation } from "../../protocol/wire/upkeep.ts";
import type { BucketKey, Volume, VolumeChange, VolumeContents, VolumeRequest } from "../../protocol/wire/volumes.ts";
import type { WorkerQuery, WorkerRun } from "../../protocol/wire/workers.ts";
import { Api, at, queryOf } from "./api.ts";
import { diffModels, type ModelDiff } from "./diff.ts";
import { cacheFrom } from "./disk-cache/cache.ts";
import { type DoctorOptions, type DoctorResult, diagnose, examinerAt } from "./doctor.ts";
import { type EventOptions, readEvents, webhookPath } from "./events.ts";
import { type CopyOptions, copy, move } from "./files/copy.ts";
import { list, remove } from "./files/places.ts";
import type { CopyResult, WriteOptions } from "./files/writing.ts";
import { Follower, type FollowOptions, type Update } from "./followers/follow.ts";
import type { Observer } from "./observer.ts";
import { hubTokenFor, type PublishOptions, type PublishResult, publish } from "./publish/publish.ts";
import type { PullOptions, PullResult } from "./pull/options.ts";
import { PlanService, type ResolveTarget } from "./pull/plans.ts";
import { Pull } from "./pull/pull.ts";
import { type ClientOptions, firstGiven, readSettings } from "./settings.ts";
import { readTensors, type Tensor, type TensorOptions } from "./tensors.ts";
import { type CheckResult, type CollectionResult, check, collect } from "./upkeep.ts";
import { type WaitOptions, waitForRollout } from "./wait.ts";

/** A client of one Warmstart service. Refusals and failed transfers are thrown as `WarmstartError`. */
export class Warmstart {
  readonly #api: Api;
  readonly #environment: NodeJS.ProcessEnv;

  constructor(options: ClientOptions = {}) {
    const { url, key } = readSettings(options);
    this.#api = new Api(url, key);
    this.#environment = options.environment ?? process.env;
  }

  get url(): string {
    return this.#api.url;
  }

  /** Brings `dir` to an endpoint's live release, or to a model's version, with every block checked. */
  async pull(dir: string, options: PullOptions = {}): Promise<PullResult> {
    const service = new PlanService(this.#api, options, this.#environment, options.layout);
    return new Pull(dir, service, await cacheFrom(options, this.#environment), options).run();
  }

  /** Yields the release that this worker should run, and then each new one, whole in a folder of its own under `dir`. */
  async *follow(dir: string, options: FollowOptions = {}): AsyncGenerator<Update> {
    const service = new PlanService(this.#api, options, this.#environment, options.layout);
    yield* new Follower(dir, service, await cacheFrom(options, this.#environment), options).updates();
  }

  /** Reads tensors straight into memory, checked, and yields each when it is whole. */
  tensors(options: TensorOptions = {}): AsyncGenerator<Tensor> {
    return readTensors(new PlanService(this.#api, options, this.#environment), options);
  }

  async diff(from: string, to: string, observer: Observer = {}): Promise<ModelDiff> {
    const serviceFor = (model: string): PlanService => new PlanService(this.#api, { model }, this.#environment);
    return diffModels(serviceFor(from), serviceFor(to), observer);
  }

  /** The plan that a pull would follow, for a program that does its own reading. */
  resolve(options: ResolveTarget & Omit<ResolveRequest, "region" | "cursor"> = {}): Promise<Plan> {
    const { endpoint, model, region, worker, ...request } = options;
    return new PlanService(this.#api, { endpoint, model, region, worker }, this.#environment).resolve(request);
  }

  /** Makes a version of a folder or a file, and points the tag of `model` (`NAME` or `NAME:TAG`) at it. */
  publish(source: string, model: string, options: PublishOptions = {}): Promise<PublishResult> {
    const hubToken = hubTokenFor(this.#api, firstGiven(options.hubToken, this.#environment.HF_TOKEN));
    return publish(this.#api, source, model, { ...options, hubToken });
  }

  listModels({ search }: { search?: string } = {}): Promise<models.Model[]> {
    return this.#api.list(`/models${queryOf({ search })}`);
  }

  /** With `deleted`, the versions that can still be restored. */
  listVersions(model: string, { deleted }: { deleted?: boolean } = {}): Promise<models.Version[]> {
    return this.#api.list(at`/models/${model}/versions` + queryOf({ deleted }));
  }

  showVersion(ref: string): Promise<models.VersionDetail> {
    return this.#api.call("GET", at`/models/${ref}`);
  }

  listFiles(ref: string): Promise<models.VersionFile[]> {
    return this.#api.list(at`/models/${ref}/files`);
  }

  /** With `ifVersion`, the tag moves only if it now names that version, and with `ifAbsent` only if it is new. `force` lets a followed tag lose its weights. */
  tag(
    ref: string,
    tag: string,
    { ifVersion, ifAbsent, force }: Omit<models.TagRequest, "tag"> = {},
  ): Promise<models.TagMove> {
    return this.#api.call("POST", at`/models/${ref}/tags`, { body: { tag, ifVersion, ifAbsent, force } });
  }

  /** Deletes a tag (`NAME:TAG`), a version (`NAME@VERSION`) or a whole model (`NAME`). */
  deleteModel(ref: string): Promise<models.ModelChange> {
    return this.#api.call("DELETE", at`/models/${ref}`, { once: true });
  }

  restoreModel(ref: string): Promise<models.ModelChange> {
    return this.#api.call("POST", at`/models/${ref}/restore`, { once: true });
  }

  /** Its versions, tags and settings go with it, and endpoints go on serving it. */
  renameModel(model: string, name: string): Promise<models.ModelRename> {
    return this.#api.call("POST", at`/models/${model}/rename`, { body: { name }, once: true });
  }

  /** Models, endpoints, volumes and files that have this text in their names. */
  search(search: string, { limit }: { limit?: number } = {}): Promise<Matches> {
    return this.#api.call("GET", `/search${queryOf({ search, limit })}`);
  }

  /** Sets the rule by which old versions are deleted. `null` keeps them all. `dryRun` only says what would go. */
  retain(
    model: string,
    retention: models.Retention | null,
    { dryRun }: { dryRun?: boolean } = {},
  ): Promise<models.ModelChange> {
    const path = at`/models/${model}/retention`;
    if (!retention) return this.#api.call("DELETE", path + queryOf({ dryRun }));
    return this.#api.call("PUT", path, { body: { ...retention, dryRun: dryRun || undefined } });
  }

  /** No version of a protected model can be deleted. */
  protect(model: string, { account }: accounts.AccountQuery = {}): Promise<models.Protection> {
    return this.#api.call("PUT", at`/models/${model}/protection` + queryOf({ account }));
  }

  /** For the operator. */
  unprotect(model: string, { account }: accounts.AccountQuery = {}): Promise<models.Protection> {
    return this.#api.call("DELETE", at`/models/${model}/protection` + queryOf({ account }));
  }

  /** Creates or updates an endpoint. What the request leaves out is kept. */
  deploy(endpoint: string, request: endpoints.DeployRequest): Promise<endpoints.Deployment> {
    return this.#api.call("PUT", at`/endpoints/${endpoint}`, { body: request });
  }

  /** Waits until the release is a warm canary, or else live, warm and, where there is room, in compact form. Fails if it is superseded or cannot proceed. */
  wait(rollout: endpoints.Rollout, options: WaitOptions = {}): Promise<endpoints.Endpoint> {
    return waitForRollout(this.#api, rollout, options);
  }

  /** Makes the canary the live release. With `release`, it fails unless that is the canary, or is live already. */
  promote(endpoint: string, { release }: endpoints.PromoteRequest = {}): Promise<endpoints.Promotion> {
    // By the time of a second try, the canary could be a newer one.
    return this.#api.call("POST", at`/endpoints/${endpoint}/promote`, {
      body: { release },
      once: release === undefined,
    });
  }

  /** Ends a canary. Or cancels any rollout, and switches at once to the previous release or the one named. */
  rollback(endpoint: string, { to, ifReleases }: endpoints.RollbackRequest = {}): Promise<endpoints.Rollback> {
    return this.#api.call("POST", at`/endpoints/${endpoint}/rollback`, {
      body: { to, ifReleases },
      once: to === undefined,
    });
  }

  /** Starts filling a lazy endpoint's regions. Pass the result to `wait`. */
  warm(endpoint: string, request: endpoints.WarmRequest = {}): Promise<endpoints.Rollout> {
    return this.#api.call("POST", at`/endpoints/${endpoint}/warm`, { body: request });
  }

  listReleases(endpoint: string): Promise<endpoints.Release[]> {
    return this.#api.list(at`/endpoints/${endpoint}/releases`);
  }

  /** Which release each of an endpoint's workers ran and when, the latest first. Each page is fetched when it is reached. */
  workers(
    endpoint: string,
    { worker, release }: Pick<WorkerQuery, "worker" | "release"> = {},
  ): AsyncGenerator<WorkerRun> {
    return this.#api.each(at`/endpoints/${endpoint}/workers` + queryOf({ worker, release }));
  }

  async deleteEndpoint(endpoint: string): Promise<void> {
    await this.#api.call("DELETE", at`/endpoints/${endpoint}`, { once: true });
  }

  listEndpoints(): Promise<endpoints.Endpoint[]> {
    return this.#api.list("/endpoints");
  }

  status(endpoint: string): Promise<endpoints.Endpoint> {
    return this.#api.call("GET", at`/endpoints/${endpoint}`);
  }

  /** How warm every endpoint is in each of its regions. It costs the service less than `listEndpoints`. */
  overview(): Promise<endpoints.EndpointOverview[]> {
    return this.#api.list("/overview");
  }

  /** How long pulls took and where their bytes came from, by the workers' reports. */
  coldStarts({ span, endpoint, region }: Partial<ColdStartQuery> = {}): Promise<ColdStarts> {
    return this.#api.call("GET", `/cold-starts${queryOf({ span, endpoint, region })}`);
  }

  /** What is not getting done, or is lost, with what to do about it. */
  stuck(): Promise<StuckList> {
    return this.#api.call("GET", "/stuck");
  }

  createVolume(request: VolumeRequest): Promise<Volume> {
    return this.#api.call("POST", "/volumes", { body: request, once: true });
  }

  listVolumes(): Promise<Volume[]> {
    return this.#api.list("/volumes");
  }

  showVolume(volume: string): Promise<Volume> {
    return this.#api.call("GET", at`/volumes/${volume}`);
  }

  volumeContents(volume: string): Promise<VolumeContents> {
    return this.#api.call("GET", at`/volumes/${volume}/contents`);
  }

  /** Renames or grows it. */
  changeVolume(volume: string, change: VolumeChange): Promise<Volume> {
    return this.#api.call("PATCH", at`/volumes/${volume}`, { body: change, once: change.name !== undefined });
  }

  /** An external volume keeps its old key unless the new one works. */
  rotateVolumeKey(volume: string, key: BucketKey): Promise<Volume> {
    return this.#api.call("PUT", at`/volumes/${volume}/key`, { body: key });
  }

  deleteVolume(volume: string): Promise<Volume> {
    return this.#api.call("DELETE", at`/volumes/${volume}`, { once: true });
  }

  /** Here and below, a place is a path on this machine or `vol://VOLUME/PATH`. */
  list(place: string, { recursive = false }: { recursive?: boolean } = {}): Promise<Entry[]> {
    return list(this.#api, place, recursive);
  }

  /** Skips the files that the destination has unchanged. */
  copy(from: string, to: string, options: CopyOptions = {}): Promise<CopyResult> {
    return copy(this.#api, from, to, options);
  }

  move(from: string, to: string, options: WriteOptions = {}): Promise<CopyResult> {
    return move(this.#api, from, to, options);
  }

  remove(place: string, options: { recursive?: boolean; ifEtag?: string } = {}): Promise<FileCount> {
    return remove(this.#api, place, options);
  }

  /** An expiring address of a file on a volume, which needs no key. */
  link(place: string, { expiresInMs }: { expiresInMs?: number } = {}): Promise<Link> {
    const { volume, path } = parsePlace(place);
    return this.#api.call("POST", at`/volumes/${volume}/links`, { body: { path, expiresInMs } });
  }

  usage({ days, account }: Partial<UsageQuery> = {}): Promise<Usage> {
    return this.#api.call("GET", `/usage${queryOf({ days, account })}`);
  }

  /** Checks the invariants, in the database and in every store. For the operator. */
  check(options: Observer & { deep?: boolean } = {}): Promise<CheckResult> {
    return check(this.#api, options);
  }

  /** Tries the database and each store, with its signed URLs used from this machine. For the operator. */
  doctor(options: DoctorOptions = {}): Promise<DoctorResult> {
    return diagnose(examinerAt(this.#api), options);
  }

  /** Runs collection now, and waits for it. For the operator. */
  collect({ dryRun = false }: { dryRun?: boolean } = {}): Promise<CollectionResult> {
    return collect(this.#api, dryRun);
  }

  /** Forgets a store that has left the configuration, unless it holds a last copy. For the operator. */
  forgetStore(store: string): Promise<ForgottenStore> {
    return this.#api.call("DELETE", at`/stores/${store}`);
  }

  /** Seals every stored credential with the service's new secret. For the operator. */
  rotateSecret(): Promise<SecretRotation> {
    return this.#api.call("POST", "/secret/rotate");
  }

  listRegions(): Promise<accounts.Region[]> {
    return this.#api.list("/regions");
  }

  whoami(): Promise<accounts.Identity> {
    return this.#api.call("GET", "/whoami");
  }

  createKey(request: accounts.KeyRequest): Promise<accounts.NewKey> {
    return this.#api.call("POST", "/keys", { body: request, once: true });
  }

  /** The keys that work or, with `all`, every one. */
  listKeys({ account, all }: accounts.AccountQuery & { all?: boolean } = {}): Promise<accounts.Key[]> {
    return this.#api.list(`/keys${queryOf({ account, all })}`);
  }

  /** Here and below, `key` is an id, or a name that only one working key has. A key that ends sooner keeps its time. */
  async expireKey(key: string, expiresInMs: number, { account }: accounts.AccountQuery = {}): Promise<accounts.Key> {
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

  createAccount(name: string): Promise<accounts.Account> {
    return this.#api.call("POST", "/accounts", { body: { name }, once: true });
  }
}
