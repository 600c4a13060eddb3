import { groupBy } from "../../../protocol/batches.ts";
import { checkTag, checkVersion, DEFAULT_TAG, isBareName, shortVersion } from "../../../protocol/names.ts";
import { counted, formatSize, sum, withCommas } from "../../../protocol/quantities.ts";
import type { TagRequest, Version, VersionFile, VersionPublish } from "../../../protocol/wire/models.ts";
import type { Weights } from "../../../protocol/wire/plans.ts";
import type { SearchOptions } from "../../library/api.ts";
import type { Changes } from "../../library/diff.ts";
import type { CliCommand, Invocation, WaitFlags } from "../command.ts";
import { modelRef, reading } from "../flags.ts";
import { followRollouts } from "../rollouts.ts";
import { factTable, formatFiles, formatTime, joined, type Line, listing, noneFound, table } from "../text.ts";
import { addModelDeletion } from "./model-deletion.ts";

const KIND_MARKS = { file: "", pack: "/ (pack)", executable: " (executable)", folder: "/ (empty)" };
const MOST_CHANGES_LISTED = 30;

function labelsOf({ labels }: Pick<Version, "labels">): string {
  return Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .join(" ");
}

function versionTable(versions: Version[]): string[] {
  const rows = versions.map((each) => [
    shortVersion(each.version),
    each.tags.join(","),
    formatSize(each.bytes),
    formatTime(each.createdAt),
    labelsOf(each),
    each.restorableUntil ? `restorable until ${formatTime(each.restorableUntil)}` : "",
  ]);
  return table([["VERSION", "TAGS", "SIZE", "PUBLISHED", "LABELS"], ...rows]);
}

function publishTable(publishes: VersionPublish[]): string[] {
  const rows = publishes.map((each) => [formatTime(each.at), each.key?.name ?? "", each.tag ?? "", labelsOf(each)]);
  return table([["PUBLISHED", "BY", "TO", "LABELS"], ...rows]);
}

function fileTable(files: VersionFile[]): string[] {
  const rows = files.map((file) => [
    formatSize(file.size),
    shortVersion(file.digest),
    file.path + KIND_MARKS[file.kind],
  ]);
  return table([["SIZE", "DIGEST", "PATH"], ...rows]);
}

/** GGUF files beside safetensors, or of another quantisation, are the same weights again, and are not added up. */
function weightsIn(manifest: VersionFile[]): { parameters: number; dtypes: Weights["dtypes"]; quantisation?: string } {
  const all = manifest.flatMap(({ weights }) => weights ?? []);
  const forms = groupBy(all, ({ quantisation }) => quantisation);
  const [oneForm = []] = forms.has(undefined) ? [forms.get(undefined)] : forms.values();
  const counts = new Map<string, number>();
  for (const [dtype, count] of oneForm.flatMap(({ dtypes }) => Object.entries(dtypes)))
    counts.set(dtype, (counts.get(dtype) ?? 0) + count);
  const quantisation = joined([...forms.keys()], ", ") || undefined;
  return { parameters: sum(counts.values(), Number), dtypes: Object.fromEntries(counts), quantisation };
}

function describeChanges({ added, removed, changed, unchanged }: Changes, noun: string): Line[] {
  const lines = [
    ...added.map((name) => `  + ${name}`),
    ...removed.map((name) => `  - ${name}`),
    ...changed.map((name) => `  ~ ${name}`),
  ];
  if (lines.length + unchanged === 0) return [];
  const more = lines.length - MOST_CHANGES_LISTED;
  const head = `${counted(changed.length, noun)} changed, ${added.length} added, ${removed.length} removed, ${unchanged} unchanged`;
  return [head, ...lines.slice(0, MOST_CHANGES_LISTED), more > 0 && `  and ${more} more; --json lists them all`];
}

async function list(
  call: Invocation,
  name: string | undefined,
  flags: SearchOptions & { deleted?: boolean },
): Promise<void> {
  if (name !== undefined) {
    const versions = await call.client.listVersions(name, flags);
    return call.print(versions, versionTable(versions));
  }
  if (flags.deleted) call.command.error("--deleted needs a model's name.");
  const models = await call.client.listModels(flags);
  const rows = models.map(({ name, versions, home, tags, protected: isProtected }) => [
    name,
    String(versions),
    home,
    Object.keys(tags).join(","),
    isProtected ? "protected" : "",
  ]);
  const none = noneFound(flags, "There are no models yet. `warmstart publish` makes one.");
  call.print(models, listing(["MODEL", "VERSIONS", "HOME", "TAGS"], rows, none));
}

async function show({ client, print }: Invocation, ref: string): Promise<void> {
  const versions = isBareName(ref) ? await client.listVersions(ref) : undefined;
  const chosen = versions?.find(({ tags }) => tags.includes(DEFAULT_TAG)) ?? versions?.[0];
  const version = await client.showVersion(chosen ? `${chosen.model}@${chosen.version}` : ref);
  const manifest = await client.listFiles(`${version.model}@${version.version}`);
  const weights = weightsIn(manifest);
  const dtypes = Object.entries(weights.dtypes).map(([dtype, count]) => `${dtype} ${withCommas(count)}`);
  print({ ...version, ...weights, manifest, versions }, [
    `${version.model}@${version.version}`,
    ...factTable({
      tags: version.tags.join(", "),
      labels: labelsOf(version),
      size: formatFiles(version),
      parameters: weights.parameters > 0 && withCommas(weights.parameters),
      dtypes: dtypes.join(", "),
      quantisation: weights.quantisation,
      published: formatTime(version.createdAt),
    }),
    "",
    ...publishTable(version.publishes),
    "",
    ...fileTable(manifest),
    ...(versions && versions.length > 1 ? ["", ...versionTable(versions)] : []),
  ]);
}

export function addModel(program: CliCommand): void {
  const group = program.subcommand("model", "list, show, tag and delete models and versions");

  group
    .subcommand("list", "list the models, or one model's versions")
    .argument("[model]", "list this model's versions", modelRef)
    .option("--deleted", "list its deleted versions that can still be restored")
    .withSearch("their name or, for versions, their id, tags or labels")
    .run(list);

  group
    .subcommand("show", "show a version and its files")
    .description("show a version, each publish of it, and its files; for a bare name, the other versions too")
    .argument("<ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef)
    .run(show);

  group
    .subcommand("tag", "point a tag at a version")
    .argument("<ref>", "the version: NAME, NAME:TAG or NAME@VERSION", modelRef)
    .argument("<tag>", "the tag to make or move", reading(checkTag))
    .option("--if-version <version>", "only if the tag now names this version", reading(checkVersion))
    .option("--if-absent", "only if there is no such tag yet")
    .option("--force", "move a followed tag even to a version that drops all its weights")
    .withWait("the endpoints that follow the tag have switched")
    .run(async (call, ref: string, tag: string, flags: WaitFlags & Omit<TagRequest, "tag">) => {
      const move = await call.client.tag(ref, tag, flags);
      call.done = move;
      const was = move.previous && move.previous !== move.version ? ` (it was ${shortVersion(move.previous)})` : "";
      const rollouts = await followRollouts(call, move.rollouts, flags);
      call.print(move, [`${move.model}:${tag} is ${shortVersion(move.version)}${was}.`, ...rollouts]);
    });

  group
    .subcommand("diff", "say how two versions differ")
    .description("say which files and tensors differ between two versions")
    .argument("<from-ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef)
    .argument("<to-ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef)
    .run(async ({ client, view, print }, from: string, to: string) => {
      const diff = await client.diff(from, to, view);
      const heading = `${shortVersion(diff.from)} -> ${shortVersion(diff.to)}`;
      print(diff, [heading, ...describeChanges(diff.files, "file"), ...describeChanges(diff.tensors, "tensor")]);
    });

  group
    .subcommand("rename", "give a model another name, with its history")
    .argument("<model>", "the model's name", modelRef)
    .argument("<name>", "its new name", modelRef)
    .run(async ({ client, print }, from: string, to: string) => {
      const renamed = await client.renameModel(from, to);
      print(renamed, [
        `Renamed ${renamed.from} to ${renamed.model}. Workers can still read it by the old name.`,
        `Change your pipelines: a publish to ${renamed.from} would now make a new model.`,
        renamed.endpoints.length > 0 && `These endpoints go on serving it: ${renamed.endpoints.join(", ")}.`,
        renamed.keys.length > 0 && `These keys' scopes have the new name: ${renamed.keys.join(", ")}.`,
      ]);
    });

  addModelDeletion(group);
}
