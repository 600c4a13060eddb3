import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { unchunk } from "../../functions/s3/aws-chunked.ts";
import { S3Error } from "../../functions/s3/errors.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { ReplyParser } from "../../protocol/net/reply-parser.ts";
import { cuts, damaged } from "../support/mutations.ts";
import { holds, holdsAsync } from "../support/properties.ts";

const chunks = fc.array(fc.string({ unit: fc.constantFrom(..."\r\n0a;:"), minLength: 1, maxLength: 40 }), {
  maxLength: 4,
});
const hex = ({ length }) => length.toString(16);

describe("an HTTP reply", () => {
  const framed = chunks.chain((body) =>
    fc.constantFrom(
      `Content-Length: ${body.join("").length}\r\n\r\n${body.join("")}`,
      `Transfer-Encoding: chunked\r\n\r\n${body.map((chunk) => `${hex(chunk)};x=y\r\n${chunk}\r\n`).join("")}0\r\nA: 1\r\n\r\n`,
      `Connection: close\r\n\r\n${body.join("")}`,
    ),
  );
  const replies = fc
    .tuple(fc.constantFrom("", "HTTP/1.1 100 Continue\r\n\r\n"), fc.constantFrom(200, 204, 206, 503), framed)
    .map(([interim, status, rest]) => `${interim}HTTP/1.1 ${status} X\r\n${rest}`);

  function read(pieces) {
    const seen = { heads: [], body: "" };
    const parser = new ReplyParser({
      head: (head) => seen.heads.push(head),
      body(bytes) {
        seen.body += bytes.toString("latin1");
      },
    });
    try {
      for (const piece of pieces) parser.push(piece);
      parser.close();
      return { ...seen, isReusable: parser.isReusable };
    } catch (error) {
      if (error.constructor !== Error || !/the (reply|connection)/.test(error.message)) throw error;
      return { ...seen, refusal: error.message };
    }
  }

  test("that is damaged has the same outcome in any pieces, and no body of another length than it says", () => {
    holds(damaged(replies), cuts, (bytes, cut) => {
      const whole = read([bytes]);
      expect(read(cut(bytes))).toEqual(whole);
      if (whole.refusal) return;
      expect(whole.heads).toHaveLength(1);
      const [{ status, headers }] = whole.heads;
      if (headers.has("content-length") && !headers.has("transfer-encoding") && ![204, 304].includes(status))
        expect(whole.body.length).toBe(Number(headers.get("content-length")));
    });
  });

  test("that gives two lengths is refused, unless they agree", () => {
    holds(fc.nat(3), fc.nat(3), (first, second) => {
      const text = `HTTP/1.1 200 OK\r\nContent-Length: ${first}\r\ncontent-length: ${second}\r\n\r\nabc`;
      expect(read([Buffer.from(text)]).refusal).toBe(
        first === second ? undefined : "the reply has a bad Content-Length",
      );
    });
  });

  test.each([
    ["interim replies", "", "HTTP/1.1 100 Continue\r\n\r\n"],
    ["header", "HTTP/1.1 200 OK\r\nA: ", "b"],
    ["trailers", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", "A: b\r\n"],
  ])("with endless %s is refused", (_, start, repeated) => {
    function* endless() {
      yield Buffer.from(start);
      for (let sent = 0; sent < 100_000; sent += repeated.length) yield Buffer.from(repeated);
    }
    expect(read(endless()).refusal).toBe("the reply's headers are too long");
  });
});

describe("an aws-chunked body", () => {
  /** Stands for SigV4's chain: each signature covers its part and the signature before. */
  function signer() {
    let previous = "";
    return (kind, hash) => {
      previous = sha256Hex(kind + previous + hash).slice(0, 16);
      return previous;
    };
  }

  function encode({ body, isSigned, checksum }) {
    const sign = signer();
    const head = (chunk) =>
      `${hex(chunk)}${isSigned ? `;chunk-signature=${sign("PAYLOAD", sha256Hex(chunk))}` : ""}\r\n`;
    const parts = [...body.map((chunk) => `${head(chunk)}${chunk}\r\n`), head("")];
    if (checksum) parts.push(`x-amz-checksum-crc32:${checksum}\r\n`);
    if (checksum && isSigned)
      parts.push(`x-amz-trailer-signature:${sign("TRAILER", sha256Hex(`x-amz-checksum-crc32:${checksum}\n`))}\r\n`);
    return Buffer.from(`${parts.join("")}\r\n`);
  }

  async function decode(pieces, isSigned) {
    const [sign, trailers, got] = [signer(), new Map(), []];
    const chain = (kind, hash, given) => {
      if (sign(kind, hash) !== given) throw new S3Error("SignatureDoesNotMatch", "Another signature.");
    };
    async function* arriving() {
      yield* pieces;
    }
    try {
      for await (const piece of unchunk(arriving(), trailers, isSigned ? chain : undefined)) got.push(piece);
      return { body: Buffer.concat(got).toString("latin1"), checksum: trailers.get("x-amz-checksum-crc32") };
    } catch (error) {
      if (error instanceof S3Error) return { refusal: error.message };
      throw error;
    }
  }

  const sent = fc.record({ body: chunks, isSigned: fc.boolean(), checksum: fc.constantFrom(undefined, "AAAAAA==") });

  test("gives what was sent, in any pieces", () =>
    holdsAsync(sent, cuts, async (each, cut) => {
      expect(await decode(cut(encode(each)), each.isSigned)).toEqual({
        body: each.body.join(""),
        checksum: each.checksum,
      });
    }));

  test("has the same limit on a line in any pieces", () =>
    holdsAsync(fc.integer({ min: 490, max: 1100 }), cuts, async (length, cut) => {
      const { refusal } = await decode(cut(Buffer.from(`${"0".padEnd(length - 2)}\r\n`)), false);
      expect(refusal).toBe(length > 512 ? "The aws-chunked body has a line that is too long." : undefined);
    }));

  test("that is damaged has the same outcome in any pieces, and gives no other bytes than were signed", () => {
    const cases = sent.chain((each) => fc.tuple(fc.constant(each), damaged(fc.constant(encode(each)))));
    return holdsAsync(cases, cuts, async ([{ body, isSigned }, bytes], cut) => {
      const whole = await decode([bytes], isSigned);
      expect(await decode(cut(bytes), isSigned)).toEqual(whole);
      if (isSigned && !whole.refusal) expect(whole.body).toBe(body.join(""));
    });
  });
});
