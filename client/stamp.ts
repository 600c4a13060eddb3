import type { BigIntStats } from "node:fs";

/** Changes whenever a file does. Unlike the modification time, the change time cannot be set back. */
export function stampOf({ size, mtimeNs, ctimeNs }: BigIntStats): string {
  return `${size}:${mtimeNs}:${ctimeNs}`;
}
