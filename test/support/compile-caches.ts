import { createHash } from "node:crypto";
import { range } from "../../protocol/batches.ts";
import { CHUNK_BYTES, chunkCount, digestOf, sha256Hex } from "../../protocol/checksums.ts";
import { fresh, IN_PARTS } from "./files.ts";
import { until } from "./processes.ts";

export function sumsOf(content) {
  const sumOf = (chunk) => createHash("sha256").update(content.subarray(chunk * CHUNK_BYTES).subarray(0, CHUNK_BYTES));
  const chunks = Buffer.concat(range(0, chunkCount(content.length)).map((chunk) => sumOf(chunk).digest()));
  return { size: content.length, digest: digestOf(content.length, chunks), chunks: chunks.toString("base64") };
}

/** A new endpoint, and the calls of a worker of it that speaks only HTTP. */
export async function cachingEndpoint(service, request = { compileCache: true }) {
  const { name, release } = await service.deployed({ a: fresh("content") }, request);
  const { key } = await service.client.createKey({ name: fresh("worker"), role: "worker", endpoint: name });
  const call = (method, path, body) => service.call(method, path, body, key);
  const post = (path, body) =>
    call("POST", `/endpoints/-/compile-caches${path}`, { release, fingerprint: sha256Hex("device"), ...body });
  const find = async (body) => (await post("/resolve", body)).body;
  const open = (content, body) => post("", { ...sumsOf(content), ...body });

  async function send(id, content) {
    const { digest } = sumsOf(content);
    if (content.length < IN_PARTS)
      await call("POST", `/writes/${id}/blobs`, { blobs: [{ digest, content: content.toString("base64") }] });
    await until("it is saved", async () => {
      const { uploads } = (await call("POST", `/writes/${id}/uploads`, { digests: [digest] })).body;
      for (const { url, offset, length } of uploads.flatMap(({ parts }) => parts))
        await fetch(url, { method: "PUT", body: content.subarray(offset, offset + length) });
      return (await call("POST", `/writes/${id}/commit`)).body.state === "written";
    });
  }

  const save = async (content) => send((await open(content)).body.write.id, content);
  const read = async () => Buffer.from(await (await fetch((await find()).file.sources[0].url)).arrayBuffer());
  return { name, release, key, call, find, open, send, save, read };
}
