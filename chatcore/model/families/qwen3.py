"""Qwen3: Llama with a norm on each query and key head."""

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture


def describe(config: PreTrainedConfig) -> Architecture:
    build, indexes = Builder(config), range(config.num_hidden_layers)
    return build.finish([build.layer(index, ("q_norm", "k_norm")) for index in indexes])
