"""Tiny random models of each family, and transformers as their oracle."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = Path(__file__).parent.parent / "data" / "sample.md"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 258


def save_byte_tokenizer(folder, template=CHATML):
    """One token for each byte, so tests can count tokens, and every emoji is split."""
    tokens = ["<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=tokens[0], eos_token=tokens[1], chat_template=template
    ).save_pretrained(folder)


def save_model(folder, family="llama", template=CHATML, shard_size="1GB", **overrides):
    """Returns the oracle. No size is a multiple of a tile's, and no norm or bias is neutral."""
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | overrides))
    randomise(model)
    model.save_pretrained(folder, max_shard_size=shard_size)
    save_byte_tokenizer(folder, template)
    return model


def randomise(model):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float(parameter.mean()) if "norm" in name else 0.0, 0.15)
        for name, buffer in model.named_buffers():
            if name.endswith("layer_scalar"):
                buffer.uniform_(0.5, 1.5)
    return model.eval()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def oracle_greedy(model, prompt, count):
    tokens, cache = torch.tensor([prompt]), None
    written = []
    with torch.no_grad():
        for _ in range(count):
            output = model(tokens, cache=cache, use_cache=True)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            written.append(tokens.item())
    return written
