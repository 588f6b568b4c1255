"""Mistral: every layer caches the KV of one sliding window, or all KV where there is none."""

from transformers import PreTrainedConfig

from chatcore.model.layers import AttentionLayer


def layers(config: PreTrainedConfig) -> list[AttentionLayer]:
    return [AttentionLayer(window=config.sliding_window)] * config.num_hidden_layers
