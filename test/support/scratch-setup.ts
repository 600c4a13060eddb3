import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** All that the tests without servers share is a temporary folder. */
export default async function setup(project) {
  const root = await mkdtemp(join(tmpdir(), "warmstart-test-"));
  project.provide("shared", { root });
  return () => rm(root, { recursive: true, force: true });
}
