// The index of a compact form: how each block is coded, and where it lies. docs/reference/formats.md has the layout.

import { BLOCK_BYTES, type ByteRange, blockCount, pieceOf, type Run } from "../checksums.ts";

/** The number of the layout, by which a client says that it can read it. */
export const COMPACT_FORMAT = 1;

/** The block is stored as it is. Any other method is the width of its elements, and so the number of its planes. */
export const STORED = 0;
export const WIDTHS = [1, 2, 4] as const;
export type Method = typeof STORED | (typeof WIDTHS)[number];
const METHODS: readonly Method[] = [STORED, ...WIDTHS];

/** One byte for the method, and three for the coded length. */
export const ENTRY_BYTES = 4;

export interface CodedBlock {
  method: Method;
  bytes: Buffer;
}

/** An index or a coded block is not what an encoder writes. */
export class BadCoding extends Error {}

export function indexEntry({ method, bytes }: CodedBlock): Buffer {
  const entry = Buffer.alloc(ENTRY_BYTES);
  entry.writeUInt8(method);
  entry.writeUIntBE(bytes.length, 1, ENTRY_BYTES - 1);
  return entry;
}

/** Coded blocks follow one another in their object, so a run of a blob's blocks is one range of it. */
export class BlockIndex {
  readonly #methods: Method[] = [];
  /** Where each block starts in the object, and last where the object ends. */
  readonly #offsets = [0];

  /** Throws unless the entries fit a blob of this size. No coded block is longer than its plain one, which bounds memory. */
  constructor(entries: Buffer, size: number) {
    if (entries.length !== blockCount(size) * ENTRY_BYTES)
      throw new BadCoding("its index is for a file of another size");
    for (let block = 0; block < blockCount(size); block++) {
      const method = METHODS.find((known) => known === entries[block * ENTRY_BYTES]);
      const coded = entries.readUIntBE(block * ENTRY_BYTES + 1, ENTRY_BYTES - 1);
      const plain = pieceOf(size, BLOCK_BYTES, block).length;
      if (method === undefined || (method === STORED ? coded !== plain : coded === 0 || coded >= plain))
        throw new BadCoding(`its index is wrong at block ${block}`);
      this.#methods.push(method);
      this.#offsets.push(this.objectSize + coded);
    }
  }

  get objectSize(): number {
    return this.#offsets.at(-1) ?? 0;
  }

  methodOf(block: number): Method {
    return this.#methods[block] ?? STORED;
  }

  rangeOf({ from, to }: Run): ByteRange {
    const [start = 0, end = 0] = [this.#offsets[from], this.#offsets[to]];
    return { offset: start, length: end - start };
  }
}
