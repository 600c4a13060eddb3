// The package's public API. What is not named here may change.
export { type ErrorCode, WarmstartError } from "../protocol/errors.ts";
export type {
  Account,
  Identity,
  Key,
  KeyRequest,
  NewKey,
  Region,
  Revocation,
  Scope,
} from "../protocol/wire/accounts.ts";
export type { AuditEntry } from "../protocol/wire/audit.ts";
export type * from "../protocol/wire/endpoints.ts";
export type { Entry, FileCount, Link, VolumeFile } from "../protocol/wire/files.ts";
export type { Model, ModelChange, Retention, TagMove, Version, VersionFile } from "../protocol/wire/models.ts";
export type { MountedVersion, Plan, PlanFile, Source } from "../protocol/wire/plans.ts";
export type { TensorPlace, TensorRequest, Weights } from "../protocol/wire/tensors.ts";
export type { Amount, Finding } from "../protocol/wire/upkeep.ts";
export type { Usage, UsageDay } from "../protocol/wire/usage.ts";
export type { BucketKey, Volume, VolumeChange, VolumeRequest } from "../protocol/wire/volumes.ts";
export { type Advice, advise } from "./advice.ts";
export type { Changes, ModelDiff } from "./diff.ts";
export type { CopyOptions, CopyResult } from "./files/copy.ts";
export type { WriteOptions } from "./files/writing.ts";
export type { Observer, Progress } from "./observer.ts";
export type { PublishOptions, PublishResult } from "./publish/publish.ts";
export type { PullOptions, PullResult } from "./pull/options.ts";
export type { ClientOptions } from "./settings.ts";
export type { Tensor, TensorOptions } from "./tensors.ts";
export type { CheckResult, CollectionResult } from "./upkeep.ts";
export type { WaitOptions } from "./wait.ts";
export { Warmstart } from "./warmstart.ts";
