import type { Command } from "commander";
import { temporaryCredentials } from "../../../protocol/errors.ts";
import type { Addressing, Tier, VolumeKind } from "../../../protocol/names.ts";
import { ADDRESSINGS, TIERS, VOLUME_KINDS } from "../../../protocol/names.ts";
import { checkVolumeName } from "../../../protocol/places.ts";
import { formatSize, parseSize } from "../../../protocol/quantities.ts";
import type { BucketKey, Volume, VolumeRequest } from "../../../protocol/wire/volumes.ts";
import { firstGiven } from "../../library/settings.ts";
import { checkedBy, oneOf, reading } from "../flags.ts";
import type { Invocation } from "../invocation.ts";
import { invocationOf } from "../invocation.ts";
import type { ProgressView } from "../progress.ts";
import { table } from "../text.ts";

interface CreateFlags {
  kind?: VolumeKind;
  region?: string;
  size?: number;
  tier?: Tier;
  bucket?: string;
  prefix?: string;
  endpointUrl?: string;
  s3Region?: string;
  addressing?: Addressing;
}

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

export function volumeTable(volumes: Volume[]): string[] {
  const rows = volumes.map((volume) => [volume.name, volume.kind, whereIs(volume), useOf(volume), volume.label ?? ""]);
  return table([["VOLUME", "KIND", "WHERE", "USED"], ...rows]);
}

function describeVolume(volume: Volume): string[] {
  const { id, name, label, kind, bucket, replicaBytes, endpoints, models } = volume;
  const facts = [
    ["id", id],
    ["label", label],
    ["where", whereIs(volume)],
    ["address", bucket && `${bucket.endpointUrl ?? "AWS"}, ${bucket.s3Region}`],
    ["addressing", bucket?.addressing],
    ["access key", bucket?.accessKeyId],
    ["used", !bucket && useOf(volume) + (replicaBytes > 0 ? `, ${formatSize(replicaBytes)} of it replicas` : "")],
    ["endpoints", endpoints.join(", ")],
    ["home of", models.join(", ")],
  ].flatMap(([what, value]) => (what && value ? [[what, value]] : []));
  return [`${name}: ${kind === "external" ? "an" : "a"} ${kind} volume`, ...table(facts).map((line) => `  ${line}`)];
}

/** Secrets come from the environment, where `ps` and the shell's history do not show them. */
function keyFromEnvironment(command: Command, { onNote }: ProgressView): BucketKey {
  const { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_SECURITY_TOKEN } = process.env;
  const [accessKeyId, secretAccessKey] = [firstGiven(AWS_ACCESS_KEY_ID), firstGiven(AWS_SECRET_ACCESS_KEY)];
  if (!accessKeyId || !secretAccessKey)
    return command.error("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to the bucket's key.");
  if (firstGiven(AWS_SESSION_TOKEN, AWS_SECURITY_TOKEN)) throw temporaryCredentials();
  onNote(`Using the access key ${accessKeyId}, from AWS_ACCESS_KEY_ID.`);
  return { accessKeyId, secretAccessKey };
}

function requestFrom(command: Command, name: string, flags: CreateFlags, view: ProgressView): VolumeRequest {
  const hasFlagOf = (kind: VolumeKind): boolean => FLAGS_OF[kind].some((flag) => flags[flag] !== undefined);
  const kind = flags.kind ?? VOLUME_KINDS.find(hasFlagOf) ?? "global";
  const stray = VOLUME_KINDS.find((other) => other !== kind && hasFlagOf(other));
  if (stray) command.error(`The volume is ${kind}, and some of these flags are for one that is ${stray}.`);
  const { region, size, tier, bucket, prefix, endpointUrl, s3Region, addressing } = flags;
  if (kind === "global") return { kind, name };
  if (kind === "network")
    return region && size
      ? { kind, name, region, size, tier }
      : command.error("A network volume needs --region and --size.");
  if (!bucket) return command.error("An external volume needs --bucket.");
  return { kind, name, bucket, prefix, endpointUrl, s3Region, addressing, ...keyFromEnvironment(command, view) };
}

function addCreate(volume: Command): void {
  const command = volume
    .command("create")
    .summary("make a volume, or register a bucket as one")
    .description("make a volume, or register a bucket with the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    .argument("<name>", "the new volume's name, which must be a legal bucket name", volumeName)
    .option(
      "--kind <kind>",
      "global, network or external (default: as the other flags imply)",
      oneOf(VOLUME_KINDS, "kinds"),
    )
    .option("--region <region>", "network: where it is")
    .option("--size <size>", "network: its size, such as 100GB", reading(parseSize))
    .option("--tier <tier>", `network: ${TIERS.join(" or ")}`, oneOf(TIERS, "tiers"))
    .option("--bucket <bucket>", "external: the bucket")
    .option("--prefix <prefix>", "external: only this folder of it")
    .option("--endpoint-url <url>", "external: the provider's address (default: AWS)")
    .option("--s3-region <name>", "external: the bucket's region (default: us-east-1)")
    .option(
      "--addressing <style>",
      "external: path, or virtual to put the bucket in the host",
      oneOf(ADDRESSINGS, "styles"),
    );
  command.action(async (name: string, flags: CreateFlags) => {
    const { client, view, print } = invocationOf(command);
    const created = await client.createVolume(requestFrom(command, name, flags, view));
    print(created, describeVolume(created));
  });
}

function addList(volume: Command): void {
  const command = volume.command("list").description("list the volumes");
  command.action(async () => {
    const { client, print } = invocationOf(command);
    const volumes = await client.listVolumes();
    print(volumes, volumeTable(volumes));
  });
}

/** Adds a command that takes a volume and at most one more argument, and prints the volume afterwards. */
function addAction<Argument>(
  volume: Command,
  name: string,
  description: string,
  act: (invocation: Invocation, name: string, argument: Argument, command: Command) => Promise<Volume>,
  describe = describeVolume,
): Command {
  const command = volume.command(name).description(description).argument("<volume>", "the volume's name or id");
  return command.action(async (typed: string, argument: Argument) => {
    const invocation = invocationOf(command);
    const result = await act(invocation, typed.trim(), argument, command);
    invocation.print(result, describe(result));
  });
}

export function addVolumeCommands(program: Command): void {
  const volume = program.command("volume").description("make and manage volumes");
  addCreate(volume);
  addList(volume);
  addAction(volume, "show", "show a volume", ({ client }, name) => client.showVolume(name));
  addAction(volume, "rename", "give a volume another name", ({ client }, name, to: string) =>
    client.changeVolume(name, { name: to }),
  ).argument("<name>", "its new name", volumeName);
  addAction(volume, "resize", "grow a network volume", ({ client }, name, typed: number | undefined, command) => {
    const size = typed ?? command.opts<{ size?: number }>().size ?? command.error("Give the new size, such as 200GB.");
    return client.changeVolume(name, { size });
  })
    .argument("[size]", "the new size, such as 200GB", reading(parseSize))
    .option("--size <size>", "the new size, in place of the argument", reading(parseSize));
  addAction(
    volume,
    "rotate",
    "give an external volume the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, if it works",
    ({ client, view }, name, _, command) => client.rotateVolumeKey(name, keyFromEnvironment(command, view)),
  );
  addAction(
    volume,
    "delete",
    "delete a volume and its files for good; an external one is only unregistered",
    ({ client }, name) => client.deleteVolume(name),
    ({ name, bucket }) => [
      bucket
        ? `Unregistered "${name}". Nothing in its bucket was touched.`
        : `Deleted the volume "${name}" and its files.`,
    ],
  );
}
