"""A serverless worker: loads its model once, fetches a LoRA for each request, and uploads what it makes."""

import argparse
import json
import os
import tempfile
import uuid
from pathlib import Path

import numpy as np
import warmstart

LORAS = os.environ.get("LORA_MODEL", "loras")
LORA_DIR = os.environ.get("LORA_DIR", "/tmp/loras")
OUTPUTS = os.environ.get("OUTPUTS", "vol://global/outputs")

# The cold start: from the nearest store into memory, with no file in between.
weights = dict(warmstart.tensors(framework="numpy"))


def handler(job):
    """Takes {"x": [numbers], "lora": "style.npz"}. The model is one linear layer, standing in for yours."""
    request = job["input"]
    x = np.asarray(request["x"], dtype=np.float32)
    y = weights["linear.weight"] @ x + weights["linear.bias"]

    if "lora" in request:
        try:
            # A LoRA is downloaded once for each change of it, and is not evicted or replaced inside the `with`.
            with (
                warmstart.fetch([request["lora"]], dir=LORA_DIR, model=LORAS, max_size="20GB") as (path,),
                np.load(path) as lora,
            ):
                y += lora["up"] @ (lora["down"] @ x)
        except warmstart.WarmstartError as error:
            return {"error": error.message}

    place = f"{OUTPUTS}/{job['id']}.json"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output.json")
        output.write_text(json.dumps(y.tolist()))
        warmstart.upload(output, place)
    return {"output": place}


def main():
    try:
        import runpod
    except ImportError:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--test_input", type=json.loads, required=True, help='a job, as {"input": {...}}')
        print(json.dumps(handler({"id": uuid.uuid4().hex, **parser.parse_args().test_input})))
    else:
        runpod.serverless.start({"handler": handler})


if __name__ == "__main__":
    main()
