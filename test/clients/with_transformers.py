"""Prints a sentence's embedding, from whichever Hub the environment names."""

import json
import sys

from transformers import AutoModel, AutoTokenizer

tokens = AutoTokenizer.from_pretrained(sys.argv[1])("A cold worker waits for its weights.", return_tensors="pt")
print(json.dumps(AutoModel.from_pretrained(sys.argv[1])(**tokens).last_hidden_state.mean(dim=1)[0].tolist()))
