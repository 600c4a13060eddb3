// Byte planes. Plane k of a block holds the bytes whose place, divided by the width, leaves k.

/** A coded plane starts with its length. One that is as long as its plain bytes is stored, and any other is deflated. */
export const PLANE_HEADER_BYTES = 4;

export function planeLength(blockLength: number, width: number, plane: number): number {
  return Math.ceil((blockLength - plane) / width);
}

export function planeOf(block: Uint8Array, width: number, plane: number): Buffer {
  const bytes = Buffer.allocUnsafe(planeLength(block.length, width, plane));
  for (let at = 0, from = plane; at < bytes.length; at++, from += width) bytes[at] = block[from] ?? 0;
  return bytes;
}

export function interleave(planes: Uint8Array[], block: Uint8Array): void {
  const width = planes.length;
  for (const [plane, bytes] of planes.entries())
    for (let at = 0, to = plane; at < bytes.length; at++, to += width) block[to] = bytes[at] ?? 0;
}
