import { groupBy } from "./batches.ts";
import type { Listed } from "./formats/inspect.ts";
import { nameOf } from "./paths.ts";
import { counted, formatSize, totalSize } from "./quantities.ts";

/** Each file costs a worker a round trip, so this many small ones take longer than their bytes would. */
const MANY_SMALL = { files: 1000, bytes: 64 * 1024 };

/** Other forms of the weights that transformers and diffusers load from safetensors, by the start of their names. */
const OTHER_FORMS = [
  /^consolidated.*\.(safetensors|pth?)(\.index\.json)?$/,
  /^(pytorch_model|diffusion_pytorch_model|adapter_model|model)\b.*\.(bin|pth?|ckpt)(\.index(\.\w+)?\.json)?$/,
  /^(tf_model|flax_model|rust_model)\b.*\.(h5|msgpack|ot)(\.index\.json)?$/,
];

const folderOf = (path: string): string => path.slice(0, Math.max(0, path.lastIndexOf("/")));

/** Says how these files could be published so that workers get them sooner. */
export function speedHints(files: Listed[]): string[] {
  return [...doubledWeights(files), ...smallFiles(files)];
}

function doubledWeights(files: Listed[]): string[] {
  const byFolder = groupBy(files, ({ path }) => folderOf(path));
  const spare = [...byFolder].flatMap(([folder, siblings]) => {
    // Meta's models keep their consolidated weights in a folder `original`.
    const beside = nameOf(folder) === "original" ? (byFolder.get(folderOf(folder)) ?? []) : siblings;
    const names = beside.map(({ path }) => nameOf(path));
    const preferred = new Set(names.filter((name) => /^(?!consolidated).*\.safetensors$/.test(name)));
    return siblings.filter(({ path }) => {
      const name = nameOf(path);
      const hasTwin = preferred.has(name.replace(/\.(bin|pth?|ckpt)$/, ".safetensors")) && !preferred.has(name);
      return hasTwin || (preferred.size > 0 && OTHER_FORMS.some((form) => form.test(name)));
    });
  });
  if (spare.length === 0) return [];
  const globs = new Set(spare.map(({ path }) => path.replace(/\d+-of-\d+/, "*").replaceAll("'", "?")));
  const flags = [...globs].map((glob) => `--exclude '${glob}'`).join(" ");
  return [`The same weights seem to be here twice. Every worker is saved ${formatSize(totalSize(spare))} by: ${flags}`];
}

function smallFiles(files: Listed[]): string[] {
  const environments = new Set(
    files.flatMap(
      ({ path }) =>
        /^(.*?\bnode_modules)\/|^(.+)\/pyvenv\.cfg$|^(.*?\bsite-packages)\//.exec(path)?.slice(1).filter(Boolean) ?? [],
    ),
  );
  const small = files.filter(({ size }) => size < MANY_SMALL.bytes);
  if (environments.size === 0 && small.length < MANY_SMALL.files) return [];
  const byTop = [...groupBy(small, ({ path }) => (path.includes("/") ? (path.split("/")[0] ?? "") : "."))];
  const [folder = "."] =
    environments.size > 0 ? [...environments].sort() : (byTop.sort((a, b) => b[1].length - a[1].length)[0] ?? []);
  const count = files.filter(({ path }) => folder === "." || path.startsWith(`${folder}/`)).length;
  return [
    `${folder} has ${counted(count, "file")}, and each costs every worker a request. Pack it with --pack ${folder}, or leave it out with --exclude.`,
  ];
}
