import { type Header, MAX_HEADER_BYTES } from "./header.ts";

const DEFAULT_ALIGNMENT = 32;
const [UINT32, STRING, ARRAY] = [4, 8, 9];
/** The width of each type of metadata value that has a fixed one. */
const VALUE_BYTES: Record<number, number> = { 0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8 };
const MAX_ARRAY_DEPTH = 8;

/** For each of ggml's tensor types, by its number: the elements in a block, and the block's bytes. */
// biome-ignore format: a table
const TENSOR_BLOCKS: Record<number, [number, number]> = {
  0: [1, 4], 1: [1, 2], 2: [32, 18], 3: [32, 20], 6: [32, 22], 7: [32, 24], 8: [32, 34], 9: [32, 36],
  10: [256, 84], 11: [256, 110], 12: [256, 144], 13: [256, 176], 14: [256, 210], 15: [256, 292],
  16: [256, 66], 17: [256, 74], 18: [256, 98], 19: [256, 50], 20: [32, 18], 21: [256, 110], 22: [256, 82],
  23: [256, 136], 24: [1, 1], 25: [1, 2], 26: [1, 4], 27: [1, 8], 28: [1, 8], 29: [256, 56], 30: [1, 2],
  34: [256, 54], 35: [256, 66], 39: [32, 17],
};

/** Ends the parse from any depth. */
class Verdict {
  constructor(readonly header: Header) {}
}

class Reader {
  at = 0;

  constructor(private readonly bytes: Buffer) {}

  /** Moves on, and gives the position before. */
  pass(length: number): number {
    this.at += length;
    if (this.at > MAX_HEADER_BYTES) throw new Verdict({ flaw: "its header has no end" });
    if (this.at > this.bytes.length) throw new Verdict({ needsBytes: this.at });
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

  skipValues(type: number, count: number, depth = 0): void {
    const width = VALUE_BYTES[type];
    if (width !== undefined) this.pass(width * count);
    else if (type === STRING) for (let left = count; left > 0; left--) this.pass(this.uint64());
    else if (type === ARRAY && depth < MAX_ARRAY_DEPTH) {
      for (let left = count; left > 0; left--) this.skipValues(this.uint32(), this.uint64(), depth + 1);
    } else throw new Verdict({ flaw: `its metadata has a value of the unknown type ${type}` });
  }
}

/** Metadata, a table of tensors, then their data at aligned offsets. */
export function readGgufHeader(start: Buffer): Header {
  try {
    return parse(new Reader(start));
  } catch (error) {
    if (error instanceof Verdict) return error.header;
    throw error;
  }
}

function parse(reader: Reader): Header {
  if (reader.text(4) !== "GGUF") return { flaw: "it does not start with a GGUF header" };
  // Version 1, big-endian files and future versions lay the rest out otherwise, and get the benefit of the doubt.
  if (![2, 3].includes(reader.uint32())) return { fileBytes: reader.at, isExact: false };
  const tensors = reader.uint64();
  let alignment = DEFAULT_ALIGNMENT;
  for (let left = reader.uint64(); left > 0; left--) {
    const [key, type] = [reader.text(), reader.uint32()];
    if (key === "general.alignment" && type === UINT32) alignment = reader.uint32() || DEFAULT_ALIGNMENT;
    else reader.skipValues(type, 1);
  }
  let dataBytes = 0;
  for (let left = tensors; left > 0; left--) {
    reader.skipValues(STRING, 1);
    let elements = 1;
    for (let dimensions = reader.uint32(); dimensions > 0; dimensions--) elements *= reader.uint64();
    // A type newer than the table counts as empty, so only its start is checked.
    const [blockElements, blockBytes] = TENSOR_BLOCKS[reader.uint32()] ?? [1, 0];
    dataBytes = Math.max(dataBytes, reader.uint64() + Math.floor(elements / blockElements) * blockBytes);
  }
  return {
    fileBytes: tensors === 0 ? reader.at : Math.ceil(reader.at / alignment) * alignment + dataBytes,
    isExact: false,
  };
}
