// The index of a blob that holds weights. A blob has no name, so its first bytes say whether it does.

import { sql } from "drizzle-orm";
import { readGgufHeader } from "../../../protocol/formats/gguf.ts";
import { readSafetensorsHeader } from "../../../protocol/formats/safetensors.ts";
import type { Header } from "../../../protocol/formats/weight-files.ts";
import { MAX_INDEXED_HEADER_BYTES } from "../../../protocol/limits.ts";
import { weightIndexes } from "../../../schema/models.ts";
import type { Database } from "../database.ts";

export const SNIFFED_BYTES = 9;

export interface WeightsFormat {
  readHeader(start: Buffer): Header;
  /** Where the format says so at its start. */
  headerBytes?: number;
}

/** The format of a blob that starts with these bytes, if they may be those of weights. */
export function sniffWeights(start: Buffer): WeightsFormat | undefined {
  if (start.length < SNIFFED_BYTES) return undefined;
  if (start.toString("latin1", 0, 4) === "GGUF") return { readHeader: readGgufHeader };
  const headerBytes = Number(start.readBigUInt64LE()) + 8;
  const isSafetensors = start.toString("latin1", 8, SNIFFED_BYTES) === "{" && headerBytes <= MAX_INDEXED_HEADER_BYTES;
  return isSafetensors ? { readHeader: readSafetensorsHeader, headerBytes } : undefined;
}

/** Saves what each header says, if it is one of weights and it fits its blob. */
export async function indexWeights(
  db: Database,
  read: { blobId: string; size: number; header?: Header }[],
): Promise<void> {
  const indexes = read.flatMap(({ blobId, size, header }) => {
    if (!header || !("weights" in header) || !header.weights || header.fileBytes > size) return [];
    return {
      blobId,
      summary: header.weights,
      tensors: header.tensors ? JSON.stringify(header.tensors) : null,
    };
  });
  if (indexes.length === 0) return;
  const set = { summary: sql`excluded.summary`, tensors: sql`excluded.tensors` };
  await db.insert(weightIndexes).values(indexes).onConflictDoUpdate({ target: weightIndexes.blobId, set });
}
