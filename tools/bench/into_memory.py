"""Prints the seconds that it takes to have all of a model's tensors in memory, once the libraries are imported."""

import sys
import time

import torch  # noqa: F401
import warmstart

if sys.argv[1] == "warmstart":
    started = time.perf_counter()
    tensors = list(warmstart.tensors(endpoint="bench", framework="torch"))
else:
    from runai_model_streamer import SafetensorsStreamer

    started = time.perf_counter()
    with SafetensorsStreamer() as streamer:
        streamer.stream_files(sys.argv[2:])
        tensors = list(streamer.get_tensors())
if not tensors:
    sys.exit("The model has no tensors.")
print(time.perf_counter() - started)
