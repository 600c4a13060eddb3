import { sql } from "drizzle-orm";
import { bytesOfRun, runsCovering } from "../../../protocol/checksums.ts";
import type { Region } from "../../../protocol/wire/accounts.ts";
import type { PlanFile, ResolveRequest, Source, TensorPlace } from "../../../protocol/wire/plans.ts";
import type { Signing } from "../../stores/store.ts";
import { findRegion, regionHint } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { objectKey } from "../copies/copies.ts";
import { searchAreaOf } from "../copies/routing.ts";
import { firstExpiry, signingAt, sourceOf } from "../copies/signing.ts";
import { arrayOf } from "../database.ts";
import type { Counted, Resolved } from "../memory/tally.ts";
import { readCursor, writeCursor } from "./cursor.ts";
import { globWarnings, type ListedCopy, type ListedFile, listPage, locate } from "./files.ts";
import { inHubLayout, refsOf } from "./hub-layout.ts";
import { countsOf, type Routed, routeFiles, type Target } from "./route-files.ts";
import { chooseTensors } from "./tensors.ts";

const UNCOUNTED: Counted = { reads: [], uses: new Map() };

export async function makePlan(
  ctx: Context,
  target: Target,
  request: ResolveRequest,
  origin: string,
): Promise<Resolved> {
  const { release, models } = target;
  const signing = signingAt(ctx, origin);
  const head = { release, models, expiresAt: new Date(signing.signedAt + signing.lifetimeMs).toISOString() };
  const all = request.layout ? inHubLayout(target.accountId, models) : target.files;
  if (request.have === release) {
    const warnings = ifAny(await globWarnings(ctx.db, all, request, true));
    return { plan: { ...head, unchanged: true, warnings, files: [] }, ...UNCOUNTED };
  }

  const { after } = readCursor(request);
  const chosen = request.tensors && (await chooseTensors(ctx, target, all, request, request.tensors, after));
  const tensors = chosen?.tensors;
  const list = tensors ? sql`select * from (${all}) f where path = any(${arrayOf(tensors.keys(), "text")})` : all;
  // Named files that are on a later page of tensors are not missing.
  const hasMoreTensors = chosen?.isLast === false;
  const region = findRegion(ctx.configuration.regions, request.region ?? "");
  const { files, isLast } = await listPage(
    ctx.db,
    list,
    hasMoreTensors ? { ...request, paths: undefined } : request,
    after,
    searchAreaOf(ctx.configuration, region, target.homes),
  );
  const cursor = isLast && !hasMoreTensors ? undefined : writeCursor(release, files.at(-1)?.path ?? "");
  const unmatched = await globWarnings(ctx.db, all, request, files.length > 0);
  const hasRefs = request.layout && !request.cursor && !request.paths && !tensors && files.length > 0;
  const refs = hasRefs ? refsOf(ctx, models) : [];
  const describe = (file: ListedFile): PlanFile => unsigned(file, tensors?.get(file.path));
  if (request.purpose === "list")
    return {
      plan: { ...head, warnings: ifAny(unmatched), files: [...refs, ...files.map(describe)], cursor },
      ...UNCOUNTED,
    };

  const routing = await routeFiles(ctx, target, files, region);
  const sign = async (file: Routed): Promise<PlanFile> => ({
    ...describe(file),
    sources: await thoseSigned(file.usable.map((copy) => sourceFor(ctx, copy, region, signing))),
    filling: file.isFilling || undefined,
  });
  const planned = [...refs, ...(await Promise.all(routing.files.map(sign)))];
  const expiresAt = new Date(
    firstExpiry(
      planned.flatMap(({ sources }) => sources),
      signing,
    ),
  ).toISOString();
  return {
    plan: {
      ...head,
      expiresAt,
      warnings: ifAny([...unmatched, ...(region ? [] : regionWarnings(ctx, request.region))]),
      files: planned,
      cursor,
    },
    ...(request.purpose === "renew" ? UNCOUNTED : countsOf(routing)),
  };
}

function ifAny(warnings: string[]): string[] | undefined {
  return warnings.length > 0 ? warnings : undefined;
}

function unsigned({ path, kind, size, digest, blockSums, chunkSums }: ListedFile, tensors?: TensorPlace[]): PlanFile {
  const ranges = tensors && runsCovering(tensors).map((run) => bytesOfRun(size, run));
  return {
    path,
    kind,
    size,
    digest,
    crc32: blockSums,
    chunks: chunkSums ?? undefined,
    tensors,
    ranges,
    sources: [],
  };
}

/** A store that is without credentials for now is left out, unless the file has no other source. */
async function thoseSigned(sources: Promise<Source>[]): Promise<Source[]> {
  const signed = (await Promise.allSettled(sources)).flatMap((each) =>
    each.status === "fulfilled" ? [each.value] : [],
  );
  return signed.length > 0 ? signed : Promise.all(sources);
}

async function sourceFor(
  ctx: Context,
  copy: ListedCopy,
  region: Region | undefined,
  signing: Signing,
): Promise<Source> {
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
