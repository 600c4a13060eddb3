"""Builds a model from streamed tensors, and compares it with one that is loaded offline from a pulled folder."""

import json
import sys

import torch
import warmstart
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# So that both models add up in the same order.
torch.set_num_threads(1)
repo, file = sys.argv[1:]
expected = load_file(file)
streamed = dict(warmstart.tensors(model=repo, framework="torch"))
shares = [list(warmstart.tensors(model=repo, framework="torch", rank=rank, world_size=4)) for rank in range(4)]
slices = [
    dict(warmstart.tensors(model=repo, framework="torch", rank=r, world_size=3, split="slices")) for r in range(3)
]

loaded = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.bfloat16)
built = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(repo), dtype=torch.bfloat16).eval()
built.load_state_dict(streamed, strict=False)
tokens = AutoTokenizer.from_pretrained(repo)("A cold worker waits for", return_tensors="pt")

found = {
    "tensorsEqual": streamed.keys() == expected.keys() and all(torch.equal(streamed[n], expected[n]) for n in expected),
    "sharesAddUp": sorted(name for share in shares for name, _ in share) == sorted(expected),
    "slicesAddUp": all(torch.equal(torch.cat([part[name] for part in slices]), expected[name]) for name in expected),
    "sameOutput": torch.equal(built(**tokens).logits, loaded(**tokens).logits),
}
print(json.dumps(found))
