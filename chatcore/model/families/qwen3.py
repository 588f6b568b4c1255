"""Qwen3: it caches as Qwen2 does, and has a norm on each query and key head."""

from transformers import PreTrainedConfig

from chatcore.model.layers import AttentionLayer, declared_windows


def layers(config: PreTrainedConfig) -> list[AttentionLayer]:
    return [AttentionLayer(has_head_norms=True, window=each) for each in declared_windows(config)]
