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
