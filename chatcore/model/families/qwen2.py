"""Qwen2 and Qwen2.5: a layer caches all KV, unless the config gives it a window."""

from transformers import PreTrainedConfig

from chatcore.model.layers import AttentionLayer, declared_windows


def layers(config: PreTrainedConfig) -> list[AttentionLayer]:
    return [AttentionLayer(window=window) for window in declared_windows(config)]
