"""Prints a hash of a model's weights and a sentence's embedding, from whichever Hub the environment names."""

import hashlib
import json
import sys

from transformers import AutoModel, AutoTokenizer

model = AutoModel.from_pretrained(sys.argv[1])
weights = hashlib.sha256()
for parameter in model.parameters():
    weights.update(parameter.detach().numpy().tobytes())
tokens = AutoTokenizer.from_pretrained(sys.argv[1])("A cold worker waits for its weights.", return_tensors="pt")
embedding = model(**tokens).last_hidden_state.mean(dim=1)[0].tolist()
print(json.dumps({"weights": weights.hexdigest(), "embedding": embedding}))
