import { createHash } from "node:crypto";
import { sha256Hex } from "../../protocol/checksums.ts";
import type { ByteStream } from "../../server/stores/store.ts";
import { S3Error } from "./errors.ts";
import type { SignatureChain } from "./request.ts";

/** A chunk's head has a size and a signature, and a trailer a checksum. */
const MOST_LINE_BYTES = 512;
const MOST_TRAILERS = 8;
const LF = 0x0a;
const TRAILER_SIGNATURE = "x-amz-trailer-signature";

function incomplete(what: string): S3Error {
  return new S3Error("IncompleteBody", `The aws-chunked body ${what}.`);
}

/** Takes lines and runs of bytes from a stream, however that is cut into pieces. */
class Reader {
  #unread: Uint8Array = new Uint8Array();

  constructor(private readonly pieces: AsyncIterator<Uint8Array>) {}

  /** At most `most` bytes, and none only at the end. */
  async take(most: number | ((unread: Uint8Array) => number)): Promise<Uint8Array> {
    while (this.#unread.length === 0) {
      const next = await this.pieces.next();
      if (next.done) break;
      this.#unread = next.value;
    }
    const taken = this.#unread.subarray(0, typeof most === "number" ? most : most(this.#unread));
    this.#unread = this.#unread.subarray(taken.length);
    return taken;
  }

  /** Nothing at the end. */
  async line(): Promise<string | undefined> {
    for (let line = ""; line.length < MOST_LINE_BYTES; ) {
      const room = MOST_LINE_BYTES - line.length;
      const piece = await this.take((unread) => unread.subarray(0, room).indexOf(LF) + 1 || room);
      line += Buffer.from(piece).toString("latin1");
      if (piece.length === 0 || line.endsWith("\n")) return line === "" ? undefined : line.trim();
    }
    throw incomplete("has a line that is too long");
  }
}

/** The bytes inside an `aws-chunked` body. Its trailers go into `trailers`. With a `chain`, every part must be signed. */
export async function* unchunk(body: ByteStream, trailers: Map<string, string>, chain?: SignatureChain): ByteStream {
  const reader = new Reader(body[Symbol.asyncIterator]());
  for (let size = -1; size !== 0; ) {
    const [, digits, signature = ""] =
      /^([0-9a-f]{1,12})(?:;chunk-signature=(\w+))?$/i.exec((await reader.line()) ?? "") ?? [];
    if (digits === undefined) throw incomplete("lacks a chunk's size");
    size = Number.parseInt(digits, 16);
    const hash = chain && createHash("sha256");
    for (let left = size; left > 0; ) {
      const piece = await reader.take(left);
      if (piece.length === 0) throw incomplete("ends inside a chunk");
      left -= piece.length;
      hash?.update(piece);
      yield piece;
    }
    if (size > 0 && (await reader.line()) !== "") throw incomplete("has a chunk that is longer than it says");
    chain?.("PAYLOAD", hash?.digest("hex") ?? "", signature);
  }
  for (let line = await reader.line(), count = 0; line !== undefined; line = await reader.line()) {
    const [, name, value = ""] = /^([\w-]+):\s*(.*)$/.exec(line) ?? [];
    if (++count > MOST_TRAILERS || (line !== "" && !name))
      throw new S3Error("MalformedTrailerError", "The body's trailers cannot be read.");
    if (name) trailers.set(name.toLowerCase(), value);
  }
  if (!chain || trailers.size === 0) return;
  const signed = [...trailers].filter(([name]) => name !== TRAILER_SIGNATURE).map((pair) => `${pair.join(":")}\n`);
  chain("TRAILER", sha256Hex(signed.join("")), trailers.get(TRAILER_SIGNATURE) ?? "");
}
