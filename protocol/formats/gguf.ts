import { MAX_HEADER_BYTES } from "../limits.ts";
import type { Header } from "./weight-files.ts";

const DEFAULT_ALIGNMENT = 32;
const [UINT32, STRING, ARRAY] = [4, 8, 9];
/** The width of each type of metadata value that has a fixed one. */
const VALUE_BYTES: Record<number, number> = { 0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8 };
const MAX_ARRAY_DEPTH = 8;
/** What each kind of entry takes with an empty name and no content. */
const LEAST_BYTES = { string: 8, array: 12, metadata: 13, tensor: 24, dimension: 8 };

/** For each of ggml's tensor types, by its number: its name, the elements in a block, and the block's bytes. */
// biome-ignore format: a table
const TENSOR_TYPES: Record<number, [string, number, number]> = {
  0: ["F32", 1, 4], 1: ["F16", 1, 2], 2: ["Q4_0", 32, 18], 3: ["Q4_1", 32, 20],
  6: ["Q5_0", 32, 22], 7: ["Q5_1", 32, 24], 8: ["Q8_0", 32, 34], 9: ["Q8_1", 32, 36],
  10: ["Q2_K", 256, 84], 11: ["Q3_K", 256, 110], 12: ["Q4_K", 256, 144], 13: ["Q5_K", 256, 176],
  14: ["Q6_K", 256, 210], 15: ["Q8_K", 256, 292], 16: ["IQ2_XXS", 256, 66], 17: ["IQ2_XS", 256, 74],
  18: ["IQ3_XXS", 256, 98], 19: ["IQ1_S", 256, 50], 20: ["IQ4_NL", 32, 18], 21: ["IQ3_S", 256, 110],
  22: ["IQ2_S", 256, 82], 23: ["IQ4_XS", 256, 136], 24: ["I8", 1, 1], 25: ["I16", 1, 2],
  26: ["I32", 1, 4], 27: ["I64", 1, 8], 28: ["F64", 1, 8], 29: ["IQ1_M", 256, 56],
  30: ["BF16", 1, 2], 34: ["TQ1_0", 256, 54], 35: ["TQ2_0", 256, 66], 39: ["MXFP4", 32, 17],
  40: ["NVFP4", 64, 36], 41: ["Q1_0", 128, 18], 42: ["Q2_0", 64, 18],
};

/** The values of `general.file_type` that stand for a mix of types, which the tensors' own do not tell apart. */
// biome-ignore format: a table
const MIXES: Record<number, string> = {
  11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 21: "Q2_K_S",
  22: "IQ3_XS", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M",
};

/** Ends the parse from any depth. */
class EarlyEnd {
  constructor(readonly header: Header) {}
}

class Reader {
  at = 0;

  constructor(private readonly bytes: Buffer) {}

  /** Moves on, and gives the position before. */
  pass(length: number): number {
    this.at += length;
    if (this.at > MAX_HEADER_BYTES) throw new EarlyEnd({ flaw: "its header has no end" });
    if (this.at > this.bytes.length) throw new EarlyEnd({ needsBytes: this.at });
    return this.at - length;
  }

  uint32(): number {
    return this.bytes.readUInt32LE(this.pass(4));
  }

  uint64(): number {
    return Number(this.bytes.readBigUInt64LE(this.pass(8)));
  }

  text(length = this.uint64()): string {
    return this.bytes.toString("utf8", this.pass(length), this.at);
  }

  /** A count of things that each take `leastBytes` or more. One that cannot be true ends the parse at once. */
  count(leastBytes: number, read = this.uint64()): number {
    if (read * leastBytes > MAX_HEADER_BYTES)
      throw new EarlyEnd({ flaw: "its header claims more entries than can fit" });
    return read;
  }

  skipValues(type: number, count: number, depth = 0): void {
    const width = VALUE_BYTES[type];
    if (width !== undefined) this.pass(width * count);
    else if (type === STRING)
      for (let left = this.count(LEAST_BYTES.string, count); left > 0; left--) this.pass(this.uint64());
    else if (type === ARRAY && depth < MAX_ARRAY_DEPTH) {
      for (let left = this.count(LEAST_BYTES.array, count); left > 0; left--)
        this.skipValues(this.uint32(), this.uint64(), depth + 1);
    } else throw new EarlyEnd({ flaw: `its metadata has a value of the unknown type ${type}` });
  }
}

/** Metadata, a table of tensors, then their data at aligned offsets. */
export function readGgufHeader(start: Buffer): Header {
  try {
    return parse(new Reader(start));
  } catch (error) {
    if (error instanceof EarlyEnd) return error.header;
    throw error;
  }
}

function parse(reader: Reader): Header {
  if (reader.text(4) !== "GGUF") return { flaw: "it does not start with a GGUF header" };
  // Version 1, big-endian files and future versions lay the rest out otherwise, and get the benefit of the doubt.
  if (![2, 3].includes(reader.uint32())) return { fileBytes: reader.at, isExact: false };
  const tensors = reader.count(LEAST_BYTES.tensor);
  let alignment = DEFAULT_ALIGNMENT;
  let mix: string | undefined;
  for (let left = reader.count(LEAST_BYTES.metadata); left > 0; left--) {
    const [key, type] = [reader.text(), reader.uint32()];
    if (key === "general.alignment" && type === UINT32) alignment = reader.uint32() || DEFAULT_ALIGNMENT;
    else if (key === "general.file_type" && type === UINT32) mix = MIXES[reader.uint32()];
    else reader.skipValues(type, 1);
  }
  let dataBytes = 0;
  const dtypes: Record<string, number> = {};
  for (let left = tensors; left > 0; left--) {
    reader.skipValues(STRING, 1);
    let elements = 1;
    for (let dimensions = reader.count(LEAST_BYTES.dimension, reader.uint32()); dimensions > 0; dimensions--)
      elements *= reader.uint64();
    // A type newer than the table counts as empty, so only its start is checked.
    const [dtype, blockElements, blockBytes] = TENSOR_TYPES[reader.uint32()] ?? ["unknown", 1, 0];
    dtypes[dtype] = (dtypes[dtype] ?? 0) + elements;
    dataBytes = Math.max(dataBytes, reader.uint64() + Math.floor(elements / blockElements) * blockBytes);
    if (![dtypes[dtype], dataBytes + reader.at + alignment].every(Number.isSafeInteger))
      return { flaw: "one of its tensors is impossibly large" };
  }
  const fileBytes = tensors === 0 ? reader.at : Math.ceil(reader.at / alignment) * alignment + dataBytes;
  const quantisation = mix ?? Object.entries(dtypes).sort((a, b) => b[1] - a[1])[0]?.[0];
  return { fileBytes, isExact: false, weights: { format: "gguf", tensors, dtypes, quantisation } };
}
