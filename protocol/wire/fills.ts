// Reading behind a fill: a download says which bytes it lacks, and is told which of them its region has by now.

import { z } from "zod";
import { Bytes, Text } from "./common.ts";

/** What one request may ask about, and its answer may give. A download asks again for the rest. */
export const FILLS_AT_ONCE = { fills: 64, ranges: 64, pieces: 256 };

const ByteRange = z.object({ offset: Bytes, length: Bytes });

export const FillsRequest = z.strictObject({
  reader: z.uuid().describe("Random, and the same for all of a process's requests. It tells one reader from several"),
  home: z
    .enum(["trying", "reading"])
    .optional()
    .describe(
      "The reader goes to the files' own sources while it is alone, and the fills are to leave it the link. " +
        "`trying` is answered at once, and `reading` as soon as it should stop",
    ),
  fills: z
    .array(
      z.strictObject({
        fill: Text.describe("From a plan's file"),
        wanted: z
          .array(ByteRange)
          .min(1)
          .max(FILLS_AT_ONCE.ranges)
          .describe("What the reader lacks and has no piece for. The fill copies this first"),
      }),
    )
    .min(1)
    .max(FILLS_AT_ONCE.fills)
    .describe("In the order in which the reader needs them"),
});
export type FillsRequest = z.infer<typeof FillsRequest>;

/** An object in the region's store that holds just these bytes of a file. They start and end where blocks do. */
export const Piece = z.object({ ...ByteRange.shape, url: z.string() });
export type Piece = z.infer<typeof Piece>;

export const FillProgress = z.object({
  state: z
    .enum(["moving", "stopped", "done"])
    .describe("`stopped`: do not wait for it, though it may go on. `done`: a new plan has the replica"),
  pieces: z.array(Piece).describe("Those that hold wanted bytes"),
  bytesPerSecond: Bytes.describe(
    "How fast its runners copy the file's own bytes, over the last half second or so, and in unfinished pieces too. " +
      "By this a lone reader tells a slow runner from a slow link",
  ),
});
export type FillProgress = z.infer<typeof FillProgress>;

export const FillsProgress = z.object({
  region: z.string().describe("Where the pieces are"),
  isAlone: z.boolean().describe("No other reader has asked about these fills"),
  canWait: z.boolean().describe("They are new enough to wait for a lone reader that has set `home`"),
  fills: z.array(FillProgress).describe("In the request's order"),
});
export type FillsProgress = z.infer<typeof FillsProgress>;
