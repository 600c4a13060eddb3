import type { Withdrawal } from "../../../protocol/wire/common.ts";
import type * as endpoints from "../../../protocol/wire/endpoints.ts";
import type { ColdStartQuery, ColdStarts, StuckList } from "../../../protocol/wire/monitoring.ts";
import type { WorkerQuery, WorkerRun } from "../../../protocol/wire/workers.ts";
import { type Api, at, queryOf, type SearchOptions } from "../api.ts";
import { type WaitOptions, waitForRollout } from "../wait.ts";
import { ModelCalls } from "./models.ts";

/** The calls about endpoints, their releases and their workers. */
export class EndpointCalls extends ModelCalls {
  readonly #api: Api;

  constructor(api: Api) {
    super(api);
    this.#api = api;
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

  listReleases(endpoint: string, { search }: SearchOptions = {}): Promise<endpoints.Release[]> {
    return this.#api.list(at`/endpoints/${endpoint}/releases` + queryOf({ search }));
  }

  /** Which release each of an endpoint's workers ran and when, the latest first. Each page is fetched when it is reached. */
  workers(
    endpoint: string,
    { worker, release }: Pick<WorkerQuery, "worker" | "release"> = {},
  ): AsyncGenerator<WorkerRun> {
    return this.#api.each(at`/endpoints/${endpoint}/workers` + queryOf({ worker, release }));
  }

  deleteEndpoint(endpoint: string): Promise<{ name: string } & Withdrawal> {
    return this.#api.call("DELETE", at`/endpoints/${endpoint}`, { once: true });
  }

  listEndpoints({ search }: SearchOptions = {}): Promise<endpoints.Endpoint[]> {
    return this.#api.list(`/endpoints${queryOf({ search })}`);
  }

  status(endpoint: string): Promise<endpoints.Endpoint> {
    return this.#api.call("GET", at`/endpoints/${endpoint}`);
  }

  /** How warm every endpoint is in each of its regions. It costs the service less than `listEndpoints`. */
  overview({ search }: SearchOptions = {}): Promise<endpoints.EndpointOverview[]> {
    return this.#api.list(`/overview${queryOf({ search })}`);
  }

  /** How long pulls took and where their bytes came from, by the workers' reports. */
  coldStarts({ span, endpoint, region }: Partial<ColdStartQuery> = {}): Promise<ColdStarts> {
    return this.#api.call("GET", `/cold-starts${queryOf({ span, endpoint, region })}`);
  }

  /** What is not getting done, or is lost, with what to do about it. */
  stuck(): Promise<StuckList> {
    return this.#api.call("GET", "/stuck");
  }
}
