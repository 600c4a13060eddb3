import { XMLParser, XMLValidator } from "fast-xml-parser";
import type { z } from "zod";
import { MAX_XML_BYTES } from "../../protocol/limits.ts";
import { formatSize } from "../../protocol/quantities.ts";
import { textOf } from "../../server/stores/store.ts";
import { S3Error } from "./errors.ts";
import { payloadOf } from "./payload.ts";
import type { S3Request } from "./request.ts";
import { fromEntities } from "./xml.ts";

// Entities are decoded here, so that a document cannot define any.
const parser = new XMLParser({
  parseTagValue: false,
  trimValues: false,
  processEntities: false,
  removeNSPrefix: true,
  isArray: (name) => name === "Part" || name === "Object",
  tagValueProcessor: (_, text) => fromEntities(text),
});

export async function readXml<T>(request: S3Request, schema: z.ZodType<T>, isChecksumOfBody = true): Promise<T> {
  if (Number(request.header("content-length")) > MAX_XML_BYTES) {
    throw new S3Error("MaxMessageLengthExceeded", `A request's XML holds ${formatSize(MAX_XML_BYTES)} at most.`);
  }
  const text = await textOf(payloadOf(request, { isChecksumOfBody, mayLackLength: true }).bytes, MAX_XML_BYTES);
  try {
    if (/<!(DOCTYPE|ENTITY)/i.test(text) || XMLValidator.validate(text) !== true) throw new Error("malformed");
    return schema.parse(parser.parse(text));
  } catch {
    throw new S3Error("MalformedXML", "The XML is not well formed, or not what this operation takes.");
  }
}
