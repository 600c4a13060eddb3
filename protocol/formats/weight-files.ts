import type { TensorPlace, Weights } from "../wire/plans.ts";

/** What the start of a weights file says about the file. */
export type Header =
  /** The header goes on past the bytes given: try again with at least this many. */
  | { needsBytes: number }
  | { flaw: string }
  /** The file has at least this many bytes, or with `isExact` just so many. */
  | { fileBytes: number; isExact: boolean; weights?: Weights; tensors?: TensorPlace[] };

const WEIGHT_ENDINGS =
  /\.(safetensors|gguf|ggml|onnx|onnx_data|pt|pth|ckpt|bin|h5|keras|msgpack|npz|ot|pb|tflite|nemo|pdparams|engine|plan)$/i;
/** What trainers and tokenizers save beside the weights, with the same endings. */
const COMPANIONS = /(^|\/)(training_args|optimizer|scheduler|scaler|rng_state|tokenizer|vocab)([._-][^/]*)?\.\w+$/i;

/** Whether a file's name says that it holds a model's weights. */
export function isNamedAsWeights(path: string): boolean {
  return WEIGHT_ENDINGS.test(path) && !COMPANIONS.test(path);
}

/** Gives up to `length` bytes. */
export type ReadRange = (length: number, offset?: number) => Promise<Buffer>;

const ZIP = {
  start: Buffer.from("PK\x03\x04"),
  /** The record that ends an archive. Only a comment may follow it. */
  end: Buffer.from("PK\x05\x06"),
  endBytes: 22,
  mostCommentBytes: 0xffff,
  /** In place of an offset that is in a Zip64 record. */
  inZip64: 0xffffffff,
};
const SNIFFED_BYTES = 128;
const MAY_BE_ZIP = /\.(bin|pt|pth|pt2|ckpt|npz|keras)$/i;
/** Other .bin files hold anything, and a .pth file in site-packages is a list of folders. */
const NEVER_EMPTY = /(^|\/)(\w*pytorch_model|adapter_model)\b[^/]*\.bin$|\.(pt|ckpt|onnx)$|^(?!.*-packages\/).*\.pth$/i;
/** What `curl -O` and `wget` save in a file's place when a site, a bucket or the Hub refuses it. */
const ERROR_REPLY =
  /^\s*(<!doctype html|<html|(<\?xml[^>]*>\s*)?<Error>|\{\s*"error"\s*:|(Entry|Repository|Revision) not found|Invalid username or password|Access to model )/i;

function hasZipEnd(tail: Buffer, tailAt: number): boolean {
  const lastStart = tail.length - ZIP.endBytes;
  for (let at = tail.indexOf(ZIP.end); at >= 0 && at <= lastStart; at = tail.indexOf(ZIP.end, at + 1)) {
    const [directoryBytes, directoryAt] = [tail.readUInt32LE(at + 12), tail.readUInt32LE(at + 16)];
    const hasDirectory = directoryAt === ZIP.inZip64 || directoryAt + directoryBytes <= tailAt + at;
    if (hasDirectory && at + ZIP.endBytes + tail.readUInt16LE(at + 20) <= tail.length) return true;
  }
  return false;
}

/** Says what is plainly wrong with weights that have no header to check, such as PyTorch's zip archives and pickles. */
export async function flawInArchive(path: string, size: number, read: ReadRange): Promise<string | undefined> {
  if (!isNamedAsWeights(path) && !MAY_BE_ZIP.test(path)) return undefined;
  const start = await read(SNIFFED_BYTES);
  if (ERROR_REPLY.test(start.toString())) return "it is a web page or a server's error message, and not weights";
  if (size < ZIP.start.length && NEVER_EMPTY.test(path) && start.equals(ZIP.start.subarray(0, size)))
    return `it is cut short, at ${size} bytes`;
  if (!MAY_BE_ZIP.test(path) || !start.subarray(0, ZIP.start.length).equals(ZIP.start)) return undefined;
  const tailAt = Math.max(0, size - ZIP.endBytes - ZIP.mostCommentBytes);
  if (hasZipEnd(await read(size - tailAt, tailAt), tailAt)) return undefined;
  return `it is cut short, at ${size} bytes, before the end of its zip archive`;
}
