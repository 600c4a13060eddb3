"""Prints the SHA-256 of each tensor that each rank of a world gets from an endpoint."""

import hashlib
import json
import sys

import torch
import warmstart

endpoint, world_size = sys.argv[1], int(sys.argv[2])
shares = [warmstart.tensors("torch", endpoint=endpoint, rank=rank, world_size=world_size) for rank in range(world_size)]
sums = [[name, hashlib.sha256(t.flatten().view(torch.uint8).numpy()).hexdigest()] for s in shares for name, t in s]
print(json.dumps(sums))
