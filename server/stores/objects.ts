/** What is kept about a file beside its bytes. */
export interface Attributes {
  contentType: string;
  /** S3's user metadata by name, and the headers below under `http:NAME`, which no user's name can be. */
  metadata?: Record<string, string>;
}

export const KEPT_HEADER = "http:";

/** The headers that S3 keeps with an object, each with the SDK's name for it. */
const SDK_FIELDS = {
  "cache-control": "CacheControl",
  "content-disposition": "ContentDisposition",
  "content-encoding": "ContentEncoding",
  "content-language": "ContentLanguage",
} as const;

/** The SDK takes `Expires` as a date, and gives it as text under another name. */
const EXPIRES = `${KEPT_HEADER}expires`;

export const KEPT_HEADERS = [...Object.keys(SDK_FIELDS), "expires"];

type SdkFields = Partial<Record<(typeof SDK_FIELDS)[keyof typeof SDK_FIELDS] | "ContentType", string>> & {
  Metadata?: Record<string, string>;
  Expires?: Date;
  ExpiresString?: string;
};

export function headersFor({ contentType, metadata = {} }: Attributes): Record<string, string> {
  const nameOf = (name: string): string =>
    name.startsWith(KEPT_HEADER) ? name.slice(KEPT_HEADER.length) : `x-amz-meta-${name}`;
  return {
    "content-type": contentType,
    ...Object.fromEntries(Object.entries(metadata).map(([name, value]) => [nameOf(name), value])),
  };
}

export function toSdkFields({ contentType, metadata = {} }: Attributes): SdkFields {
  const kept = Object.entries(SDK_FIELDS).map(([name, field]) => [field, metadata[KEPT_HEADER + name]]);
  const own = Object.entries(metadata).filter(([name]) => !name.startsWith(KEPT_HEADER));
  const expires = metadata[EXPIRES];
  // In HTTP, a value that is no date stands for the past.
  const Expires = expires === undefined ? undefined : new Date(Date.parse(expires) || 0);
  return { ContentType: contentType, Metadata: Object.fromEntries(own), Expires, ...Object.fromEntries(kept) };
}

export function metadataIn(fields: SdkFields): Record<string, string> {
  const kept = Object.entries(SDK_FIELDS).flatMap(([name, field]) =>
    fields[field] ? [[KEPT_HEADER + name, fields[field]]] : [],
  );
  const expires = fields.ExpiresString ? { [EXPIRES]: fields.ExpiresString } : {};
  return { ...fields.Metadata, ...Object.fromEntries(kept), ...expires };
}

/** Holds a read to one content of an object that its owner may overwrite. */
export interface Binding {
  etag?: string;
  versionId?: string;
}

/** A version is asked for by its id. Where there is none, the ETag is demanded. */
export function demandsOf({ etag, versionId }: Binding): Record<"query" | "headers", Record<string, string>> {
  if (versionId) return { query: { versionId }, headers: {} };
  return { query: {}, headers: etag ? { "if-match": `"${etag}"` } : {} };
}

/** A CDN that compresses a reply marks its ETag as weak, with `W/`. What is in the quotes is still the object's. */
export function unquoted(etag = ""): string {
  return etag.replace(/^(W\/)?"|"$/g, "");
}

export interface Listing {
  prefix: string;
  /** Paths that hold it, past the prefix, are rolled up into one folder. */
  delimiter?: string;
  after?: string;
  /** From the last page. It takes the place of `after`. */
  cursor?: string;
  limit: number;
}

export function pathOfEntry(entry: { path: string } | string): string {
  return typeof entry === "string" ? entry : entry.path;
}
