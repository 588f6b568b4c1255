"""LFM2: most layers are short convolutions, which cache only their last inputs."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture, Branch, Layer, ShortConvolution


def describe(config: PreTrainedConfig) -> Architecture:
    build = Builder(config, activation="silu", epsilon=config.norm_eps)
    layers = [_layer(build, index) for index in range(config.num_hidden_layers)]
    return build.finish(layers, final_norm="model.embedding_norm")


def _layer(build: Builder, index: int) -> Layer:
    prefix, hidden, width = f"model.layers.{index}", build.hidden, _mlp_width(build.config)
    mlp = Branch(
        build.norm(f"{prefix}.ffn_norm"),
        replace(build.stack(f"{prefix}.feed_forward", hidden, w1=width, w3=width), role="gated"),
        build.stack(f"{prefix}.feed_forward", width, w2=hidden),
    )
    if build.config.layer_types[index] != "conv":
        attention = build.attention(index, ("q_layernorm", "k_layernorm"))
        return Layer(attention, build.attention_branch(index, "operator_norm", "out_proj"), mlp)
    mixing = Branch(
        build.norm(f"{prefix}.operator_norm"),
        build.stack(f"{prefix}.conv", hidden, in_proj=3 * hidden),
        build.stack(f"{prefix}.conv", hidden, out_proj=hidden),
    )
    convolution = build.convolution(f"{prefix}.conv.conv", hidden, build.config.conv_L_cache)
    return Layer(ShortConvolution(convolution), mixing, mlp)


def _mlp_width(config: PreTrainedConfig) -> int:
    """The config may state the width of an MLP with no gate and as many weights."""
    if not config.block_auto_adjust_ff_dim:
        return config.intermediate_size
    width = 2 * config.intermediate_size // 3
    if config.block_ffn_dim_multiplier is None:
        return width
    width = int(width * config.block_ffn_dim_multiplier)
    return width + -width % config.block_multiple_of
