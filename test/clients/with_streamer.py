"""Streams a model's tensors over the S3 API, and compares them with the file's."""

import json
import sys

import torch
from runai_model_streamer import SafetensorsStreamer
from safetensors.torch import load_file

expected = load_file(sys.argv[2])
with SafetensorsStreamer() as streamer:
    streamer.stream_file(sys.argv[1])
    equal = sum(torch.equal(tensor, expected[name]) for name, tensor in streamer.get_tensors())
print(json.dumps({"tensors": len(expected), "equal": equal}))
