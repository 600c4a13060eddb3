import type { Account, Identity, KeyRequest, NewKey, Region } from "../protocol/wire/accounts.ts";
import type { Deployment, DeployRequest, Endpoint, Rollout } from "../protocol/wire/endpoints.ts";
import type { Model, TagMove, Version, VersionFile } from "../protocol/wire/models.ts";
import type { Plan, ResolveRequest } from "../protocol/wire/plans.ts";
import { Api, at } from "./api.ts";
import { type PublishOptions, type PublishResult, publish } from "./publish/publish.ts";
import type { PullOptions, PullResult } from "./pull/options.ts";
import { type ResolveTarget, resolverFor } from "./pull/plans.ts";
import { pull } from "./pull/pull.ts";
import { type ClientOptions, readSettings } from "./settings.ts";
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
  pull(dir: string, options: PullOptions = {}): Promise<PullResult> {
    return pull(dir, resolverFor(this.#api, options, this.#environment), options);
  }

  /** The plan that a pull would follow, for a program that does its own reading. */
  resolve({
    endpoint,
    model,
    region,
    ...request
  }: ResolveTarget & Omit<ResolveRequest, "region" | "cursor"> = {}): Promise<Plan> {
    return resolverFor(this.#api, { endpoint, model, region }, this.#environment)(request);
  }

  /** Makes a version of a folder or a file, and points the tag of `model` (`NAME` or `NAME:TAG`) at it. */
  publish(source: string, model: string, options: PublishOptions = {}): Promise<PublishResult> {
    return publish(this.#api, source, model, options);
  }

  listModels(): Promise<Model[]> {
    return this.#api.list("/models");
  }

  listVersions(model: string): Promise<Version[]> {
    return this.#api.list(at`/models/${model}/versions`);
  }

  showVersion(ref: string): Promise<Version> {
    return this.#api.call("GET", at`/models/${ref}`);
  }

  listFiles(ref: string): Promise<VersionFile[]> {
    return this.#api.list(at`/models/${ref}/files`);
  }

  /** With `ifVersion`, the tag moves only if it now names that version. */
  tag(ref: string, tag: string, { ifVersion }: { ifVersion?: string } = {}): Promise<TagMove> {
    return this.#api.call("POST", at`/models/${ref}/tags`, { body: { tag, ifVersion }, once: ifVersion !== undefined });
  }

  /** Creates or updates an endpoint. What the request leaves out is kept. */
  deploy(endpoint: string, request: DeployRequest): Promise<Deployment> {
    return this.#api.call("PUT", at`/endpoints/${endpoint}`, { body: request });
  }

  /** Waits until the release is live and warm. Fails if it is superseded or cannot proceed. */
  wait(rollout: Rollout, options: WaitOptions = {}): Promise<Endpoint> {
    return waitForRollout(this.#api, rollout, options);
  }

  listEndpoints(): Promise<Endpoint[]> {
    return this.#api.list("/endpoints");
  }

  status(endpoint: string): Promise<Endpoint> {
    return this.#api.call("GET", at`/endpoints/${endpoint}`);
  }

  listRegions(): Promise<Region[]> {
    return this.#api.list("/regions");
  }

  whoami(): Promise<Identity> {
    return this.#api.call("GET", "/whoami");
  }

  createKey(request: KeyRequest): Promise<NewKey> {
    return this.#api.call("POST", "/keys", { body: request, once: true });
  }

  createAccount(name: string): Promise<Account> {
    return this.#api.call("POST", "/accounts", { body: { name }, once: true });
  }
}
