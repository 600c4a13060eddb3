// What is written is remembered by name, and its bytes are made again to compare with what is served.

import { createCipheriv, createHash } from "node:crypto";
import type { ByteRange } from "../../protocol/checksums.ts";
import { likeWeights } from "../support/compact-form.ts";
import type { Dice } from "./dice.ts";

export type Content = `${string}/${number}`;
/** A version's files, by path. */
export type Manifest = Record<string, Content>;

/** The ending makes any content count as weights. A followed tag would not move from tensors to other bytes without it. */
export const WEIGHTS = "weights.bin";

export const KIB = 1024;
const CHUNK_BYTES = 8 * KIB * KIB;
/** Two chunks, and so two parts. */
export const LARGE_BYTES = CHUNK_BYTES + 300 * KIB;
/** Four parts, the last a short one. */
export const BURST_BYTES = 2 * CHUNK_BYTES + LARGE_BYTES;
/** Over a block, as a file must be to get a compact form. */
export const CODABLE_BYTES = KIB * KIB + 30 * KIB;
const COMPRESSIBLE = "compressible.";
const NUDGED = `${COMPRESSIBLE}nudged.`;
/** Of a safetensors file with one tensor, with its length. */
const HEADER_BYTES = 128;
/** Of 256 values, so 2%. */
const NUDGED_VALUES = 5;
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

/** A safetensors file of BF16 that differs a little from all others of its family, so that a delta pays. */
export function nudgedContent(dice: Dice, family: number): Content {
  return `${NUDGED}${family}:${newContent(dice, CODABLE_BYTES)}`;
}

export function isNudged(content: Content): boolean {
  return content.startsWith(NUDGED);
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
  const end = Math.min(offset + length, sizeOf(content));
  if (isNudged(content)) return nudgedBytes(content, end).subarray(offset);
  const random = randomBytes(content, end);
  return (isCompressible(content) ? likeWeights(random) : random).subarray(offset);
}

function randomBytes(seed: string, length: number): Buffer {
  return createCipheriv("aes-256-ctr", sha256(seed), Buffer.alloc(16)).update(Buffer.alloc(length));
}

function nudgedBytes(content: Content, length: number): Buffer {
  const bytes = likeWeights(randomBytes(content.slice(0, content.indexOf(":")), length));
  const rolls = randomBytes(content, Math.ceil(length / 2));
  for (let at = 0; at < length; at += 2) if ((rolls[at / 2] ?? 0) < NUDGED_VALUES) bytes[at] = (bytes[at] ?? 0) ^ 1;
  const tensorBytes = sizeOf(content) - HEADER_BYTES;
  const tensors = { weight: { dtype: "BF16", shape: [tensorBytes / 2], data_offsets: [0, tensorBytes] } };
  const header = Buffer.alloc(HEADER_BYTES, " ");
  header.write(JSON.stringify(tensors), header.writeBigUInt64LE(BigInt(HEADER_BYTES - 8)));
  header.copy(bytes);
  return bytes;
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
