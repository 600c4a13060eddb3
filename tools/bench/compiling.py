"""Prints the seconds from entering `compile_cache` to a compiled model's first logits, and their token."""

import json
import sys
import time

import torch
import warmstart
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="bfloat16")
prompt = torch.arange(100, 108)[None]
started = time.perf_counter()
with warmstart.compile_cache("bench") as restored, torch.no_grad():
    restoring = time.perf_counter() - started
    logits = torch.compile(model)(prompt, use_cache=False).logits
seconds = time.perf_counter() - started
print(
    json.dumps({"seconds": seconds, "restoring": restoring, "restored": restored, "token": int(logits[0, -1].argmax())})
)
