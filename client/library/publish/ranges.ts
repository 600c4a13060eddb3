import type { Connections } from "../../../protocol/net/connections.ts";
import type { Head } from "../../../protocol/net/reply-parser.ts";
import type { Source } from "../../../protocol/wire/plans.ts";
import { checkHead } from "../download/faults.ts";

const READ_MS = 30_000;

/** Reads a few bytes of a stored file of `size` bytes, from its first source. */
export async function readRange(
  connections: Connections,
  file: { sources: Source[] } | undefined,
  size: number,
  length: number,
  offset = 0,
): Promise<Buffer> {
  const [source] = file?.sources ?? [];
  const last = offset + length - 1;
  const pieces: Buffer[] = [];
  const receiver = {
    head: (head: Head) => checkHead(head, offset, last, size),
    body: (bytes: Buffer) => pieces.push(Buffer.from(bytes)),
  };
  const headers = { ...source?.headers, range: `bytes=${offset}-${last}` };
  await connections.get(new URL(source?.url ?? ""), headers, receiver, AbortSignal.timeout(READ_MS));
  return Buffer.concat(pieces);
}
