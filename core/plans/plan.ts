import type { Plan, PlanFile, ResolveRequest } from "../../protocol/wire/plans.ts";
import type { Signing } from "../../stores/store.ts";
import { findRegion, regionHint } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { readCursor, writeCursor } from "./cursor.ts";
import { type ListedFile, listPage, locate } from "./files.ts";
import type { Counted, Routed, Target } from "./route-files.ts";
import { countsOf, routeFiles } from "./route-files.ts";
import { signingAt, sourceOf } from "./signing.ts";

export interface Resolved extends Counted {
  plan: Plan;
}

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
  if (request.have === release) return { plan: { ...head, unchanged: true, files: [] }, ...UNCOUNTED };

  const { files, isLast } = await listPage(ctx.db, target.files, request, readCursor(request).after);
  const cursor = isLast ? undefined : writeCursor(release, files.at(-1)?.path ?? "");
  if (request.purpose === "list") return { plan: { ...head, files: files.map(unsigned), cursor }, ...UNCOUNTED };

  const region = findRegion(ctx.configuration.regions, request.region ?? "");
  const routing = await routeFiles(ctx, target, files, region);
  const planned = await Promise.all(routing.files.map((file) => signed(ctx, file, signing)));
  return {
    plan: { ...head, warnings: region ? undefined : regionWarnings(ctx, request.region), files: planned, cursor },
    ...(request.purpose === "renew" ? UNCOUNTED : countsOf(routing)),
  };
}

function unsigned({ path, kind, size, digest, blockSums }: ListedFile): PlanFile {
  return { path, kind, size, digest, crc32: Buffer.from(blockSums).toString("base64"), sources: [] };
}

async function signed(ctx: Context, file: Routed, signing: Signing): Promise<PlanFile> {
  const sources = await Promise.all(file.usable.map((copy) => sourceOf(ctx, locate(copy), signing)));
  return { ...unsigned(file), sources, filling: file.isFilling || undefined };
}

/** A new data center must not crash a worker, so this is a warning. */
function regionWarnings(
  { configuration: { regions } }: Context,
  typed: ResolveRequest["region"],
): string[] | undefined {
  if (regions.length === 0) return undefined;
  const effect = "so the files come from their home volume.";
  if (!typed?.trim()) return [`No region was given, ${effect} Set WARMSTART_REGION or pass --region.`];
  return [`The region ${JSON.stringify(typed)} is unknown, ${effect} ${regionHint(regions, typed)}`];
}
