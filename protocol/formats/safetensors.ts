import { hasMoreValuesThan } from "../bounds.ts";
import { abridged } from "../errors.ts";
import { MAX_HEADER_BYTES, MAX_HEADER_VALUES } from "../limits.ts";
import { withCommas } from "../quantities.ts";
import type { TensorPlace } from "../wire/plans.ts";
import type { Header } from "./weight-files.ts";

const LENGTH_BYTES = 8;

/** Each of the format's types has its width in bits as the first number in its name, as F4, F6_E2M3 and BF16 have. */
const BITS_IN_NAME = /^(?:BF|[FIUC])(\d+)(?:_E\d+M\d+\w*)?$/;

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

type Entry = [name: string, tensor: Partial<Record<"data_offsets" | "dtype" | "shape", unknown>> | null];

function flawed(name: string, flaw: string): Header {
  return { flaw: `its tensor ${JSON.stringify(abridged(name))} ${flaw}` };
}

/** An 8-byte length, that much JSON, then tensors that cover the rest exactly. */
export function readSafetensorsHeader(start: Buffer): Header {
  if (start.length < LENGTH_BYTES) return { needsBytes: LENGTH_BYTES };
  const length = Number(start.readBigUInt64LE());
  if (length > MAX_HEADER_BYTES) return { flaw: "it does not start with a safetensors header" };
  const dataStart = LENGTH_BYTES + length;
  if (start.length < dataStart) return { needsBytes: dataStart };
  const json = start.toString("utf8", LENGTH_BYTES, dataStart);
  if (!json.trimStart().startsWith("{")) return { flaw: "its header is not a JSON object" };
  if (hasMoreValuesThan(MAX_HEADER_VALUES, json))
    return { flaw: `its header has more than ${withCommas(MAX_HEADER_VALUES)} values` };
  let entries: Entry[];
  try {
    entries = Object.entries(JSON.parse(json));
  } catch {
    return { flaw: "its header is not JSON" };
  }
  const tensors: TensorPlace[] = [];
  for (const [name, tensor] of entries.filter(([name]) => name !== "__metadata__")) {
    const { data_offsets: offsets, dtype, shape } = tensor ?? {};
    const [from, to]: unknown[] = Array.isArray(offsets) ? offsets : [];
    if (!isCount(from) || !isCount(to) || to < from) return flawed(name, "has no offsets");
    if (typeof dtype !== "string" || !/^\w{1,32}$/.test(dtype) || !Array.isArray(shape) || !shape.every(isCount))
      return flawed(name, "has no type or shape");
    tensors.push({ name, dtype, shape, offset: dataStart + from, length: to - from });
  }
  return checkLayout(tensors, dataStart);
}

/** The tensors must lie end to end from `dataStart`, each with the bytes that its type and shape need. */
function checkLayout(tensors: TensorPlace[], dataStart: number): Header {
  tensors.sort((a, b) => a.offset - b.offset || a.length - b.length);
  let fileBytes = dataStart;
  const dtypes = new Map<string, number>();
  for (const { name, dtype, shape, offset, length } of tensors) {
    if (offset !== fileBytes) return flawed(name, "overlaps another, or leaves a gap");
    fileBytes += length;
    const own = shape.reduce((count, size) => count * size, 1);
    const elements = (dtypes.get(dtype) ?? 0) + own;
    if (!isCount(elements) || !isCount(fileBytes)) return flawed(name, "is impossibly large");
    const bits = dtype === "BOOL" ? 8 : Number(BITS_IN_NAME.exec(dtype)?.[1] ?? 0);
    if (bits > 0 && own * bits !== length * 8)
      return flawed(name, `has ${length} bytes, which is not ${own} of ${dtype}`);
    dtypes.set(dtype, elements);
  }
  const weights = { format: "safetensors" as const, tensors: tensors.length, dtypes: Object.fromEntries(dtypes) };
  return { fileBytes, isExact: true, tensors, weights };
}
