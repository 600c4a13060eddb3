import { link, mkdir, open, rename } from "node:fs/promises";
import { dirname } from "node:path";
import { BLOCK_BYTES, type ByteRange } from "../../protocol/checksums.ts";
import { codeOf, ignoring } from "../../protocol/errors.ts";
import type { ByteStream } from "./store.ts";

export function bufferFor(bytesLeft: number): Buffer {
  return Buffer.allocUnsafeSlow(Math.min(BLOCK_BYTES, bytesLeft));
}

/** With `reused`, each piece is valid only until the next is asked for. */
export async function* readRange(path: string, { offset, length }: ByteRange, reused?: Buffer): ByteStream {
  const file = await open(path);
  try {
    for (let done = 0; done < length; ) {
      const buffer = reused?.subarray(0, length - done) ?? bufferFor(length - done);
      const { bytesRead } = await file.read(buffer, 0, buffer.length, offset + done);
      if (bytesRead === 0) return;
      done += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}

export async function flush(path: string): Promise<void> {
  const file = await open(path);
  // Some filesystems cannot flush a folder.
  await file
    .sync()
    .catch(ignoring("EINVAL", "EPERM"))
    .finally(() => file.close());
}

/** Gives a draft its name for good. A link, unlike a rename, cannot replace an object that is already there. */
export async function placeOnce(draft: string, target: string): Promise<void> {
  await mkdir(dirname(target), { recursive: true });
  try {
    await link(draft, target);
  } catch (error) {
    if (["EPERM", "ENOTSUP", "ENOSYS"].includes(codeOf(error) ?? "")) await rename(draft, target);
    else ignoring("EEXIST")(error);
  }
  await flush(dirname(target));
}
