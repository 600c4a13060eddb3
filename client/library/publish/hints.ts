import { posix } from "node:path";
import { groupBy } from "../../../protocol/batches.ts";
import type { Listed } from "../../../protocol/formats/inspect.ts";
import { describeCredentials, describeLeftOut } from "../../../protocol/left-out.ts";
import { asFolder } from "../../../protocol/paths.ts";
import { counted, formatSize, totalSize } from "../../../protocol/quantities.ts";
import type { Pack, Scan } from "../local/scan.ts";

/** Each file costs a worker a round trip, so this many small ones take longer than their bytes would. */
const MANY_SMALL = { files: 1000, bytes: 64 * 1024 };

/** Other forms of the weights that transformers and diffusers load from safetensors, by the start of their names. */
const OTHER_FORMS = [
  /^consolidated.*\.(safetensors|pth?)(\.index\.json)?$/,
  /^(pytorch_model|diffusion_pytorch_model|adapter_model|model)\b.*\.(bin|pth?|ckpt)(\.index(\.\w+)?\.json)?$/,
  /^(tf_model|flax_model|rust_model)\b.*\.(h5|msgpack|ot)(\.index\.json)?$/,
];

/** What a publisher would want to know about a folder, though none of it stops the publish. */
export function hintsFor({ files, packs, leftOut, credentials, unmatched }: Scan<Listed>): string[] {
  return [
    ...unmatched,
    ...describeLeftOut(leftOut),
    ...describeCredentials(credentials),
    ...doubledWeights(files),
    ...smallFiles(files),
    ...packs.flatMap(linksOut),
  ];
}

function doubledWeights(files: Listed[]): string[] {
  const byFolder = groupBy(files, ({ path }) => posix.dirname(path));
  const spare = [...byFolder].flatMap(([folder, siblings]) => {
    // Meta's models keep their consolidated weights in a folder `original`.
    const beside = posix.basename(folder) === "original" ? (byFolder.get(posix.dirname(folder)) ?? []) : siblings;
    const preferred = beside
      .map(({ path }) => posix.basename(path))
      .filter((name) => /^(?!consolidated).*\.safetensors$/.test(name));
    return siblings.filter(({ path }) => {
      const name = posix.basename(path);
      const hasTwin =
        preferred.includes(name.replace(/\.(bin|pth?|ckpt)$/, ".safetensors")) && !preferred.includes(name);
      return hasTwin || (preferred.length > 0 && OTHER_FORMS.some((form) => form.test(name)));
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

function linksOut({ path: top, entries }: Pack): string[] {
  const leaving = entries.filter(({ path, target }) => {
    const inside = posix.join(posix.dirname(path.slice(asFolder(top).length)), target ?? "");
    return target?.startsWith("/") || /^\.\.(\/|$)/.test(inside);
  });
  if (!leaving[0]) return [];
  return [
    `${leaving[0].path} is a link that leads out of its pack (${counted(leaving.length, "link")} in all). Workers get the link, and not its target.`,
  ];
}
