"""One file for each family, which describes its layers. The keys are transformers' `model_type`."""

from chatcore.model.families import (
    gemma3,
    gemma4,
    granite,
    lfm2,
    llama,
    phi3,
    qwen3,
    qwen3_5,
    smollm3,
)

FAMILIES = {
    "gemma3_text": gemma3.describe,
    "gemma4_text": gemma4.describe,
    "granite": granite.describe,
    "lfm2": lfm2.describe,
    "llama": llama.describe,
    "mistral": llama.describe,
    "phi3": phi3.describe,
    "qwen2": llama.describe,
    "qwen3": qwen3.describe,
    "qwen3_5_text": qwen3_5.describe,
    "smollm3": smollm3.describe,
}
# These have a model of one of the families, beside towers for pictures or sound that are not read.
WITH_TOWERS = ("gemma3", "gemma4", "lfm2_vl", "mistral3", "qwen3_5")
