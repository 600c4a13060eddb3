import { createHash } from "node:crypto";
import { Api } from "../../client/library/api.ts";
import { digestOf, sha256Hex } from "../../protocol/checksums.ts";
import { codeOf } from "../../protocol/errors.ts";
import type { FoundCompileCache, OpenCompileCache } from "../../protocol/wire/compile-caches.ts";
import type { Operation } from "./actor.ts";
import { bytesOf, type Content, KIB, sizeOf } from "./contents.ts";
import { checkRange } from "./worker-operations.ts";

const DEVICES = ["a", "b"];
const CACHES = "/endpoints/-/compile-caches";

/** A worker reads its release's compile cache, or saves it. Its content follows from its key, so it needs no ledger. */
export const useCompileCache: Operation = async (actor) => {
  const { name, worker } = actor.anybody();
  const api = new Api(actor.door().member.url, worker.key);
  const key = { release: (await actor.client.status(name)).live.id, fingerprint: sha256Hex(actor.dice.pick(DEVICES)) };
  const content: Content = `${key.release}.${key.fingerprint}/${4 * KIB}`;
  const [size, bytes] = [sizeOf(content), bytesOf(content)];
  const chunks = createHash("sha256").update(bytes).digest();
  const digest = digestOf(size, chunks);
  try {
    const { file } = await api.call<FoundCompileCache>("POST", `${CACHES}/resolve`, { body: key });
    if (file) return await checkRange(file, content, { offset: 0, length: size }).then(() => undefined);
    const { write } = await api.call<OpenCompileCache>("POST", CACHES, {
      body: { ...key, size, digest, chunks: chunks.toString("base64") },
    });
    if (!write) return "refused";
    const blobs = [{ digest, content: bytes.toString("base64") }];
    await api.call("POST", `/writes/${write.id}/blobs`, { body: { blobs } });
    await api.call("POST", `/writes/${write.id}/commit`);
    return undefined;
  } catch (error) {
    // Its release has ended meanwhile, and the save with it.
    if (["gone", "not_found"].includes(codeOf(error) ?? "")) return "refused";
    throw error;
  }
};
