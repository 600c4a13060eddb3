"""An image worker. Its pipeline downloads while the libraries are imported, and each request may name a LoRA."""

import warmstart

warmstart.prefetch()

import base64
import io
import os
import sys
from contextlib import contextmanager

import torch
from diffusers import DiffusionPipeline

LORAS = os.environ.get("LORA_MODEL", "loras")
LORA_DIR = os.environ.get("LORA_DIR", "/tmp/loras")

on_gpu = {"dtype": torch.bfloat16, "device_map": "cuda"} if torch.cuda.is_available() else {}
pipeline = warmstart.from_pretrained(DiffusionPipeline, **on_gpu)


@contextmanager
def styled(lora):
    if lora:
        with warmstart.fetch([lora], dir=LORA_DIR, model=LORAS, max_size="20GB") as (path,):
            pipeline.load_lora_weights(str(path))
    try:
        yield
    finally:
        pipeline.unload_lora_weights()


def handler(job):
    """Takes {"prompt": "...", "lora": "style.safetensors", "steps": 30}, and gives a PNG in base64."""
    request = job["input"]
    with styled(request.get("lora")):
        (image,) = pipeline(request["prompt"], num_inference_steps=request.get("steps", 30)).images
    image.save(png := io.BytesIO(), "PNG")
    return {"png": base64.b64encode(png.getvalue()).decode()}


if __name__ == "__main__":
    sys.stdout.buffer.write(base64.b64decode(handler({"input": {"prompt": " ".join(sys.argv[1:])}})["png"]))
