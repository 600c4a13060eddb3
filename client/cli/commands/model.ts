import type { Command } from "commander";
import { groupBy } from "../../../protocol/batches.ts";
import { checkTag, checkVersion, DEFAULT_TAG, isBareName, shortVersion } from "../../../protocol/names.ts";
import { counted, formatSize, sum, withCommas } from "../../../protocol/quantities.ts";
import type { Version, VersionFile, VersionPublish } from "../../../protocol/wire/models.ts";
import type { Weights } from "../../../protocol/wire/plans.ts";
import { modelRef, reading, type WaitFlags, withWait } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { followRollouts } from "../rollouts.ts";
import { formatTime, table } from "../text.ts";
import { addModelDeletionCommands } from "./model-deletion.ts";
import { addModelDiffCommand } from "./model-diff.ts";
import { addModelProtectionCommands } from "./model-protection.ts";

const KIND_MARKS = { file: "", pack: "/ (pack)", executable: " (executable)", folder: "/ (empty)" };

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

function addList(model: Command): void {
  const command = model
    .command("list")
    .description("list the models, or one model's versions")
    .argument("[model]", "list this model's versions", modelRef)
    .option("--deleted", "list its deleted versions that can still be restored");
  command.action(async (name: string | undefined, flags: { deleted?: boolean }) => {
    if (flags.deleted && name === undefined) command.error("--deleted needs a model's name.");
    const { client, print } = invocationOf(command);
    if (name !== undefined) {
      const versions = await client.listVersions(name, flags);
      return print(versions, versionTable(versions));
    }
    const models = await client.listModels();
    const rows = models.map(({ name, versions, home, tags, protected: isProtected }) => [
      name,
      String(versions),
      home,
      Object.keys(tags).join(","),
      isProtected ? "protected" : "",
    ]);
    print(
      models,
      rows.length > 0
        ? table([["MODEL", "VERSIONS", "HOME", "TAGS"], ...rows])
        : ["There are no models yet. `warmstart publish` makes one."],
    );
  });
}

/** GGUF files beside safetensors, or of another quantisation, are the same weights again, and are not added up. */
function weightsIn(manifest: VersionFile[]): { parameters: number; dtypes: Weights["dtypes"]; quantisation?: string } {
  const forms = groupBy(
    manifest.flatMap(({ weights }) => weights ?? []),
    ({ quantisation }) => quantisation,
  );
  const [counted = []] = forms.has(undefined) ? [forms.get(undefined)] : forms.values();
  const byType = groupBy(
    counted.flatMap(({ dtypes }) => Object.entries(dtypes)),
    ([dtype]) => dtype,
  );
  const dtypes = Object.fromEntries([...byType].map(([dtype, all]) => [dtype, sum(all, ([, count]) => count)]));
  return {
    parameters: sum(Object.values(dtypes), Number),
    dtypes,
    quantisation: [...forms.keys()].filter(Boolean).join(", ") || undefined,
  };
}

function addShow(model: Command): void {
  const command = model
    .command("show")
    .summary("show a version and its files")
    .description("show a version, each publish of it, and its files; for a bare name, the other versions too")
    .argument("<ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef);
  command.action(async (ref: string) => {
    const { client, print } = invocationOf(command);
    const versions = isBareName(ref) ? await client.listVersions(ref) : undefined;
    const chosen = versions?.find(({ tags }) => tags.includes(DEFAULT_TAG)) ?? versions?.[0];
    const version = await client.showVersion(chosen ? `${chosen.model}@${chosen.version}` : ref);
    const manifest = await client.listFiles(`${version.model}@${version.version}`);
    const weights = weightsIn(manifest);
    const facts = [
      ["tags", version.tags.join(", ")],
      ["labels", labelsOf(version)],
      ["size", `${counted(version.files, "file")}, ${formatSize(version.bytes)}`],
      ["parameters", weights.parameters > 0 ? withCommas(weights.parameters) : ""],
      [
        "dtypes",
        Object.entries(weights.dtypes)
          .map(([dtype, count]) => `${dtype} ${withCommas(count)}`)
          .join(", "),
      ],
      ["quantisation", weights.quantisation ?? ""],
      ["published", formatTime(version.createdAt)],
    ];
    print({ ...version, ...weights, manifest, versions }, [
      `${version.model}@${version.version}`,
      ...table(facts.filter(([, value]) => value)).map((line) => `  ${line}`),
      "",
      ...publishTable(version.publishes),
      "",
      ...table([
        ["SIZE", "DIGEST", "PATH"],
        ...manifest.map(({ size, digest, path, kind }) => [
          formatSize(size),
          shortVersion(digest),
          path + KIND_MARKS[kind],
        ]),
      ]),
      ...(versions && versions.length > 1 ? ["", ...versionTable(versions)] : []),
    ]);
  });
}

function addTag(model: Command): void {
  const command = model
    .command("tag")
    .description("point a tag at a version")
    .argument("<ref>", "the version: NAME, NAME:TAG or NAME@VERSION", modelRef)
    .argument("<tag>", "the tag to make or move", reading(checkTag))
    .option("--if-version <version>", "only if the tag now names this version", reading(checkVersion))
    .option("--force", "move a followed tag even to a version that drops all its weights");
  withWait(command, "the endpoints that follow the tag have switched");
  command.action(async (ref: string, tag: string, flags: WaitFlags & { ifVersion?: string; force?: boolean }) => {
    const invocation = invocationOf(command);
    const move = await invocation.client.tag(ref, tag, flags);
    const was = move.previous && move.previous !== move.version ? ` (it was ${shortVersion(move.previous)})` : "";
    const rollouts = await followRollouts(invocation, move.rollouts, flags);
    invocation.print(move, [`${move.model}:${tag} is ${shortVersion(move.version)}${was}.`, ...rollouts]);
  });
}

export function addModelCommands(program: Command): void {
  const model = program.command("model").description("list, show, tag and delete models and versions");
  addList(model);
  addShow(model);
  addTag(model);
  addModelDiffCommand(model);
  addModelDeletionCommands(model);
  addModelProtectionCommands(model);
}
