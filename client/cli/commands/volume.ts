import { temporaryCredentials } from "../../../protocol/errors.ts";
import { ADDRESSINGS, TIERS, VOLUME_KINDS, type VolumeKind } from "../../../protocol/names.ts";
import { checkVolumeName } from "../../../protocol/places.ts";
import { formatSize } from "../../../protocol/quantities.ts";
import type {
  BucketAddress,
  BucketKey,
  Volume,
  VolumeContents,
  VolumeRequest,
} from "../../../protocol/wire/volumes.ts";
import type { SearchOptions } from "../../library/api.ts";
import { firstGiven } from "../../library/settings.ts";
import type { CliCommand, Invocation } from "../command.ts";
import { checkedBy, size } from "../flags.ts";
import { factTable, type Line, listing, table } from "../text.ts";

type CreateFlags = Partial<Pick<Volume, "kind" | "region" | "size" | "tier"> & Omit<BucketAddress, "accessKeyId">>;

const FLAGS_OF: Record<VolumeKind, (keyof CreateFlags)[]> = {
  global: [],
  network: ["region", "size", "tier"],
  external: ["bucket", "prefix", "endpointUrl", "s3Region", "addressing"],
};
const volumeName = checkedBy(checkVolumeName);

function whereIs({ kind, region, tier, bucket }: Volume): string {
  if (bucket) return `s3://${bucket.bucket}/${bucket.prefix}`;
  return kind === "network" ? `${region} (${tier})` : "all regions";
}

function useOf({ bucket, usedBytes, size }: Volume): string {
  return bucket ? "-" : formatSize(usedBytes) + (size === undefined ? "" : ` of ${formatSize(size)}`);
}

export async function listVolumes({ client, print }: Invocation, flags: SearchOptions): Promise<void> {
  const volumes = await client.listVolumes(flags);
  const rows = volumes.map((volume) => [volume.name, volume.kind, whereIs(volume), useOf(volume), volume.label ?? ""]);
  print(volumes, table([["VOLUME", "KIND", "WHERE", "USED"], ...rows]));
}

function printVolume({ print }: Invocation, volume: Volume): void {
  const { id, name, label, kind, bucket, replicaBytes, compactBytes = 0, endpoints, models } = volume;
  const cache = Object.entries({ replicas: replicaBytes - compactBytes, "compact copies": compactBytes });
  const facts = factTable({
    id,
    label,
    where: whereIs(volume),
    address: bucket && `${bucket.endpointUrl ?? "AWS"}, ${bucket.s3Region}`,
    addressing: bucket?.addressing,
    "access key": bucket?.accessKeyId,
    used:
      !bucket &&
      useOf(volume) + cache.map(([what, bytes]) => (bytes > 0 ? `, ${formatSize(bytes)} of it ${what}` : "")).join(""),
    endpoints: endpoints.join(", "),
    "home of": models.join(", "),
  });
  print(volume, [`${name}: ${kind === "external" ? "an" : "a"} ${kind} volume`, ...facts]);
}

function describeContents(contents: VolumeContents): Line[] {
  const { volume, usedBytes, size, models, endpoints, otherModelBytes } = contents;
  const under = (header: string[], rows: [string, ...number[]][]): string[] =>
    rows.length > 0
      ? ["", ...table([header, ...rows.map(([name, ...sizes]) => [name, ...sizes.map((each) => formatSize(each))])])]
      : [];
  return [
    `${volume} holds ${formatSize(usedBytes)}${size === undefined ? "" : ` of ${formatSize(size)}`}.`,
    ...factTable({
      "own files": formatSize(contents.fileBytes),
      models: formatSize(usedBytes - contents.fileBytes),
      "of those, compact forms": formatSize(contents.compactBytes),
      "awaiting deletion, besides": formatSize(contents.awaitingDeletionBytes),
    }),
    ...under(
      ["MODEL", "USED", "HOME COPIES", "PINNED", "EVICTABLE", "ON THE WAY"],
      models.map((each) => [
        each.model,
        each.usedBytes,
        each.ownBytes,
        each.pinnedBytes,
        each.unpinnedBytes,
        each.reservedBytes,
      ]),
    ),
    otherModelBytes > 0 && `Other models hold ${formatSize(otherModelBytes)}.`,
    ...under(
      ["ENDPOINT", "REPLICAS", "COMPACT FORMS"],
      endpoints.map((each) => [each.endpoint, each.replicaBytes, each.compactBytes]),
    ),
  ];
}

/** Secrets come from the environment, where `ps` and the shell's history do not show them. */
function keyFromEnvironment({ command, view }: Invocation): BucketKey {
  const { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_SECURITY_TOKEN } = process.env;
  const [accessKeyId, secretAccessKey] = [firstGiven(AWS_ACCESS_KEY_ID), firstGiven(AWS_SECRET_ACCESS_KEY)];
  if (!accessKeyId || !secretAccessKey)
    return command.error("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to the bucket's key.");
  if (firstGiven(AWS_SESSION_TOKEN, AWS_SECURITY_TOKEN)) throw temporaryCredentials();
  view.onNote(`Using the access key ${accessKeyId}, from AWS_ACCESS_KEY_ID.`);
  return { accessKeyId, secretAccessKey };
}

function requestFrom(call: Invocation, name: string, flags: CreateFlags): VolumeRequest {
  const hasFlagOf = (kind: VolumeKind): boolean => FLAGS_OF[kind].some((flag) => flags[flag] !== undefined);
  const kind = flags.kind ?? VOLUME_KINDS.find(hasFlagOf) ?? "global";
  const stray = VOLUME_KINDS.find((other) => other !== kind && hasFlagOf(other));
  if (stray) call.command.error(`The volume is ${kind}, and some of these flags are for one that is ${stray}.`);
  const { region, size, tier, bucket, prefix, endpointUrl, s3Region, addressing } = flags;
  if (kind === "global") return { kind, name };
  if (kind === "network" && region && size) return { kind, name, region, size, tier };
  if (kind === "network") return call.command.error("A network volume needs --region and --size.");
  if (!bucket) return call.command.error("An external volume needs --bucket.");
  return { kind, name, bucket, prefix, endpointUrl, s3Region, addressing, ...keyFromEnvironment(call) };
}

export function addVolume(program: CliCommand): void {
  const group = program.subcommand("volume", "make and manage volumes");
  const onVolume = (name: string, summary: string): CliCommand =>
    group.subcommand(name, summary).argument("<volume>", "the volume's name or id", (text) => text.trim());

  group
    .subcommand("create", "make a volume, or register a bucket as one")
    .description("make a volume, or register a bucket with the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    .argument("<name>", "the new volume's name, which must be a legal bucket name", volumeName)
    .choice("--kind <kind>", "global, network or external (default: as the other flags imply)", VOLUME_KINDS)
    .option("--region <region>", "network: where it is")
    .option("--size <size>", "network: its size, such as 100GB", size)
    .choice("--tier <tier>", `network: ${TIERS.join(" or ")}`, TIERS)
    .option("--bucket <bucket>", "external: the bucket")
    .option("--prefix <prefix>", "external: only this folder of it")
    .option("--endpoint-url <url>", "external: the provider's address (default: AWS)")
    .option("--s3-region <name>", "external: the bucket's region (default: us-east-1)")
    .choice("--addressing <style>", "external: path, or virtual to put the bucket in the host", ADDRESSINGS)
    .run(async (call, name: string, flags: CreateFlags) => {
      printVolume(call, await call.client.createVolume(requestFrom(call, name, flags)));
    });

  group.subcommand("list", "list the volumes").withSearch("their name or label").run(listVolumes);

  onVolume("show", "show a volume").run(async (call, name: string) => {
    printVolume(call, await call.client.showVolume(name));
  });

  onVolume("contents", "show what fills a volume").run(async ({ client, print }, name: string) => {
    const contents = await client.volumeContents(name);
    print(contents, describeContents(contents));
  });

  onVolume("rename", "give a volume another name")
    .argument("<name>", "its new name", volumeName)
    .run(async (call, name: string, to: string) => {
      printVolume(call, await call.client.changeVolume(name, { name: to }));
    });

  onVolume("resize", "grow a network volume")
    .argument("[size]", "the new size, such as 200GB", size)
    .option("--size <size>", "the new size, in place of the argument", size)
    .run(async (call, name: string, typed: number | undefined, flags: { size?: number }) => {
      const { client, command } = call;
      const newSize = typed ?? flags.size ?? command.error("Give the new size, such as 200GB.");
      printVolume(call, await client.changeVolume(name, { size: newSize }));
    });

  const rotates = "give an external volume the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, if it works";
  onVolume("rotate", rotates).run(async (call, name: string) => {
    printVolume(call, await call.client.rotateVolumeKey(name, keyFromEnvironment(call)));
  });

  const deletes = "delete a volume and its files for good; an external one is only unregistered";
  onVolume("delete", deletes).run(async ({ client, print }, typed: string) => {
    const volume = await client.deleteVolume(typed);
    if (volume.bucket) print(volume, [`Unregistered "${volume.name}". Nothing in its bucket was touched.`]);
    else print(volume, [`Deleted the volume "${volume.name}" and its files.`]);
  });

  program
    .subcommand("region", "list the regions")
    .subcommand("list", "list the regions and their tiers")
    .run(async ({ client, print }) => {
      const regions = await client.listRegions();
      const rows = regions.map(({ name, tiers, near }) => [name, tiers.join(",") || "-", near.join(",") || "-"]);
      print(regions, listing(["REGION", "TIERS", "NEAR"], rows, "The configuration has no regions."));
    });
}
