// What requests that wait for fills ask of the statement that they share, and what it tells them.

import type { FillProgress } from "../../../protocol/wire/fills.ts";

/** Parts, from `first` to `last`. */
export interface PartRun {
  first: number;
  last: number;
}

export interface FillQuery {
  volumeId: string;
  reader: string;
  fills: { blobId: string; runs: PartRun[] }[];
  /** It reads from home, and so wants nothing of them. */
  isAtHome: boolean;
  /** The runners are to be told what it wants. */
  isToNote: boolean;
}

export interface FillLook {
  isAlone: boolean;
  /** In the order of the query's. */
  fills: (Omit<FillProgress, "pieces"> & { canWait: boolean; pieces: { id: string; part: number }[] })[];
}
