// Clients such as s5cmd and the Run:ai streamer read a file in ranges, and say neither which content they began with
// nor which ranges belong together. Two of them on one host even send the same requests. So when the file changes,
// the readers of the old content are refused, and new ones start only once those have stopped:
//
//   old reader   [0-7] [8-15]    │    [16-23] refused
//   new reader                   │  [0-7] waits ......... [0-7] [8-15] [16-23]
//                             switch

import type { ByteRange } from "../../../../protocol/checksums.ts";

/** Readers that have been silent for this long are taken to have stopped. It is the longest that a new one waits. */
export const QUIET_MS = 10_000;
/** For this long, a reader that had only paused is still refused. */
export const REMEMBERED_MS = 3600_000;

export interface Asked {
  etag: string;
  size: number;
  /** Left out for a HEAD. */
  range?: ByteRange;
  /** By the client's clock, where it signs each request. */
  sentAt?: number;
}

/** What the same key, program and host have asked of this file. */
export interface Progress {
  etag: string;
  bytesLeft: number;
  openReplies: number;
  quietMs: number;
  /** Set while a reader of earlier content may still come back. */
  abandoned?: { byClient: number | null } | null;
}

/** `switch` serves, and from then on counts for the new content. `pass` serves, and counts nothing. */
export type Decision = "serve" | "switch" | "pass" | "wait" | "refuse";

export function isUnfinished({ bytesLeft, openReplies }: Progress): boolean {
  return bytesLeft > 0 || openReplies > 0;
}

export function isUnderWay({ bytesLeft, openReplies, quietMs }: Progress): boolean {
  return quietMs < QUIET_MS && (bytesLeft !== 0 || openReplies > 0);
}

export function decide(progress: Progress, { etag, size, range, sentAt }: Asked): Decision {
  const goesOn = range !== undefined && range.offset > 0;
  if (progress.etag === etag) {
    if (!goesOn || !progress.abandoned) return "serve";
    const wasSentBefore = sentAt !== undefined && sentAt < (progress.abandoned.byClient ?? 0);
    // More than the new readers have left to read can only be an old reader's.
    return wasSentBefore || range.length > progress.bytesLeft ? "refuse" : "serve";
  }
  if (goesOn) return progress.quietMs < (isUnfinished(progress) ? REMEMBERED_MS : QUIET_MS) ? "refuse" : "switch";
  if (progress.quietMs >= QUIET_MS || (progress.bytesLeft === 0 && progress.openReplies === 0)) return "switch";
  if (range?.length === size) return "pass";
  // rclone asks for its ranges in any order, so this may be the last that an old reader lacks.
  return range && progress.bytesLeft < 0 ? "refuse" : "wait";
}
