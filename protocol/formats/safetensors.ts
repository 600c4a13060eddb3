import { type Header, MAX_HEADER_BYTES } from "./header.ts";

const LENGTH_BYTES = 8;

/** An 8-byte length, that much JSON, then tensors that cover the rest exactly. */
export function readSafetensorsHeader(start: Buffer): Header {
  if (start.length < LENGTH_BYTES) return { needsBytes: LENGTH_BYTES };
  const length = Number(start.readBigUInt64LE());
  if (length > MAX_HEADER_BYTES) return { flaw: "it does not start with a safetensors header" };
  const dataStart = LENGTH_BYTES + length;
  if (start.length < dataStart) return { needsBytes: dataStart };

  let entries: [string, { data_offsets?: unknown } | null][];
  try {
    entries = Object.entries(JSON.parse(start.toString("utf8", LENGTH_BYTES, dataStart)));
  } catch {
    return { flaw: "its header is not JSON" };
  }
  let dataBytes = 0;
  for (const [name, tensor] of entries.filter(([name]) => name !== "__metadata__")) {
    const end: unknown = Array.isArray(tensor?.data_offsets) ? tensor.data_offsets[1] : undefined;
    if (typeof end !== "number") return { flaw: `its tensor ${JSON.stringify(name)} has no offsets` };
    dataBytes = Math.max(dataBytes, end);
  }
  return { fileBytes: dataStart + dataBytes, isExact: true };
}
