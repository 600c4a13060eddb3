import { STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import { MAX_REQUEST_HEADER_BYTES } from "../../../protocol/limits.ts";

/** Long enough for the client to read the answer. Closing with bytes unread would reset the connection under it. */
const LINGER_MS = 1000;

/** Answers what Node's parser gives up on. Left to itself, Node sends a status and no reason. */
export function refuseUnreadable(error: Error, socket: Duplex): void {
  if (socket.writableEnded) return;
  const code = codeOf(error) ?? "";
  // A reply may be half sent, and nothing can be put inside that.
  const isReplying = (socket as Socket & { _httpMessage?: { headersSent: boolean } })._httpMessage?.headersSent;
  if (!code.startsWith("HPE_") || !socket.writable || isReplying) return void socket.destroy();
  const problem = (
    code === "HPE_HEADER_OVERFLOW"
      ? new WarmstartError(
          "headers_too_large",
          `A request's address and headers hold ${MAX_REQUEST_HEADER_BYTES / 1024} KiB at most.`,
        )
      : new WarmstartError("invalid", `The request is not well-formed HTTP (${code}).`)
  ).toProblem();
  const body = JSON.stringify(problem);
  const head = ["content-type: application/problem+json", `content-length: ${body.length}`, "connection: close"];
  socket.end([`HTTP/1.1 ${problem.status} ${STATUS_CODES[problem.status]}`, ...head, "", body].join("\r\n"));
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}
