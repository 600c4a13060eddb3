"""Writes an FP32 model's weights as FP16 safetensors, and as a GGUF file that is quantised to Q8_0."""

import struct
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

GROUP = 32
Q8_0 = 8


def quantised(weights):
    """Each group is its scale in FP16, and then its values in eight bits."""
    groups = weights.reshape(-1, GROUP)
    scales = np.maximum(np.abs(groups).max(axis=1, keepdims=True) / 127, 1e-12)
    values = np.round(groups / scales).astype(np.int8)
    return np.hstack([scales.astype("<f2").view(np.uint8), values.view(np.uint8)]).tobytes()


def padded(data):
    return data + bytes(-len(data) % 32)


source, fp16, gguf = sys.argv[1:]
matrices = {name: each for name, each in load_file(source).items() if each.dtype == np.float32 and each.ndim == 2}
save_file({name: each.astype(np.float16) for name, each in matrices.items()}, fp16)

header, body = b"GGUF" + struct.pack("<IQQ", 3, len(matrices), 0), bytearray()
for name, matrix in matrices.items():
    header += struct.pack("<Q", len(name)) + name.encode()
    header += struct.pack("<IQQIQ", 2, *reversed(matrix.shape), Q8_0, len(body))
    body += padded(quantised(matrix))
Path(gguf).write_bytes(padded(header) + body)
print(len(matrices))
