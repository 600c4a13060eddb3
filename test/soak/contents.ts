// What is written is remembered by name, and its bytes are made again to compare with what is served.

import { createCipheriv, createHash } from "node:crypto";
import type { ByteRange } from "../../protocol/checksums.ts";
import { likeWeights } from "../support/compact-form.ts";
import type { Dice } from "./dice.ts";

export type Content = `${string}/${number}`;
/** A version's files, by path. */
export type Manifest = Record<string, Content>;

export const KIB = 1024;
const CHUNK_BYTES = 8 * KIB * KIB;
/** Two chunks, and so two parts. */
export const LARGE_BYTES = CHUNK_BYTES + 300 * KIB;
/** Four parts, the last a short one. */
export const BURST_BYTES = 2 * CHUNK_BYTES + LARGE_BYTES;
/** Over a block, as a file must be to get a compact form. */
export const CODABLE_BYTES = KIB * KIB + 30 * KIB;
const COMPRESSIBLE = "compressible.";
export const COMMON_BYTES = 8 * KIB;
/** Few enough to meet, and enough that each is often unreferenced when it is written again. */
const COMMON_CONTENTS = 150;

export function newContent(dice: Dice, size: number): Content {
  return `${dice.unique()}/${size}`;
}

export function compressibleContent(dice: Dice, size: number): Content {
  return `${COMPRESSIBLE}${newContent(dice, size)}`;
}

export function isCompressible(content: Content): boolean {
  return content.startsWith(COMPRESSIBLE);
}

/** One that others write too, so that "already have it" races with merging and collection. */
export function commonContent(dice: Dice): Content {
  return `common.${dice.between(1, COMMON_CONTENTS)}/${COMMON_BYTES}`;
}

export function sizeOf(content: Content): number {
  return Number(content.split("/")[1]);
}

function sha256(...pieces: (string | Buffer)[]): Buffer {
  return pieces.reduce((hash, piece) => hash.update(piece), createHash("sha256")).digest();
}

export function bytesOf(content: Content, range?: ByteRange): Buffer {
  const { offset, length } = range ?? { offset: 0, length: sizeOf(content) };
  const zeros = Buffer.alloc(Math.min(offset + length, sizeOf(content)));
  const random = createCipheriv("aes-256-ctr", sha256(content), Buffer.alloc(16)).update(zeros);
  return (isCompressible(content) ? likeWeights(random) : random).subarray(offset);
}

/** From the format's description, and not by the product's code. A reader may meet the id before its writer hears it. */
export function versionOf(manifest: Manifest): string {
  return versionOfBytes(
    Object.fromEntries(Object.entries(manifest).map(([path, content]) => [path, bytesOf(content)])),
  );
}

export function versionOfBytes(files: Record<string, Buffer>): string {
  const lines = Object.entries(files).map(([path, bytes]) => {
    const pieces: Buffer[] = [Buffer.from(bytes.length.toString(16).padStart(16, "0"), "hex")];
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) pieces.push(sha256(bytes.subarray(at, at + CHUNK_BYTES)));
    return `${path}\0file\0${sha256(...pieces).toString("hex")}\n`;
  });
  return sha256(...lines.sort()).toString("hex", 0, 20);
}
