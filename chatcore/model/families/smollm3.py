"""SmolLM3: Llama, in which some layers have no RoPE."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture, Layer


def describe(config: PreTrainedConfig) -> Architecture:
    build, layers = Builder(config), []
    for index in range(config.num_hidden_layers):
        # Despite its name, no_rope_layers holds 1 for the layers that do rotate.
        attention = replace(build.attention(index), rotates=bool(config.no_rope_layers[index]))
        layers.append(Layer(attention, build.attention_branch(index), build.mlp(index)))
    return build.finish(layers)
