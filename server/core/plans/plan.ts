// Makes one page of a plan: chooses its files, routes them, and signs their sources.

import { bytesOfRun, runsCovering } from "../../../protocol/checksums.ts";
import type { Region } from "../../../protocol/wire/accounts.ts";
import type { Plan, PlanFile, ResolveRequest, Source, TensorPlace } from "../../../protocol/wire/plans.ts";
import type { Signing } from "../../stores/store.ts";
import { findRegion, regionHint } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { objectKey } from "../copies/copies.ts";
import { type SearchArea, searchAreaOf } from "../copies/routing.ts";
import { firstExpiry, keptUntil, signingAt, sourceOf } from "../copies/signing.ts";
import type { Stamped } from "../memory/remembered-plans.ts";
import type { Counted, Resolved } from "../memory/tally.ts";
import { asKnown } from "../models/visibility.ts";
import {
  type FilePage,
  globWarnings,
  type ListedCopy,
  type ListedFile,
  listPage,
  locate,
  withPaths,
  writeCursor,
} from "./files.ts";
import { ticketFor } from "./fill-tickets.ts";
import { compactFormOf, deltaOf } from "./forms.ts";
import { inHubLayout, refsOf } from "./hub-layout.ts";
import { type Routed, routeFiles, type Target } from "./route-files.ts";
import { StandbyFiles } from "./standby-files.ts";
import { chooseTensors } from "./tensors.ts";

const DEGRADED =
  "The service cannot reach its database. This is the last release that it knows of, and no region is filled.";
const UNCOUNTED: Counted = { reads: [], uses: new Map() };

/** `reusable` says for how long, and with which copies, the same request would get the same plan. */
type Made = Resolved & { reusable?: Stamped & { until: number } };

export async function makePlan(ctx: Context, of: Target, request: ResolveRequest, origin: string): Promise<Made> {
  const { accountId, release } = of;
  const models = of.models.map(asKnown);
  const target = request.layout ? { ...of, files: await inHubLayout(accountId, of.models, of.files) } : of;
  const signing = signingAt(ctx, origin);
  const planWith = (files: PlanFile[], warnings: string[], cursor?: string): Plan => {
    const sources = files.flatMap((file) => file.sources);
    const expiresAt = new Date(firstExpiry(sources, signing)).toISOString();
    const degraded = of.files instanceof StandbyFiles || undefined;
    if (degraded) warnings.push(DEGRADED);
    return {
      release,
      models,
      expiresAt,
      warnings: warnings.length > 0 ? warnings : undefined,
      files,
      cursor,
      degraded,
    };
  };
  if (request.have === release) {
    const plan = planWith([], await globWarnings(ctx.db, target.files, request, true));
    return { plan: { ...plan, unchanged: true }, ...UNCOUNTED };
  }

  const region = findRegion(ctx.configuration.regions, request.region ?? "");
  const area = searchAreaOf(ctx.configuration, region, target.homes);
  const inForms = target.isPlainOnly ? { ...request, forms: [] } : request;
  const { files, isLast, tensors, stamped } = await choosePage(ctx, target, inForms, area);
  const cursor = isLast ? undefined : writeCursor(release, files.at(-1)?.path ?? "");
  const warnings = await globWarnings(ctx.db, target.files, request, files.length > 0);
  const hasRefs = request.layout && !request.cursor && !request.paths && !tensors && files.length > 0;
  const refs = hasRefs ? refsOf(ctx, models) : [];
  const describe = (file: ListedFile): PlanFile => withoutSources(file, tensors?.get(file.path));
  if (request.purpose === "list")
    return { plan: planWith([...refs, ...files.map(describe)], warnings, cursor), ...UNCOUNTED };

  const { routed, counts } = await routeFiles(ctx, target, files, region);
  const sign = async (file: Routed): Promise<PlanFile> => ({
    ...describe(file),
    sources: await signedSources(file.usable.map((copy) => sourceFor(ctx, copy, signing, region))),
    compact: await compactFormOf(ctx, file, signing),
    delta: await deltaOf(ctx, file, target.down, signing),
    filling: file.isFilling || undefined,
    fill: file.behind && ticketFor(ctx, { accountId, ...target.follower }, file.behind, file, signing),
  });
  if (!region) warnings.push(...regionWarnings(ctx, request.region));
  const signed = await Promise.all(routed.map(sign));
  const plan = planWith([...refs, ...signed], warnings, cursor);
  // Each miss has to ask for its fill again, and a store that could not sign may be able to the next time.
  const isSettled = routed.every((file, at) => !file.isFilling && file.usable.length === signed[at]?.sources.length);
  const reusable =
    stamped && isSettled ? { ...stamped, until: keptUntil(ctx, Date.parse(plan.expiresAt), signing) } : undefined;
  return { plan, reusable, ...(request.purpose === "renew" ? UNCOUNTED : counts) };
}

/** For a request of tensors, the page has only the files that hold them. */
async function choosePage(ctx: Context, target: Target, request: ResolveRequest, area: SearchArea): Promise<FilePage> {
  if (!request.tensors) return listPage(ctx.db, target.files, request, area, target);
  const { tensors, isLast } = await chooseTensors(ctx, target, request);
  const list = withPaths(target.files, [...tensors.keys()]);
  // Named files that are on a later page of tensors are not missing.
  const page = await listPage(ctx.db, list, isLast ? request : { ...request, paths: undefined }, area, target);
  return { ...page, isLast: isLast && page.isLast, tensors };
}

function withoutSources(file: ListedFile, tensors?: TensorPlace[]): PlanFile {
  const { path, kind, size, digest, blockSums, chunkSums } = file;
  const ranges = tensors && runsCovering(tensors).map((run) => bytesOfRun(size, run));
  return { path, kind, size, digest, crc32: blockSums, chunks: chunkSums ?? undefined, tensors, ranges, sources: [] };
}

/** A store that is without credentials for now is left out, unless the file has no other source. */
async function signedSources(sources: Promise<Source>[]): Promise<Source[]> {
  const settled = await Promise.allSettled(sources);
  const signed = settled.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
  return signed.length > 0 ? signed : Promise.all(sources);
}

/** A worker in the region of a directory store may have that mounted, and is told the file's path too. */
async function sourceFor(ctx: Context, copy: ListedCopy, signing: Signing, region?: Region): Promise<Source> {
  const source = await sourceOf(ctx, locate(copy), signing);
  const store = ctx.configuration.stores.get(copy.store ?? "");
  const mountPath =
    store?.type === "directory" && region && store.region === region.name ? store.location.mountPath : undefined;
  return mountPath ? { ...source, file: `${mountPath.replace(/\/+$/, "")}/${objectKey(copy.id)}` } : source;
}

/** A new data center must not crash a worker, so this is a warning. */
function regionWarnings({ configuration: { regions } }: Context, typed: ResolveRequest["region"]): string[] {
  if (regions.length === 0) return [];
  const effect = "so the files come from their home volume.";
  if (!typed?.trim()) return [`No region was given, ${effect} Set WARMSTART_REGION or pass --region.`];
  return [`The region ${JSON.stringify(typed)} is unknown, ${effect} ${regionHint(regions, typed)}`];
}
