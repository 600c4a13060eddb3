import fc from "fast-check";
import { expect, test } from "vitest";
import { ReplyParser } from "../../protocol/net/reply-parser.ts";
import { holds } from "../support/properties.ts";

function parse(text, pieceBytes = text.length) {
  const seen = { body: "" };
  const parser = new ReplyParser({
    head: (head) => Object.assign(seen, head),
    body(bytes) {
      seen.body += bytes.toString("latin1");
    },
  });
  for (let at = 0; at < text.length; at += pieceBytes)
    parser.push(Buffer.from(text.slice(at, at + pieceBytes), "latin1"));
  return { ...seen, parser };
}

const chunks = fc.array(
  fc.string({ unit: fc.constantFrom("\r", "\n", "0", "a", "\xff"), minLength: 1, maxLength: 40 }),
);
const FRAMINGS = [
  (body) => `Content-Length: ${body.join("").length}\r\n\r\n${body.join("")}`,
  (body) =>
    `Transfer-Encoding: chunked\r\n\r\n${body.map((chunk) => `${chunk.length.toString(16)};x=y\r\n${chunk}\r\n`).join("")}0\r\nTrailer: 1\r\n\r\n`,
];

test("a reply reads the same in any framing and in pieces of any size", () => {
  holds(chunks, fc.constantFrom(...FRAMINGS), fc.integer({ min: 1, max: 200 }), (body, frame, pieceBytes) => {
    const reply = parse(
      `HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 206 Partial\r\nETag:  "x" \r\n${frame(body)}`,
      pieceBytes,
    );
    expect(reply).toMatchObject({ status: 206, body: body.join(""), parser: { isDone: true, isReusable: true } });
    expect(reply.headers.get("etag")).toBe('"x"');
  });
});

test("a reply that is cut anywhere is an error", () => {
  holds(chunks, fc.constantFrom(...FRAMINGS), fc.nat(), (body, frame, cut) => {
    const text = `HTTP/1.1 200 OK\r\n${frame(body)}`;
    expect(() => parse(text.slice(0, cut % text.length)).parser.close()).toThrow("ended early");
  });
});

test.each([
  ["HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\nx"],
  ["HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\nx"],
  ["HTTP/1.1 200 OK\r\n\r\nx"],
  ["HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx and more"],
])("the connection is not used again after %j", (text) => {
  const { parser, body } = parse(text);
  parser.close();
  expect([body, parser.isReusable]).toEqual(["x", false]);
});

test.each([
  ["SSH-2.0-OpenSSH\r\n", "not HTTP"],
  ["HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "bad Content-Length"],
  ["HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", "bad chunk size"],
  ["HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n", "too long"],
  [`HTTP/1.1 200 OK\r\n${"A: b\r\n".repeat(20_000)}`, "too long"],
])("malformed reply %# is refused", (text, reason) => {
  expect(() => parse(text)).toThrow(reason);
});
