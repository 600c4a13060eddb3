import { MAX_METADATA_BYTES, MAX_OBJECT_HEADER_BYTES } from "../../protocol/limits.ts";
import { sum } from "../../protocol/quantities.ts";
import type { Condition } from "../../protocol/wire/files.ts";
import { contentTypeOf } from "../../server/core/files/lookup.ts";
import { type Attributes, headersFor, KEPT_HEADER, KEPT_HEADERS, unquoted } from "../../server/stores/objects.ts";
import { notImplemented, S3Error } from "./errors.ts";
import type { S3Request } from "./request.ts";

const META = "x-amz-meta-";
/** Headers that ask for what Warmstart does not do. Passing over them would be a promise not kept. */
const UNSUPPORTED =
  /^x-amz-(server-side-encryption|copy-source-server-side|object-lock|grant-|website-redirect|write-offset|tagging$)/;

/** The type and metadata that a request gives its object. */
export function attributesIn({ headers, header, pairs, key }: S3Request): Attributes {
  const unsupported = [...headers].find(
    ([name, value]) =>
      value !== "" && (UNSUPPORTED.test(name) || (name === "x-amz-acl" && !/^(private|bucket-owner-)/.test(value))),
  );
  if (unsupported) throw notImplemented(`the header ${unsupported[0]}`);
  const own = [...pairs, ...headers].flatMap(([name, value]) =>
    name.toLowerCase().startsWith(META) ? [[name.slice(META.length).toLowerCase(), value]] : [],
  );
  if (own.some(([name = "", value = ""]) => !/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[^\t -~\x80-\xff]/.test(value))) {
    throw new S3Error("InvalidArgument", "User metadata must be fit for a header.");
  }
  if (own.flat().join("").length > MAX_METADATA_BYTES)
    throw new S3Error("MetadataTooLarge", `User metadata holds ${MAX_METADATA_BYTES} bytes at most.`);
  const kept = KEPT_HEADERS.flatMap((name) => {
    const value = header(name)
      ?.replace(/(^|,)\s*aws-chunked\s*(?=,|$)/, "")
      .replace(/^[,\s]+/, "");
    return value ? [[KEPT_HEADER + name, value]] : [];
  });
  const contentType = header("content-type") || contentTypeOf(key);
  const metadata: Record<string, string> = Object.fromEntries([...own, ...kept]);
  if (
    sum(Object.entries(headersFor({ contentType, metadata })), (pair) => `${pair.join(": ")}\r\n`.length) >
    MAX_OBJECT_HEADER_BYTES
  )
    throw new S3Error(
      "MetadataTooLarge",
      `An object's type, metadata and other headers hold ${MAX_OBJECT_HEADER_BYTES} bytes at most.`,
    );
  return { contentType, metadata };
}

export function conditionIn({ header }: S3Request): Condition {
  const [match, noneMatch] = [header("if-match"), header("if-none-match")];
  if ((noneMatch ?? "*") !== "*" || match === "*") throw notImplemented("this condition on a write");
  return { ifAbsent: noneMatch === "*", ifEtag: match && unquoted(match) };
}
