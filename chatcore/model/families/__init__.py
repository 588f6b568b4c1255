"""One file for each family, named by transformers' `model_type`, which lists its layers."""

from chatcore.model.families import llama, mistral, qwen2, qwen3, smollm3

FAMILIES = {
    "llama": llama.layers,
    "mistral": mistral.layers,
    "qwen2": qwen2.layers,
    "qwen3": qwen3.layers,
    "smollm3": smollm3.layers,
}
