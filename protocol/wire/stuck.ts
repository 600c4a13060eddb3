import { z } from "zod";
import { Time } from "./common.ts";

/** Something that is not getting done, is lost, or is about to stop. */
export const Stuck = z
  .object({
    kind: z.enum(["store", "rollout", "copy", "job", "key"]),
    message: z.string().describe("What is stuck, and why"),
    hint: z.string().describe("What to do"),
    since: Time.optional(),
    endpoint: z.string().optional(),
    region: z.string().optional(),
    volume: z.string().optional(),
    model: z.string().optional(),
  })
  .meta({ id: "Stuck" });
export type Stuck = z.infer<typeof Stuck>;

export const StuckList = z.object({
  items: z.array(Stuck).describe("Stores, then rollouts, copies, jobs, and keys in use that expire within a week"),
  more: z.boolean().describe("Some kind has more than are listed"),
});
export type StuckList = z.infer<typeof StuckList>;
