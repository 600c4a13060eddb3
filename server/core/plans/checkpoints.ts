// Which safetensors files are the model, by the names that transformers and diffusers give them.

import { groupBy } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { selector } from "../../../protocol/globs.ts";
import { asFolder, withoutOuterSlashes } from "../../../protocol/paths.ts";
import type { ResolveRequest } from "../../../protocol/wire/plans.ts";
import { selectorOf } from "./files.ts";
import { outOfHubLayout } from "./hub-layout.ts";

/** What each of the two libraries calls a model's weights. */
const STEMS = ["model", "diffusion_pytorch_model"];
/** As in model.fp16, model.fp16-00001-of-00002 and the older model-00001-of-00002.fp16. */
const VARIANT = /\.([^./]+?)(?:-\d+-of-\d+)?\.safetensors$/;
const SHARD = /-\d+-of-(\d+)(?=(?:\.[^./]+)?\.safetensors$)/;
const MOST_LISTED = 8;

/** A release's safetensors files and indexes of shards. */
interface WeightFiles {
  weights: string[];
  indexes: Set<string>;
  /** The paths that an index names, from its own folder. */
  shardsOf(index: string): Promise<string[]>;
}

/** The same, with those of the weights that the request leaves to choose from. */
type Shortlist = WeightFiles & { candidates: Set<string> };

/** With its slash, and empty at the top. */
const folderOf = (path: string): string => path.slice(0, path.lastIndexOf("/") + 1);
const variantOf = (path: string): string | undefined => VARIANT.exec(path)?.[1];
const inModel = ({ layout }: ResolveRequest, path: string): string => (layout ? outOfHubLayout(path) : path);

function quoted(texts: string[]): string {
  const shown = texts.slice(0, MOST_LISTED).map((text) => JSON.stringify(text));
  return shown.join(", ") + (texts.length > MOST_LISTED ? ` and ${texts.length - MOST_LISTED} more` : "");
}

/** The shards that an index names. To save a cold start the read, it is not read if it could name only one whole set. */
async function shardsIn(files: WeightFiles, index: string, start: string, variant?: string): Promise<string[]> {
  const folder = folderOf(index);
  const isOtherVariant = (path: string): boolean => path.startsWith(start) && variantOf(path) !== variant;
  const nearby = files.weights.filter((path) => path.startsWith(folder) && !isOtherVariant(path));
  const isOfTheSet = (path: string): boolean =>
    path.startsWith(start) && Number(SHARD.exec(path)?.[1]) === nearby.length;
  if (nearby.length > 0 && nearby.every(isOfTheSet)) return nearby;

  const shards = (await files.shardsOf(index)).map((shard) => folder + shard);
  const present = new Set(files.weights);
  const missing = shards.filter((shard) => !present.has(shard));
  // An index may be published without its shards, but a part of them is no model.
  if (missing.length === 0 || missing.length === shards.length) return shards;
  const message = `${JSON.stringify(index)} names shards that are missing: ${quoted(missing)}.`;
  throw new WarmstartError("conflict", message, "Publish them, or name each file to read in `include`.");
}

/** Those of the candidates that `from_pretrained` would load from a folder: the single file, else the index's shards. */
async function checkpointIn(files: Shortlist, folder: string, variant?: string): Promise<string[] | undefined> {
  const { candidates } = files;
  const infix = variant === undefined ? "" : `.${variant}`;
  for (const start of STEMS.map((stem) => folder + stem)) {
    const single = `${start}${infix}.safetensors`;
    if (candidates.has(single)) return [single];
    const names = [`${start}.safetensors.index${infix}.json`, `${start}.safetensors${infix}.index.json`];
    const index = names.find((name) => files.indexes.has(name));
    const shards = index ? (await shardsIn(files, index, start, variant)).filter((path) => candidates.has(path)) : [];
    if (shards.length > 0) return shards;
  }
  return undefined;
}

interface Choice {
  paths: string[];
  isCheckpoint: boolean;
  isVariant: boolean;
}

/** A pipeline's component that lacks the variant gives its plain weights, as in diffusers. */
async function chooseInFolder(files: Shortlist, folder: string, own: string[], variant?: string): Promise<Choice> {
  if (variant !== undefined) {
    const checkpoint = await checkpointIn(files, folder, variant);
    const paths = checkpoint ?? own.filter((path) => variantOf(path) === variant);
    if (paths.length > 0) return { paths, isCheckpoint: checkpoint !== undefined, isVariant: true };
  }
  const checkpoint = await checkpointIn(files, folder);
  return { paths: checkpoint ?? own, isCheckpoint: checkpoint !== undefined, isVariant: false };
}

/** A checkpoint at the top is the model, and the folders under it hold other things. With none, every folder counts. */
async function chooseAmong(files: WeightFiles, paths: string[], request: ResolveRequest): Promise<Choice[]> {
  const shortlist = { ...files, candidates: new Set(paths) };
  const choices: Choice[] = [];
  const isTop = ([folder]: [string, string[]]): boolean => inModel(request, folder) === "";
  const folders = [...groupBy(paths, folderOf)];
  for (const level of [folders.filter(isTop), folders.filter((folder) => !isTop(folder))]) {
    for (const [dir, own] of level) choices.push(await chooseInFolder(shortlist, dir, own, request.tensors?.variant));
    if (choices.some(({ isCheckpoint }) => isCheckpoint)) break;
  }
  return choices;
}

/** The files to read tensors from. Each glob of `include` chooses for itself, and a file that is named is taken. */
export async function chooseWeightFiles(files: WeightFiles, request: ResolveRequest): Promise<Set<string>> {
  const { variant, subfolder } = request.tensors ?? {};
  const [isSelected, named] = [selectorOf(request), request.paths && new Set(request.paths)];
  const selected = files.weights.filter((path) => isSelected(path) && (named?.has(path) ?? true));
  const folder = subfolder === undefined ? undefined : asFolder(withoutOuterSlashes(subfolder.replace(/^\.\//, "")));
  const candidates = selected.filter((path) => folder === undefined || inModel(request, folderOf(path)) === folder);
  if (candidates.length === 0 && selected.length > 0) {
    const message = `The subfolder ${JSON.stringify(subfolder)} has no safetensors files.`;
    throw new WarmstartError("not_found", message, `Give \`subfolder\` as one of ${subfoldersOf(selected, request)}.`);
  }

  const choices: Choice[] = [];
  for (const glob of request.include?.length ? request.include : [undefined]) {
    const matches = selector({ include: glob === undefined ? undefined : [glob] });
    const paths = candidates.filter((path) => matches(inModel(request, path)));
    if (named || paths.every((path) => inModel(request, path) === glob))
      choices.push({ paths, isCheckpoint: false, isVariant: paths.some((path) => variantOf(path) === variant) });
    else choices.push(...(await chooseAmong(files, paths, request)));
  }
  if (variant !== undefined && candidates.length > 0 && !choices.some(({ isVariant }) => isVariant)) {
    const message = `The weights have no variant ${JSON.stringify(variant)}.`;
    throw new WarmstartError("not_found", message, `Their files are ${quoted(candidates)}.`);
  }
  return new Set(choices.flatMap(({ paths }) => paths));
}

function subfoldersOf(paths: string[], request: ResolveRequest): string {
  return quoted([...new Set(paths.map((path) => withoutOuterSlashes(inModel(request, folderOf(path)))))]);
}

/** The refusal of a name that is in both files of a pair. `chosen` are all the files that would have been read. */
export function ambiguity(name: string, pair: string[], chosen: string[], request: ResolveRequest): WarmstartError {
  const variants = [...new Set(pair.map(variantOf))];
  const ways = [`the files with \`include\`, from ${quoted(chosen)}`];
  if (new Set(pair.map(folderOf)).size > 1)
    ways.unshift(`a folder with \`subfolder\` (${subfoldersOf(chosen, request)})`);
  else if (variants.length > 1)
    ways.unshift(`a variant with \`variant\` (${quoted(variants.filter((each) => each !== undefined))})`);
  const message = `The tensor ${JSON.stringify(name)} is in more than one file: ${quoted(pair)}.`;
  return new WarmstartError("conflict", message, `Choose ${ways.join(", or ")}.`);
}
