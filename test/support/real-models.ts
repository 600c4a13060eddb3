import { resolve } from "node:path";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { succeed } from "./processes.ts";

/** 269 MB of trained BF16 weights. */
export const SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct";
/** The model of which that is a full fine-tune. */
export const SMOL_BASE = "HuggingFaceTB/SmolLM2-135M";

const DOWNLOAD = `
import sys
from huggingface_hub import snapshot_download
print(snapshot_download(sys.argv[1], cache_dir=sys.argv[2], allow_patterns=["*.json", "*.txt", "*.md", "*.safetensors"]))`;

/** The folder of a model from huggingface.co, which is kept for the next run. */
export async function downloaded(repo: string): Promise<string> {
  const python = `${PYTHON_ENVIRONMENTS.torch}/bin/python`;
  return (await succeed(python, ["-c", DOWNLOAD, repo, resolve(".tools/hub-cache")])).trim();
}
