import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { NoSuchKey } from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf, ignoring } from "../../protocol/errors.ts";
import { rangeHeader } from "../../server/stores/store.ts";
import type { Actor, Operation } from "./actor.ts";
import { bytesOf, type Content, commonContent, KIB, LARGE_BYTES, newContent, sizeOf } from "./contents.ts";
import { acknowledging, type FileEntry, placeOf } from "./ledger.ts";

const LEAST_PART_BYTES = 5 * KIB * KIB;
const LEAST_BYTES = KIB;

function someContent({ dice }: Actor, largeOneIn = 200): Content {
  if (dice.oneIn(largeOneIn)) return newContent(dice, LARGE_BYTES);
  return dice.oneIn(5) ? commonContent(dice) : newContent(dice, dice.between(LEAST_BYTES, 48 * KIB));
}

/** One that may be there, if there is any. */
function someFile({ dice }: Actor, files: FileEntry[]): FileEntry {
  const there = files.filter(({ content }) => content.possible().some((each) => each !== "nothing"));
  return dice.pick(there.length > 0 ? there : files);
}

function objectOf({ volume, path }: FileEntry): { Bucket: string; Key: string } {
  return { Bucket: volume, Key: path };
}

async function put(
  actor: Actor,
  content: Content,
  send: (file: FileEntry, bytes: Buffer) => Promise<unknown>,
): Promise<undefined> {
  const file = actor.dice.pick(actor.own.files);
  await acknowledging([file.content.write(content)], () => send(file, bytesOf(content)));
}

export const write: Operation = (actor) =>
  put(actor, someContent(actor), async (file, bytes) => {
    const source = join(actor.folder, "to-write");
    await writeFile(source, bytes);
    await actor.client.copy(source, placeOf(file));
  });

export const putObject: Operation = (actor) =>
  put(actor, someContent(actor), (file, Body) => actor.door().s3.putObject({ ...objectOf(file), Body }));

/** Each step may go to another process. One that fails leaves its upload open, as a client that dies would. */
export const putInParts: Operation = (actor) =>
  put(actor, someContent(actor, 25), async (file, bytes) => {
    const { UploadId } = await actor.door().s3.createMultipartUpload(objectOf(file));
    const upload = { ...objectOf(file), UploadId };
    const Parts: { PartNumber: number; ETag?: string }[] = [];
    for (let at = 0; at < bytes.length; at += LEAST_PART_BYTES) {
      const [PartNumber, Body] = [Parts.length + 1, bytes.subarray(at, at + LEAST_PART_BYTES)];
      Parts.push({ PartNumber, ETag: (await actor.door().s3.uploadPart({ ...upload, PartNumber, Body })).ETag });
    }
    await actor.door().s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } });
  });

export const rename: Operation = async (actor) => {
  const from = someFile(actor, actor.own.files);
  const to = actor.dice.pick(actor.own.files.filter((file) => file !== from && file.volume === from.volume));
  const found = from.content.readValue();
  const moved = from.content.possible().filter((content) => content !== "nothing");
  const mayBeMissing = moved.length < from.content.possible().length;
  const writes = [from.content.write("nothing"), to.content.write(...moved)];
  try {
    await acknowledging(writes, () => actor.client.move(placeOf(from), placeOf(to)));
  } catch (error) {
    if (codeOf(error) !== "not_found" || !mayBeMissing) throw error;
    for (const each of writes) each.refuse();
    found("nothing");
    return "refused";
  }
  return undefined;
};

export const remove: Operation = async (actor) => {
  const file = someFile(actor, actor.own.files);
  const mayBeMissing = file.content.possible().includes("nothing");
  await acknowledging<unknown>([file.content.write("nothing")], () =>
    actor.dice.oneIn(2)
      ? actor.door().s3.deleteObject(objectOf(file))
      : actor.client.remove(placeOf(file)).catch(ignoring(...(mayBeMissing ? ["not_found"] : []))),
  );
};

/** `get` gives nothing if the service says that there is no such file. */
async function checkRead(
  file: FileEntry,
  get: () => Promise<Uint8Array | undefined>,
  range?: ByteRange,
): Promise<undefined> {
  const check = file.content.read();
  const bytes = await get();
  check(bytes ? `${bytes.length} other bytes` : "nothing", (content) =>
    content === "nothing"
      ? !bytes
      : !!bytes && (!!range || sizeOf(content) === bytes.length) && bytesOf(content, range).equals(bytes),
  );
}

export function checkObject(actor: Actor, file: FileEntry, range?: ByteRange): Promise<undefined> {
  const get = async (): Promise<Uint8Array | undefined> => {
    const { Body } = await actor.door().s3.getObject({ ...objectOf(file), Range: range && rangeHeader(range) });
    return Body?.transformToByteArray();
  };
  return checkRead(
    file,
    () => get().catch((error) => (error instanceof NoSuchKey ? undefined : Promise.reject(error))),
    range,
  );
}

export const getObject: Operation = (actor) => {
  const { dice } = actor;
  const range = { offset: dice.between(0, LEAST_BYTES - 1), length: dice.between(16, 32 * KIB) };
  return checkObject(actor, someFile(actor, actor.anybody().files), dice.oneIn(3) ? range : undefined);
};

export const read: Operation = async (actor) => {
  const file = someFile(actor, actor.anybody().files);
  const target = join(actor.folder, "read");
  await rm(target, { force: true });
  const get = async (): Promise<Buffer | undefined> =>
    (await actor.client.copy(placeOf(file), target).catch(ignoring("not_found"))) && readFile(target);
  // A copy fails if its file is replaced between its two requests.
  return checkRead(file, get).catch((error: unknown) =>
    codeOf(error) === "precondition_failed" ? "refused" : Promise.reject(error),
  );
};
