"""Compiles a tiny model, and prints its answer with how Inductor's cache did."""

import json

import torch
import warmstart
from torch._dynamo.utils import counters
from torch._inductor.runtime.cache_dir_utils import cache_dir

# As in a handler that imports first, torch has chosen its folder by now.
cache_dir()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
with warmstart.compile_cache() as restored, torch.no_grad():
    answer = torch.compile(model)(torch.ones(4))
graphs = {name: counters["inductor"][f"fxgraph_cache_{name}"] for name in ("hit", "miss")}
print(json.dumps({"restored": restored, "answer": answer.tolist(), **graphs}))
