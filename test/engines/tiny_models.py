"""Makes tiny random models, and compares what is loaded from a release with what is loaded from their folders."""

import json
from pathlib import Path

import diffusers
import peft
import tokenizers
import torch
import transformers

TOKENS = torch.tensor([[1, 2, 3]])
TEMPLATES = {"default": "user: {{ messages[0].content }}", "terse": "{{ messages[0].content }}"}
REMOTE_CODE = """
from transformers import LlamaForCausalLM

class Doubled(LlamaForCausalLM):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.logits = 2 * output.logits
        return output
"""


def llama(seed, **config):
    """Its embedding is larger than a block."""
    torch.manual_seed(seed)
    sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=2, vocab_size=10_000)
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True, **config)
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    model.generation_config.max_new_tokens = 7
    return model


def tokenizer(*words, chat_template=TEMPLATES):
    vocabulary = {word: number for number, word in enumerate(["?", *words])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?", model_max_length=8)
    made.chat_template = chat_template
    return made


def save_bin(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), f"{folder}/pytorch_model.bin")


def save_with_code(model, folder):
    model.save_pretrained(folder)
    Path(folder, "doubled.py").write_text(REMOTE_CODE)
    config = json.loads(Path(folder, "config.json").read_text())
    Path(folder, "config.json").write_text(
        json.dumps({**config, "auto_map": {"AutoModelForCausalLM": "doubled.Doubled"}})
    )


def save_adapter(model, folder):
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).save_pretrained(
        folder
    )


def save_pipeline(folder, lora_folder):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 8),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=2,
    )
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=8)
    pipeline = diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes, bos_token_id=0, eos_token_id=1)),
        tokenizer=tokenizer("a", "cat", chat_template=None),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.to(torch.float16).save_pretrained(folder, variant="fp16")
    pipeline.to(torch.float32).save_pretrained(folder, max_shard_size="60KB")
    unet.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q", "to_v"], init_lora_weights=False))
    pipeline.save_lora_weights(lora_folder, peft.get_peft_model_state_dict(unet), weight_name="style.safetensors")


def image_of(pipeline):
    generator = torch.Generator().manual_seed(0)
    return pipeline("a cat", num_inference_steps=2, generator=generator, output_type="pt").images


def is_same(ours, theirs):
    """The same weights, in the same types and places, and the same logits."""
    for (name, first), (other, second) in zip(ours.state_dict().items(), theirs.state_dict().items(), strict=True):
        assert (name, first.dtype, first.device) == (other, second.dtype, second.device), name
        assert first.is_meta or torch.equal(first, second), name
    with torch.no_grad():
        return type(ours).__name__ == type(theirs).__name__ and torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)
