// Finding copies. states.ts changes them.

import { and, eq, inArray, isNotNull, type SQL, sql } from "drizzle-orm";
import {
  ACTIVE_STATES,
  type BlobRow,
  blobs,
  type CopyRow,
  type CopyState,
  copies,
  IS_PLAIN,
} from "../../../schema/blobs.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import type { Database } from "../database.ts";

/** A copy with the blob that it holds and the volume that it is placed on. */
export interface Placed {
  copy: CopyRow;
  blob: BlobRow;
  volume: VolumeRow;
  /** For a delta, the copies of its bases to decode it from, if they are not those on its own volume. */
  bases?: Placed[];
}

export const OBJECT_FOLDER = "blobs/";

export function objectKey(copyId: string): string {
  return OBJECT_FOLDER + copyId;
}

/** The plain copies that meet all the conditions. The other finders here give only plain copies too. */
export function findCopies(db: Database, ...where: (SQL | undefined)[]): Promise<Placed[]> {
  return findCopiesInAnyForm(db, IS_PLAIN, ...where);
}

/** With the compact copies and deltas, for those who check objects or can do without what they find. */
export function findCopiesInAnyForm(db: Database, ...where: (SQL | undefined)[]): Promise<Placed[]> {
  return db
    .select({ copy: copies, blob: blobs, volume: volumes })
    .from(copies)
    .innerJoin(blobs, eq(blobs.id, copies.blobId))
    .innerJoin(volumes, eq(volumes.id, copies.volumeId))
    .where(and(...where));
}

/** True of one copy, while it is in this state. */
export function isCopyIn(state: CopyState, copyId: string): SQL | undefined {
  return and(eq(copies.id, copyId), eq(copies.state, state));
}

/** The copies of these blobs that are on a volume or on their way there. */
export function activeCopies(db: Database, volumeId: string, blobIds: string[]): Promise<Placed[]> {
  return findCopies(db, eq(copies.volumeId, volumeId), inArray(copies.blobId, blobIds), sql`state in ${ACTIVE_STATES}`);
}

export function readyCopies(db: Database, blobId: string): Promise<Placed[]> {
  return findCopies(db, eq(copies.blobId, blobId), eq(copies.state, "ready"));
}

export function isCopyOn(volumeId: string, blobId: string): SQL | undefined {
  return and(eq(copies.blobId, blobId), eq(copies.volumeId, volumeId));
}

export function isDamagedOn(volumeId: string, blobId: string): SQL | undefined {
  return and(isCopyOn(volumeId, blobId), eq(copies.state, "damaged"));
}

/** How many recent copies of the blob on the volume turned out bad. */
export function badCopyCount(db: Database, volumeId: string, blobId: string): Promise<number> {
  return db.$count(copies, and(isCopyOn(volumeId, blobId), IS_PLAIN, isNotNull(copies.problem)));
}
