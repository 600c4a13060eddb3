// Writes JSON Schemas in the manner of TypeScript's types, which say the same in a fifth of the lines.

/** The part of JSON Schema that the API's description uses. */
export interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: string;
  default?: unknown;
  enum?: unknown[];
  format?: string;
  items?: Schema;
  prefixItems?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  additionalProperties?: Schema | boolean;
  oneOf?: Schema[];
  anyOf?: Schema[];
  allOf?: Schema[];
}

/** Gives a reference's name if the type is described by itself, and else the schema to write in its place. */
export type Lookup = (ref: string) => string | Schema;

const LONGEST_INLINE = 90;

export function shapeOf(schema: Schema, lookUp: Lookup): string {
  if (schema.$ref) {
    const found = lookUp(schema.$ref);
    return typeof found === "string" ? found : shapeOf(found, lookUp);
  }
  const joined = (parts: Schema[], sign: string): string =>
    [...new Set(parts.map((part) => shapeOf(part, lookUp)))].join(` ${sign} `);
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return joined(choices, "|");
  // A part with only a description stands beside a reference, which can have none.
  if (schema.allOf) return joined(schema.allOf.filter(saysAnything), "&");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(schema.type)) return shapeOf({ anyOf: schema.type.map((type) => ({ ...schema, type })) }, lookUp);
  if (schema.prefixItems) return `[${schema.prefixItems.map((item) => shapeOf(item, lookUp)).join(", ")}]`;
  if (schema.type === "array") {
    const item = shapeOf(schema.items ?? {}, lookUp);
    return isCompound(item) ? `(${item})[]` : `${item}[]`;
  }
  if (schema.type === "object") return objectShape(schema, lookUp);
  return schema.type === "string" && schema.format === "date-time" ? "time" : (schema.type ?? "unknown");
}

function saysAnything({ description: _, ...rest }: Schema): boolean {
  return Object.keys(rest).length > 0;
}

/** Whether it has a `|` or an `&` outside all braces. */
function isCompound(shape: string): boolean {
  const flatter = shape.replace(/\/\/.*/g, "").replace(/\{[^{}]*\}/g, "");
  return flatter === shape ? /[|&]/.test(shape) : isCompound(flatter);
}

function noteOf({ description, default: usual, allOf = [] }: Schema): string {
  const text = description ?? allOf.find((part) => part.description)?.description;
  return [text, usual !== undefined && `Default: ${JSON.stringify(usual)}`].filter(Boolean).join(". ");
}

function objectShape({ properties = {}, required = [], additionalProperties }: Schema, lookUp: Lookup): string {
  const fields = Object.entries(properties).map(([name, field]) => ({
    text: `${name}${required.includes(name) ? "" : "?"}: ${shapeOf(field, lookUp)}`,
    note: noteOf(field),
  }));
  if (fields.length === 0)
    return additionalProperties instanceof Object ? `{ [name]: ${shapeOf(additionalProperties, lookUp)} }` : "{}";
  const inline = `{ ${fields.map(({ text }) => text).join(", ")} }`;
  if (inline.length <= LONGEST_INLINE && !inline.includes("\n") && fields.every(({ note }) => !note)) return inline;
  const lines = fields.flatMap(({ text, note }) => {
    const [first, ...rest] = text.split("\n");
    return [note ? `${first}  // ${note}` : first, ...rest];
  });
  return ["{", ...lines.map((line) => `  ${line}`), "}"].join("\n");
}
