import { inField, WarmstartError } from "../protocol/errors.ts";

/** What is in a form's fields at one moment, trimmed. */
export class Form {
  constructor(private readonly data = new FormData()) {}

  /** For a path, in which every space counts. */
  asTyped(name: string): string {
    return String(this.data.get(name) ?? "");
  }

  /** Nothing for a field that is blank or not there. */
  optional(name: string): string | undefined {
    return this.asTyped(name).trim() || undefined;
  }

  text(name: string): string {
    return this.optional(name) ?? "";
  }

  has(name: string): boolean {
    return this.data.has(name);
  }

  /** The lines of a field, or the boxes of that name that are ticked. */
  list(name: string): string[] {
    const lines = this.data.getAll(name).flatMap((value) => String(value).split("\n"));
    return lines.map((line) => line.trim()).filter(Boolean);
  }

  files(name: string): File[] {
    return this.data.getAll(name).filter((file): file is File => file instanceof File && file.name !== "");
  }

  /** If `parse` refuses the text, that field is marked. */
  parsed<T>(name: string, parse: (text: string) => T): T | undefined {
    const text = this.optional(name);
    return text === undefined ? undefined : inField(name, () => parse(text));
  }

  /** The field that a refusal names, or else the only one whose text it quotes. */
  fieldOf({ field, message }: WarmstartError): string | undefined {
    if (field) return field.split(".")[0];
    const quotes = [...message.matchAll(/"([^"]+)"/g)].map(([, text]) => text);
    const isQuoted = (line: string): boolean => [line, ...line.split(/[:@=]/)].some((part) => quotes.includes(part));
    const [only, other] = [...new Set(this.data.keys())].filter((name) => this.list(name).some(isQuoted));
    return other ? undefined : only;
  }
}

export function wrongField(name: string, message: string): WarmstartError {
  return new WarmstartError("invalid", message).about(name);
}
