"""SmolLM3: it caches as Qwen2 does, and some of its layers have no RoPE."""

from transformers import PreTrainedConfig

from chatcore.model.layers import AttentionLayer, declared_windows


def layers(config: PreTrainedConfig) -> list[AttentionLayer]:
    # Despite its name, no_rope_layers holds 1 for the layers that do rotate.
    pairs = zip(config.no_rope_layers, declared_windows(config), strict=False)
    return [AttentionLayer(bool(rotates), window=window) for rotates, window in pairs]
