// The index of a compact form: how each block is coded, and where it lies. docs/reference/formats.md has the layout.

import { BLOCK_BYTES, type ByteRange, blockCount, pieceOf, type Run } from "../checksums.ts";

/** The number of the layout, by which a client says that it can read it. */
export const COMPACT_FORMAT = 1;
/** That of a delta, whose blocks may also be coded against their references: bytes of earlier blobs. */
export const DELTA_FORMAT = 2;

/** The block is stored as it is. Any other method of format 1 is the width of its elements, and so the number of its planes. */
export const STORED = 0;
export const WIDTHS = [1, 2, 4] as const;
export type Width = (typeof WIDTHS)[number];
/** The block is its reference, and takes no bytes. */
export const SAME = 8;
/** The block is its reference, but for a list of changed bytes. */
export const SPARSE = 9;
/** By width: the planes are those of the block's XOR with its reference. */
export const XORED = { 1: 17, 2: 18, 4: 20 } as const;
export type Method = typeof STORED | Width | typeof SAME | typeof SPARSE | (typeof XORED)[Width];
const COMPACT_METHODS: readonly Method[] = [STORED, ...WIDTHS];
const DELTA_METHODS: readonly Method[] = [...COMPACT_METHODS, SAME, SPARSE, ...Object.values(XORED)];

export function needsReference(method: Method): boolean {
  return method >= SAME;
}

function isPossibleLength(method: Method, coded: number, plain: number): boolean {
  if (method === STORED) return coded === plain;
  return method === SAME ? coded === 0 : coded > 0 && coded < plain;
}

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
  constructor(entries: Buffer, size: number, format = COMPACT_FORMAT) {
    const methods = format === DELTA_FORMAT ? DELTA_METHODS : COMPACT_METHODS;
    if (entries.length !== blockCount(size) * ENTRY_BYTES)
      throw new BadCoding("its index is for a file of another size");
    for (let block = 0; block < blockCount(size); block++) {
      const method = methods.find((known) => known === entries[block * ENTRY_BYTES]);
      const coded = entries.readUIntBE(block * ENTRY_BYTES + 1, ENTRY_BYTES - 1);
      const plain = pieceOf(size, BLOCK_BYTES, block).length;
      if (method === undefined || !isPossibleLength(method, coded, plain))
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
