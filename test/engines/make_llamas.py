"""Writes tiny random Llamas and LoRAs into a folder, and prints what transformers says that each answers."""

import copy
import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

root, tokenizer, prompt = Path(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[2]), sys.argv[3]
WIDTH, RANK, TOKENS = 64, 8, 3
answers = {}


def answer(model):
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    return tokenizer.decode(model.generate(ids, max_new_tokens=TOKENS, do_sample=False)[0, -TOKENS:])


def llama(name):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **sizes))
    model.save_pretrained(root / name, max_shard_size="13MB")
    tokenizer.save_pretrained(root / name)
    answers[name] = answer(model)
    return model


def lora(name, base, rank=RANK):
    model, tensors = copy.deepcopy(base), {}
    for path, module in model.named_modules():
        if path.endswith("v_proj"):
            down, up = torch.randn(rank, WIDTH) / 2, torch.randn(WIDTH, rank) / 2
            tensors |= {f"base_model.model.{path}.lora_A.weight": down, f"base_model.model.{path}.lora_B.weight": up}
            module.weight.data += up @ down
    (root / name).mkdir()
    save_file(tensors, root / name / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["v_proj"]}
    (root / name / "adapter_config.json").write_text(json.dumps(config))
    answers[name] = answer(model)


def copy_without_weights(name):
    return shutil.copytree(root / "first", root / name, ignore=shutil.ignore_patterns("model*"))


torch.manual_seed(0)
first = llama("first")
llama("second")
lora("pirate-1", first)
lora("pirate-2", first)
lora("too-wide", first, rank=32)
torch.save(first.state_dict(), copy_without_weights("pickled") / "pytorch_model.bin")
copy_without_weights("config-only")

# Only the headers of these weights show that their embeddings are not tied, and what their dtype is.
config = json.loads((root / "first/config.json").read_text())
del config["dtype"]
for folder in (copy_without_weights("misleading"), copy_without_weights("misleading-config")):
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": True}))
save_file({name: each.half() for name, each in first.state_dict().items()}, root / "misleading/oddly-named.safetensors")
print(json.dumps(answers))
