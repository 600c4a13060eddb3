"""A chat worker. Its weights download while PyTorch and transformers are imported."""

import warmstart

warmstart.prefetch()

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = warmstart.from_pretrained(AutoTokenizer)
model = warmstart.from_pretrained(AutoModelForCausalLM, device_map="auto")


def handler(job):
    """Takes {"prompt": "...", "max_new_tokens": 64}. On Runpod: runpod.serverless.start({"handler": handler})."""
    request = job["input"]
    chat = [{"role": "user", "content": request["prompt"]}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(model.device)
    (tokens,) = model.generate(**inputs, max_new_tokens=request.get("max_new_tokens", 64))
    return {"text": tokenizer.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)}


if __name__ == "__main__":
    print(handler({"input": {"prompt": " ".join(sys.argv[1:])}})["text"])
