import { XMLParser, XMLValidator } from "fast-xml-parser";

/** Elements by name. A list repeats its element, and `undefined` leaves it out. */
export interface Xml {
  [name: string]: XmlValue | XmlValue[];
}
type XmlValue = string | number | boolean | undefined | Xml;

const ESCAPES: Record<string, string> = { "<": "&lt;", ">": "&gt;", "&": "&amp;", '"': "&quot;", "'": "&apos;" };

export function toXml(elements: Xml): string {
  const element = (name: string, value: XmlValue): string => {
    if (value === undefined) return "";
    const inner =
      typeof value === "object"
        ? toXml(value)
        : String(value).replace(/[<>&"'\p{Cc}]/gu, (mark) => ESCAPES[mark] ?? `&#${mark.charCodeAt(0)};`);
    return `<${name}>${inner}</${name}>`;
  };
  return Object.entries(elements)
    .flatMap(([name, value]) => [value].flat().map((each) => element(name, each)))
    .join("");
}

export function xmlResponse(document: string, status = 200): Response {
  return new Response(`<?xml version="1.0" encoding="UTF-8"?>\n${document}`, {
    status,
    headers: { "content-type": "application/xml" },
  });
}

export function reply(root: string, elements: Xml | string): Response {
  const inner = typeof elements === "string" ? elements : toXml(elements);
  return xmlResponse(`<${root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">${inner}</${root}>`);
}

function fromEntities(text: string): string {
  const named = new Map(Object.entries(ESCAPES).map(([mark, entity]) => [entity, mark]));
  return text.replace(/&(#x?)?(\w+);/g, (entity, numeric: string | undefined, digits: string) =>
    numeric ? String.fromCodePoint(Number.parseInt(digits, numeric === "#" ? 10 : 16)) : (named.get(entity) ?? entity),
  );
}

// Entities are decoded here, so that a document cannot define any.
const parser = new XMLParser({
  parseTagValue: false,
  trimValues: false,
  processEntities: false,
  removeNSPrefix: true,
  isArray: (name) => name === "Part" || name === "Object",
  tagValueProcessor: (_, text) => fromEntities(text),
});

/** Throws if the document is not well formed. */
export function fromXml(text: string): unknown {
  if (/<!(DOCTYPE|ENTITY)/i.test(text) || XMLValidator.validate(text) !== true) throw new Error("malformed");
  return parser.parse(text);
}
