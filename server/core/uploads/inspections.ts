// Runs the checks of protocol/formats/ for a client that cannot run them itself, such as the Python one, before it
// uploads anything. The client sends the ranges that the checks read. Nothing is kept between requests.

import { z } from "zod";
import { checkFileCount, hasMoreValuesThan } from "../../../protocol/bounds.ts";
import type { ByteRange } from "../../../protocol/checksums.ts";
import { tryOrUndefined, WarmstartError } from "../../../protocol/errors.ts";
import {
  crossCheck,
  isIndex,
  isSafetensors,
  type Member,
  type Shards,
} from "../../../protocol/formats/cross-checks.ts";
import { summarise } from "../../../protocol/formats/inspect.ts";
import { isNamedAsWeights } from "../../../protocol/formats/weight-files.ts";
import { speedHints } from "../../../protocol/hints.ts";
import { MAX_HEADER_VALUES, MAX_INDEXED_HEADER_BYTES, MAX_VERSION_FILES } from "../../../protocol/limits.ts";
import { checkPath, pathsOf, TOP_PACK } from "../../../protocol/paths.ts";
import { Strings } from "../../../protocol/wire/common.ts";
import type * as wire from "../../../protocol/wire/inspections.ts";

/** A header is read in lengths that grow fourfold, and from here they reach `MAX_INDEXED_HEADER_BYTES` exactly. */
const STARTS = { firstBytes: 4096, mostPointerBytes: 1024 };
const SentSummary = z.object({
  tensors: Strings.optional(),
  shards: z.array(z.tuple([z.string(), Strings])).optional(),
});

/** A summary, as the cross-checks use it. */
interface Known {
  shards?: Shards;
  tensors?: Set<string>;
}

/** Ends a check that wants something which the client has not sent yet. */
class Unsent<Wanted> {
  constructor(readonly wanted: Wanted) {}
}

export async function inspectFiles({ source, inherited, files }: wire.FilesToInspect): Promise<wire.InspectedFiles> {
  const inspected: wire.InspectedFiles["files"] = [];
  for (const file of files) inspected.push(await inspectFile(file, source + file.path, !inherited));
  return { files: inspected };
}

async function inspectFile(
  { path, size, pieces }: wire.FilesToInspect["files"][number],
  location: string,
  isNew: boolean,
): Promise<wire.InspectedFiles["files"][number]> {
  const read = async (_: unknown, length: number, offset: number): Promise<Buffer> => {
    const bytes = Buffer.from(pieces.find((piece) => piece.offset === offset)?.content ?? "", "base64");
    if (bytes.length < length || length > MAX_INDEXED_HEADER_BYTES) throw new Unsent({ offset, length });
    return bytes.subarray(0, length);
  };
  try {
    const summary = await summarise({ path, size, location }, { ...STARTS, read }, isNew);
    return summary.tensors || summary.shards || isNamedAsWeights(path) ? { summary: JSON.stringify(summary) } : {};
  } catch (error) {
    if (!(error instanceof Unsent)) throw error;
    const needs: ByteRange = error.wanted;
    if (needs.length <= MAX_INDEXED_HEADER_BYTES) return { needs };
    return {
      summary: "{}",
      note: `${location} was not checked, since its header is too large to send to the service.`,
    };
  }
}

export async function inspectListing(request: wire.ListingToInspect): Promise<wire.InspectedListing> {
  const files = readListing(request.files, request.source, true);
  const inherited = readListing(request.inherited, request.base, false);
  const members = [...inherited, ...files, ...readListing(request.packed, request.source, true)];
  const summaries = readSummaries(request.summaries);
  const summaryOf = (file: Member): Known => {
    if (!file.isNew && !summaries.has(file.path)) throw new Unsent(file);
    return summaries.get(file.path) ?? {};
  };
  const contents = {
    shardsOf: async (index: Member) => summaryOf(index).shards ?? [],
    tensorsOf: async (shard: Member) => summaryOf(shard).tensors,
  };
  const notes: string[] = [];
  try {
    const version = new Map(members.map((file) => [file.path, file]));
    if (!request.force) await crossCheck(version, contents, request, (note) => notes.push(note));
  } catch (error) {
    if (!(error instanceof Unsent)) throw error;
    // All of the kind at once, since a request for each of a hundred shards would take longer.
    const alike = inherited.filter(isIndex(error.wanted) ? isIndex : isSafetensors);
    return { needs: pathsOf(alike).filter((path) => !summaries.has(path)), notes: [] };
  }
  return { needs: [], notes: [...notes, ...speedHints(files)] };
}

function readListing(text: string, prefix: string, isNew: boolean): Member[] {
  const lines = text.split("\0", MAX_VERSION_FILES + 2).slice(0, -1);
  checkFileCount(lines.length, "The listing");
  return lines.map((line) => {
    const [, size, path = ""] = /^(\d{1,15}) (.*)$/s.exec(line) ?? [];
    if (!size) throw new WarmstartError("invalid", "Each file of a listing is its size, a space, its path and a NUL.");
    if (path !== TOP_PACK) checkPath(path);
    return { path, size: Number(size), location: prefix + path, isNew };
  });
}

function readSummaries(sent: Record<string, string>): Map<string, Known> {
  if (hasMoreValuesThan(MAX_HEADER_VALUES, Object.values(sent).join()))
    throw new WarmstartError("too_large", "The summaries name too many tensors to check.", "Pass --force.");
  return new Map(
    Object.entries(sent).map(([path, text]) => {
      const summary = tryOrUndefined(() => SentSummary.parse(JSON.parse(text)));
      if (!summary) throw new WarmstartError("invalid", "A summary is not one that the service gave.");
      return [path, { shards: summary.shards, tensors: summary.tensors && new Set(summary.tensors) }];
    }),
  );
}
