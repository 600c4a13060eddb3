// A publish or a write as a client makes it, in moves between which anything else can happen.
import { MAX_SMALL_BLOB_BYTES } from "../../protocol/limits.ts";
import { flipped } from "./actor.ts";
import { CONTENTS, manifestOf } from "./contents.ts";

export class Writer {
  /** The contents that the service has said it has. */
  had = [];
  /** Every URL that it was given for a part, with that part's bytes. */
  parts = [];

  constructor(world, files) {
    this.world = world;
    this.files = files;
  }

  /** Opens a publish if the request has a `model`, and else a write of these files. */
  async open({ model, tag, volume, ifAbsent, source }, files) {
    const opened = await (model
      ? this.world.call("POST", "/publishes", { model, tag, volume, source })
      : this.world.call("POST", `/volumes/${volume}/writes`, {
          source,
          files: files.map((file) => ({ ...file, ifAbsent })),
        }));
    this.route = `/${model ? "publishes" : "writes"}/${opened.id}`;
    this.isUploading = !source;
    return opened;
  }

  /** Opens it and lists its files, which are `held` by the request's `source` if it has one. Gives the last reply. */
  async begin(request, held) {
    const { model, source } = request;
    const files = held ?? manifestOf(this.files);
    let reply = await this.open(request, files);
    if (model && !reply.code)
      reply = await this.world.call("POST", `${this.route}/${source ? "snapshot" : "files"}`, { files });
    if (reply.missing && !source)
      this.had = Object.values(this.files).filter((content) => !reply.missing.includes(CONTENTS[content].digest));
    return reply;
  }

  /** Sends the parts that are asked for, and says so. `ask` makes the requests. With `isWhole` it first offers small blobs whole. */
  async upload({
    ask = (...args) => this.world.call(...args),
    garbles = false,
    stopsShort = false,
    isWhole = false,
  } = {}) {
    for (const content of new Set(this.isUploading ? Object.values(this.files) : [])) {
      const { digest, bytes } = CONTENTS[content];
      if (isWhole && bytes.length <= MAX_SMALL_BLOB_BYTES) {
        const blobs = [{ digest, content: (garbles ? flipped(bytes) : bytes).toString("base64") }];
        if (!(await ask("POST", `${this.route}/blobs`, { blobs }))?.declined?.length) continue;
      }
      const advance = () => ask("POST", `${this.route}/uploads`, { digests: [digest] });
      const parts = (await advance())?.uploads?.[0]?.parts;
      for (const { url, offset, length } of parts ?? []) {
        const part = { url, bytes: bytes.subarray(offset, offset + length) };
        this.parts.push(part);
        await this.world.fetch(url, garbles ? flipped(part.bytes) : part.bytes);
      }
      if (parts && !stopsShort) await advance();
    }
  }

  commit(faultAt) {
    return this.world.request("POST", `${this.route}/commit`, {}, { faultAt });
  }

  async finish() {
    await this.upload();
    await this.world.work("verify");
    return this.world.ok("POST", `${this.route}/commit`, {});
  }
}

export async function begin(world, request, files) {
  const writer = new Writer(world, files);
  const { code, detail } = await writer.begin(request);
  if (code) throw new Error(detail);
  return writer;
}

export async function write(world, request, files) {
  return (await begin(world, request, files)).finish();
}
