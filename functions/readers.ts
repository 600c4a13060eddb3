import type { Caller } from "../server/core/caller.ts";
import type { Reader } from "../server/core/files/ranged-reads.ts";
import type { Exchange } from "./http.ts";

/** Longer than any address or program's name, and short enough for an index. */
const LONGEST_NAME = 100;

/** Who sends a request, as far as that stays the same during a download. It is no proof, and grants nothing. */
export function readerOf(c: Exchange, { keyId }: Caller): Reader {
  const host = c.req.header("cf-connecting-ip") ?? c.req.header("x-forwarded-for") ?? c.env.address ?? "";
  // Some gateways add the client's port, which differs for each connection.
  const address = host.replace(/,.*/, "").replace(/^([\d.]+|\[.*\]):\d+$/, "$1");
  // After its first word, a User-Agent can name the operation too.
  const program = (c.req.header("user-agent") ?? "").replace(/ .*/, "");
  return { keyId, program: program.slice(0, LONGEST_NAME), host: address.slice(0, LONGEST_NAME) };
}
