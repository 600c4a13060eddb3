// The package's public API. What is not named here may change.
export { type ErrorCode, WarmstartError } from "../protocol/errors.ts";
export type { Account, Identity, KeyRequest, NewKey, Region } from "../protocol/wire/accounts.ts";
export type * from "../protocol/wire/endpoints.ts";
export type { Model, ModelChange, Retention, TagMove, Version, VersionFile } from "../protocol/wire/models.ts";
export type { MountedVersion, Plan, PlanFile, Source } from "../protocol/wire/plans.ts";
export type { Amount, Finding } from "../protocol/wire/upkeep.ts";
export type { Observer, Progress } from "./observer.ts";
export type { PublishOptions, PublishResult } from "./publish/publish.ts";
export type { PullOptions, PullResult } from "./pull/options.ts";
export type { ClientOptions } from "./settings.ts";
export type { CheckResult, CollectionResult } from "./upkeep.ts";
export type { WaitOptions } from "./wait.ts";
export { Warmstart } from "./warmstart.ts";
