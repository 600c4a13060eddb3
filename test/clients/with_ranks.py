"""One of two ranks. For each line on stdin, it prints the values in its share of the tensors on descriptor 3."""

import os
import sys

import torch.distributed
import warmstart

endpoint, rank, meeting_file = sys.argv[1], int(sys.argv[2]), sys.argv[3]
torch.distributed.init_process_group("gloo", init_method=f"file://{meeting_file}", rank=rank, world_size=2)
for _ in sys.stdin:
    share = warmstart.tensors("torch", endpoint=endpoint, rank=rank, world_size=2)
    try:
        os.write(3, f"{sorted({int(tensor[0]) for _, tensor in share})}\n".encode())
    except warmstart.WarmstartError:
        os.write(3, b"failed\n")
