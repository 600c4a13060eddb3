// Needs Python and huggingface.co, so it runs by itself: npm run test:models
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { contentsOf, scratch } from "./support/files.ts";
import { succeed } from "./support/processes.ts";
import { useService } from "./support/service.ts";

const VENV = resolve(".tools/hub-client");
const DOWNLOAD = `
import sys
from huggingface_hub import snapshot_download
print(snapshot_download(sys.argv[1], cache_dir=sys.argv[2], allow_patterns=["*.json", "*.txt", "*.md", "*.safetensors"]))`;

const service = useService({ direct: true });

beforeAll(async () => {
  if (existsSync(`${VENV}/bin/hf`)) return;
  await succeed("python3", ["-m", "venv", VENV]);
  await succeed(`${VENV}/bin/pip`, ["install", "--quiet", "huggingface_hub>=1,<3"]);
});

test.each(["sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"])(
  "%s is published from the Hub's cache, and pulled byte for byte from the global volume and then the region's",
  async (repo) => {
    const snapshot = (await succeed(`${VENV}/bin/python`, ["-c", DOWNLOAD, repo, resolve(".tools/hub-cache")])).trim();
    const expected = await contentsOf(snapshot);
    expect(expected).toHaveProperty(["model.safetensors"]);
    await service.cli.json(["publish", snapshot, repo]);
    const endpoint = repo.split("/")[1];
    for (const [flags, from, notFrom] of [
      [[], "global", "network"],
      [["--regions", "eu-1", "--wait"], "network", "global"],
    ]) {
      await service.cli.json(["deploy", endpoint, "--model", repo, ...flags]);
      const dir = scratch();
      const { sources, bytesFetched } = await service.cli.json([
        "pull",
        dir,
        "--endpoint",
        endpoint,
        "--region",
        "eu-1",
      ]);
      expect(sources).toMatchObject({ [from]: bytesFetched, [notFrom]: 0 });
      expect(await contentsOf(dir)).toEqual(expected);
    }
  },
);
