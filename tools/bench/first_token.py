"""Loads a model in one way, and prints its first token and the time of that.

first_token.py imports | warmstart | FOLDER | NAME-ON-THE-HUB
"""

import json
import sys
import time

(way,) = sys.argv[1:]
if way == "warmstart":
    import warmstart

    warmstart.prefetch()

from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402


def load(cls):
    return warmstart.from_pretrained(cls) if way == "warmstart" else cls.from_pretrained(way)


def first_token():
    tokenizer, model = load(AutoTokenizer), load(AutoModelForCausalLM)
    inputs = tokenizer("The capital of France is", return_tensors="pt")
    return tokenizer.decode(model.generate(**inputs, max_new_tokens=1, do_sample=False)[0, -1])


if way == "imports":
    # A load imports this too, when it has read the model's configuration.
    from transformers import LlamaForCausalLM  # noqa: F401
print(json.dumps({"token": "" if way == "imports" else first_token(), "at": time.time()}), flush=True)
