// The package's public API. What is not named here may change.
export { type ErrorCode, type Problem, WarmstartError } from "../../protocol/errors.ts";
export type {
  Account,
  AccountQuery,
  AuditEntry,
  AuditQuery,
  ChangedKey,
  Identity,
  Key,
  KeyRequest,
  NewKey,
  Region,
  Revocation,
  Scope,
  ScopeRequest,
} from "../../protocol/wire/accounts.ts";
export type {
  Cause,
  Comparison,
  Deployment,
  DeployRequest,
  Endpoint,
  EndpointOverview,
  Placement,
  PromoteRequest,
  Promotion,
  RegionStatus,
  Release,
  Rollback,
  RollbackRequest,
  Rollout,
  SideFigures,
  WarmRequest,
  Warmth,
} from "../../protocol/wire/endpoints.ts";
export type {
  EventType,
  FailedDelivery,
  NewWebhook,
  Retry,
  WarmstartEvent,
  Webhook,
} from "../../protocol/wire/events.ts";
export type { Entry, FileCount, Link, VolumeFile } from "../../protocol/wire/files.ts";
export type {
  Model,
  ModelChange,
  ModelRename,
  Protection,
  Retention,
  TagMove,
  Version,
  VersionDetail,
  VersionFile,
  VersionPublish,
} from "../../protocol/wire/models.ts";
export type {
  ColdStartFigures,
  ColdStartQuery,
  ColdStarts,
  EndpointUsage,
  Stuck,
  StuckList,
  Usage,
  UsageDay,
  UsageQuery,
  VolumeUsage,
} from "../../protocol/wire/monitoring.ts";
export type {
  MountedVersion,
  Plan,
  PlanFile,
  ResolveRequest,
  Source,
  TensorPlace,
  TensorRequest,
  Weights,
} from "../../protocol/wire/plans.ts";
export type { Match, Matches } from "../../protocol/wire/search.ts";
export type { Amount, Diagnosis, Finding, ForgottenStore, SecretRotation } from "../../protocol/wire/upkeep.ts";
export type {
  BucketAddress,
  BucketKey,
  Volume,
  VolumeChange,
  VolumeContents,
  VolumeRequest,
} from "../../protocol/wire/volumes.ts";
export type { WorkerQuery, WorkerRun } from "../../protocol/wire/workers.ts";
export { type Advice, advise } from "./advice.ts";
export type { SearchOptions } from "./api.ts";
export type { Changes, ModelDiff } from "./diff.ts";
export type { DoctorOptions, DoctorResult } from "./doctor.ts";
export type { EventOptions } from "./events.ts";
export type { CopyOptions } from "./files/copy.ts";
export type { ListOptions } from "./files/places.ts";
export type { CopyResult, WriteOptions } from "./files/writing.ts";
export type { ChangedTensorOptions } from "./followers/changed-tensors.ts";
export type { FollowOptions, Update } from "./followers/follow.ts";
export type { Observer, Progress } from "./observer.ts";
export type { PublishOptions, PublishResult } from "./publish/publish.ts";
export type { PullOptions, PullResult } from "./pull/options.ts";
export type { ResolveTarget } from "./pull/plans.ts";
export type { ClientOptions } from "./settings.ts";
export type { Tensor, TensorOptions } from "./tensors.ts";
export type { CheckResult, CollectionResult } from "./upkeep.ts";
export type { WaitOptions } from "./wait.ts";
export { Warmstart } from "./warmstart.ts";
