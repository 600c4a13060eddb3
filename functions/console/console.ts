import type { Exchange } from "../http.ts";
import { built } from "./built.js";

/** The page holds a key, so only its own script may run, and it may speak only to this service. */
const POLICY = [
  "default-src 'none'",
  `script-src '${built.scriptHash}'`,
  `style-src '${built.styleHash}'`,
  "connect-src 'self'",
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

const HEADERS = {
  "cache-control": "no-cache",
  "content-security-policy": POLICY,
  "cross-origin-opener-policy": "same-origin",
  etag: `"${built.hash}"`,
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
  "x-frame-options": "DENY",
};

/** One copy, however many clients are slow to read it. */
const PAGE = new TextEncoder().encode(built.html);

/** The page is the same for everyone and needs no key. All that it shows comes from /v1. */
export function answerConsole(c: Exchange): Response {
  const isKnown = c.req.header("if-none-match")?.includes(HEADERS.etag);
  return isKnown
    ? c.body(null, 304, HEADERS)
    : c.body(PAGE, 200, { ...HEADERS, "content-type": "text/html; charset=UTF-8" });
}
