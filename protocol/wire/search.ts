import { z } from "zod";
import { named, Text } from "./common.ts";

export const FindQuery = z.object({
  search: Text.min(1).describe("A part of a name or a path, in any case. No character in it is special"),
  limit: z.coerce.number().int().min(1).max(100).default(10).describe("Of each kind"),
});
export type FindQuery = z.infer<typeof FindQuery>;

export const Match = named("Match", {
  kind: z.enum(["model", "endpoint", "volume", "file"]),
  name: z.string().describe("For a file, its path"),
  volume: z.string().optional().describe("The volume that has the file. Users' buckets are not searched"),
  model: z.string().optional().describe("Or else the model whose newest version has it"),
  version: z.string().optional(),
});
export type Match = z.infer<typeof Match>;

export const Matches = z.object({
  items: z.array(Match).describe("Models, endpoints, volumes, then files. Of each kind, the shortest names first"),
  more: z.boolean().describe("There may be others"),
});
export type Matches = z.infer<typeof Matches>;
