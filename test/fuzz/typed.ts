// Valid inputs of the parsers that both clients have.

import fc from "fast-check";
import { Header } from "tar/header";
import { Pax } from "tar/pax";
import { padded } from "../../client/library/packs.ts";
import { isKey } from "../../protocol/paths.ts";
import { sum } from "../../protocol/quantities.ts";

const segment = fc.string({ unit: fc.constantFrom(..."ab. ?%=@é漢😀"), minLength: 1, maxLength: 5 });
export const paths = fc
  .array(segment, { minLength: 1, maxLength: 4 })
  .map((all) => all.join("/"))
  .filter(isKey);
export const places = fc.record({ volume: fc.constantFrom("global", "a.b-1"), path: fc.oneof(fc.constant(""), paths) });

const amounts = (units) =>
  fc
    .tuple(fc.integer({ min: 1, max: 999 }), fc.constantFrom("", " "), fc.constantFrom(...Object.keys(units)))
    .map(([count, gap, unit]) => ({ text: count + gap + unit, value: count * units[unit] }));
export const sizes = amounts({ "": 1, B: 1, kb: 1e3, MiB: 2 ** 20, g: 1e9, TB: 1e12 });
export const durations = fc
  .array(amounts({ ms: 1, s: 1e3, H: 3600e3, d: 86_400e3 }), { minLength: 1, maxLength: 3 })
  .map((terms) => ({ text: terms.map(({ text }) => text).join(" "), value: sum(terms, ({ value }) => value) }));

const joined = (part, most, separator = "") =>
  fc.array(part, { minLength: 1, maxLength: most }).map((parts) => parts.join(separator));

/** Globs and names from so few letters that many of them match. */
export const shortPaths = joined(joined(fc.constantFrom("a", "b", "1"), 3), 3, "/");
export const plainGlobs = joined(
  fc
    .oneof(
      fc.constant("**"),
      joined(fc.constantFrom("a", "b", "a*", "*b", "*1", "?", "[ab]", "[^a]", "[0-9]", "{a,b1}"), 3),
      fc.constant("*"),
    )
    .filter((part) => part === "**" || !part.includes("**")),
  3,
  "/",
);
export const wildGlobs = joined(
  fc.constantFrom(..."ab1**?[]{},!^-\\/.(|+$é😀", "**", "{1..3}", "[:digit:]", "[b-a]"),
  8,
);

/** One member of a tar, with a pax header before it if any of `pax` is given. */
export function tarMember({ content = "", pax, ...fields }) {
  const block = Buffer.alloc(512);
  const size = Buffer.byteLength(content);
  new Header({ type: "File", mode: 0o644, size, mtime: new Date(0), ...fields }).encode(block);
  return Buffer.concat([
    pax ? new Pax(pax).encode() : Buffer.alloc(0),
    block,
    Buffer.concat([Buffer.from(content)], padded(size)),
  ]);
}

const TAR_END = Buffer.alloc(1024);

const oddText = fc.oneof(paths, fc.constantFrom("", "..", "/x", "a\0b", "1".repeat(120), "x".repeat(5000)));
const member = fc.record(
  {
    path: fc.constantFrom("a", "b/c", "d/"),
    type: fc.constantFrom("File", "File", "Directory", "SymbolicLink", "SymbolicLink", "Link"),
    linkpath: fc.constant("a"),
    content: fc.constantFrom("", "", "text"),
    pax: fc.record({ path: oddText, linkpath: oddText, size: fc.constantFrom(0, 4, 2 ** 50) }, { requiredKeys: [] }),
  },
  { requiredKeys: ["path"] },
);
/** Their checksums are right, and what they say may not be. */
export const tars = fc
  .array(member, { maxLength: 3 })
  .map((members) => Buffer.concat([...members.map(tarMember), TAR_END]));
