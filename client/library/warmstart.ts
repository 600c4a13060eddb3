// The class has the calls that move weights, and the operator's. It inherits the rest from calls/, a subject from each
// file. Each of those keeps its own private `Api`, so that printing a client never shows its key.

import type { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import type { ForgottenStore, SecretRotation } from "../../protocol/wire/upkeep.ts";
import { Api, at } from "./api.ts";
import { EndpointCalls } from "./calls/endpoints.ts";
import { diffModels, type ModelDiff } from "./diff.ts";
import { cacheFrom } from "./disk-cache/cache.ts";
import { type DoctorOptions, type DoctorResult, diagnose, examinerAt } from "./doctor.ts";
import { Follower, type FollowOptions, type Update } from "./followers/follow.ts";
import type { Observer } from "./observer.ts";
import { hubTokenFor, type PublishOptions, type PublishResult, publish } from "./publish/publish.ts";
import type { PullOptions, PullResult } from "./pull/options.ts";
import { PlanService, type ResolveTarget } from "./pull/plans.ts";
import { Pull } from "./pull/pull.ts";
import { type ClientOptions, firstGiven, readSettings } from "./settings.ts";
import { readTensors, type Tensor, type TensorOptions } from "./tensors.ts";
import { type CheckResult, type CollectionResult, check, collect } from "./upkeep.ts";

/** A client of one Warmstart service. Refusals and failed transfers are thrown as `WarmstartError`. */
export class Warmstart extends EndpointCalls {
  readonly #api: Api;
  readonly #environment: NodeJS.ProcessEnv;

  constructor(options: ClientOptions = {}) {
    const { url, key } = readSettings(options);
    const api = new Api(url, key);
    super(api);
    this.#api = api;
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
}
