// Runs after each file. What is left would cost every later file: Postgres vacuums each database, MinIO scans each
// bucket, a stray service polls, and all of it takes memory.
import { rm } from "node:fs/promises";
import { afterAll, inject } from "vitest";
import { scratchFolders } from "./files.ts";
import { children } from "./processes.ts";
import { deleteAllMadeOn } from "./servers.ts";

afterAll(async () => {
  const { postgres, minio } = inject("shared");
  for (const child of children) child.kill();
  await Promise.all([postgres, minio].map(deleteAllMadeOn));
  // A process that is still stopping may write there. The run's end takes whatever stays.
  await Promise.allSettled(scratchFolders.splice(0).map((folder) => rm(folder, { recursive: true, force: true })));
});
