import type { Crc32 } from "../../protocol/checksums.ts";
import { BLOCK_BYTES, blockCount, CRC_BYTES } from "../../protocol/checksums.ts";

/** Takes the CRC32 of each block of a stream that starts on a block's boundary, in whatever pieces it comes. */
export class BlockSums {
  readonly #sums: Buffer;
  #seen = 0;
  #crc = 0;

  constructor(
    private readonly length: number,
    private readonly crc32: Crc32,
  ) {
    this.#sums = Buffer.alloc(blockCount(length) * CRC_BYTES);
  }

  update(piece: Uint8Array): void {
    for (let at = 0; at < piece.length; ) {
      const slice = piece.subarray(at, at + BLOCK_BYTES - (this.#seen % BLOCK_BYTES));
      this.#crc = this.crc32(slice, this.#crc);
      at += slice.length;
      this.#seen += slice.length;
      if (this.#seen % BLOCK_BYTES === 0 || this.#seen === this.length) {
        this.#sums.writeUInt32BE(this.#crc, (blockCount(this.#seen) - 1) * CRC_BYTES);
        this.#crc = 0;
      }
    }
  }

  get isComplete(): boolean {
    return this.#seen === this.length;
  }

  /** Meaningful once all of the stream has been seen. */
  get sums(): Buffer {
    return this.#sums;
  }
}
