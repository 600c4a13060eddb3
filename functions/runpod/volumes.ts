// Runpod's routes for volumes, so that scripts written for them manage Warmstart's.

import { z } from "zod";
import { WarmstartError } from "../../protocol/errors.ts";
import { MAX_SMALL_REQUEST_BYTES } from "../../protocol/limits.ts";
import { TIERS, type VolumeKind } from "../../protocol/names.ts";
import { type Page, PageQuery, Text, Time } from "../../protocol/wire/common.ts";
import { BucketAddress, BucketKey, type Volume, type VolumeRequest } from "../../protocol/wire/volumes.ts";
import { changeVolume, createVolume, deleteVolume, rotateKey } from "../../server/core/volumes/lifecycle.ts";
import { listVolumes, showVolume } from "../../server/core/volumes/listing.ts";
import { type Call, type Route, route } from "../api/route.ts";
import type { Dialect } from "../json.ts";

const GB = 1e9;
export const TYPES = { standard: "STANDARD", "high-performance": "HIGH_PERFORMANCE" } as const;

const Label = Text.trim().min(1).max(191);
const SizeInGb = z.int().min(10).max(4096);
export const VolumeType = z.enum(TYPES);
const Authentication = z.object({ type: z.literal("ACCESS_KEY"), ...BucketKey.shape });

const Address = {
  protocol: z.literal("S3"),
  bucket: Text,
  endpointUrl: Text.optional(),
  region: Text.optional(),
  prefix: Text.optional(),
  addressing: BucketAddress.shape.addressing,
};
const Connection = z.object({ ...Address, authentication: Authentication });

const Named = { id: z.string(), name: z.string() };

const RunpodVolume = z.union([
  z.object({ ...Named, size: z.int(), dataCenter: z.string(), type: VolumeType }),
  z.object({
    ...Named,
    createdAt: Time,
    connection: z.object({ ...Address, authentication: Authentication.omit({ secretAccessKey: true }) }),
  }),
  z.object({ ...Named, createdAt: Time }),
]);
type RunpodVolume = z.infer<typeof RunpodVolume>;

export const Pagination = z.object({ nextCursor: z.string().nullable(), hasNextPage: z.boolean() });

export function paginationOf({ cursor }: Page<unknown>): z.infer<typeof Pagination> {
  return { nextCursor: cursor ?? null, hasNextPage: cursor !== undefined };
}

function toRunpod(volume: Volume): RunpodVolume {
  const { id, size, region = "", tier = "standard", bucket, createdAt } = volume;
  const name = volume.label ?? volume.name;
  if (size !== undefined) return { id, name, size: Math.ceil(size / GB), dataCenter: region, type: TYPES[tier] };
  if (!bucket) return { id, name, createdAt };
  const { s3Region, accessKeyId, prefix, ...address } = bucket;
  const authentication = { type: "ACCESS_KEY" as const, accessKeyId };
  const where = { ...address, region: s3Region, prefix: prefix || undefined };
  return { id, name, createdAt, connection: { protocol: "S3", ...where, authentication } };
}

export const RUNPOD: Dialect = { base: "/v2", maxBodyBytes: MAX_SMALL_REQUEST_BYTES, schemaError: "bad_field" };

/** Each kind has routes of its own, to which the others' volumes do not exist. */
async function ofKind({ ctx, caller, params }: Call<{ id: string }>, kind: VolumeKind): Promise<Volume> {
  const volume = await showVolume(ctx, caller, params.id);
  if (volume.kind === kind) return volume;
  throw new WarmstartError("no_such_volume", `There is no ${kind} volume "${params.id}".`);
}

function routesFor<Body extends { name: string }>(
  kind: VolumeKind,
  body: z.ZodType<Body>,
  toRequest: (body: Body) => VolumeRequest,
): Route[] {
  const plural = `${kind}Volumes`;
  return [
    route(`GET /${kind}-volumes`, "read", {
      summary: `List the ${kind} volumes, as Runpod does`,
      query: PageQuery,
      reply: z.object({ [plural]: z.array(RunpodVolume), pagination: Pagination }),
      async handle({ ctx, caller, query }) {
        const page = await listVolumes(ctx, caller, query, kind);
        return { [plural]: page.items.map(toRunpod), pagination: paginationOf(page) };
      },
    }),
    route(`POST /${kind}-volumes`, "write", {
      summary: "Make one. Its name is a label",
      body,
      status: 201,
      reply: RunpodVolume,
      handle: async ({ ctx, caller, body }) => toRunpod(await createVolume(ctx, caller, toRequest(body), body.name)),
    }),
    route(`GET /${kind}-volumes/{id}`, "read", {
      summary: "Show one",
      reply: RunpodVolume,
      handle: async (call) => toRunpod(await ofKind(call, kind)),
    }),
    route(`PATCH /${kind}-volumes/{id}`, "write", {
      summary: "Change its label or, for a network volume, grow it",
      body: z.strictObject({ name: Label.optional(), size: SizeInGb.optional() }),
      reply: RunpodVolume,
      async handle(call) {
        const { ctx, caller, body } = call;
        const change = { label: body.name, size: body.size && body.size * GB };
        return toRunpod(await changeVolume(ctx, caller, (await ofKind(call, kind)).id, change));
      },
    }),
    route(`DELETE /${kind}-volumes/{id}`, "write", {
      summary: "Delete one",
      status: 204,
      reply: RunpodVolume,
      handle: async (call) => toRunpod(await deleteVolume(call.ctx, call.caller, (await ofKind(call, kind)).id)),
    }),
  ];
}

export const VOLUME_ROUTES: Route[] = [
  ...routesFor("global", z.strictObject({ name: Label }), ({ name }) => ({ kind: "global", name })),
  ...routesFor(
    "network",
    z.strictObject({ name: Label, size: SizeInGb, dataCenter: Text.min(1), type: VolumeType.optional() }),
    ({ name, size, dataCenter, type }) => ({
      kind: "network",
      name,
      size: size * GB,
      region: dataCenter,
      tier: TIERS.find((tier) => TYPES[tier] === type),
    }),
  ),
  ...routesFor(
    "external",
    z.strictObject({ name: Label, connection: Connection }),
    ({ name, connection: { region, authentication, ...address } }) => ({
      ...address,
      ...authentication,
      kind: "external",
      name,
      s3Region: region,
    }),
  ),
  route("PUT /external-volumes/{id}/authentication", "write", {
    summary: "Replace an external volume's key, if the new one works",
    body: z.union([z.object({ protocol: z.literal("S3").optional(), authentication: Authentication }), Authentication]),
    reply: RunpodVolume,
    async handle(call) {
      const { ctx, caller, body } = call;
      const key = "authentication" in body ? body.authentication : body;
      return toRunpod(await rotateKey(ctx, caller, (await ofKind(call, "external")).id, key));
    },
  }),
];
