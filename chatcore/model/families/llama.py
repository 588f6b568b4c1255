"""Llama and SmolLM2: every layer caches all KV."""

from transformers import PreTrainedConfig

from chatcore.model.layers import AttentionLayer


def layers(config: PreTrainedConfig) -> list[AttentionLayer]:
    return [AttentionLayer()] * config.num_hidden_layers
