"""Llama, and SmolLM2, Mistral and Qwen2, which differ only in their biases and windows."""

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture


def describe(config: PreTrainedConfig) -> Architecture:
    build = Builder(config)
    return build.finish([build.layer(index) for index in range(config.num_hidden_layers)])
