"""Gemma 3: most layers cache a window, with a RoPE of their own. Each branch ends in a norm."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.errors import UnsupportedError
from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture, Layer


def describe(config: PreTrainedConfig) -> Architecture:
    if config.use_bidirectional_attention:
        raise UnsupportedError("attention in both directions")
    build = Builder(
        config,
        activation=config.hidden_activation,
        score_scale=config.query_pre_attn_scalar**-0.5,
        norms_add_one=True,
    )
    return finish(build, [layer(build, index) for index in range(config.num_hidden_layers)])


def layer(build: Builder, index: int, writes_kv: bool = True, width: int | None = None) -> Layer:
    prefix = f"model.layers.{index}"
    return Layer(
        build.attention(index, ("q_norm", "k_norm"), writes_kv),
        replace(
            build.attention_branch(index), out_norm=build.norm(f"{prefix}.post_attention_layernorm")
        ),
        replace(
            build.mlp(index, "pre_feedforward_layernorm", width),
            out_norm=build.norm(f"{prefix}.post_feedforward_layernorm"),
        ),
    )


def finish(build: Builder, layers: list[Layer]) -> Architecture:
    cap = build.config.final_logit_softcapping
    return replace(build.finish(layers), embedding_scale=build.hidden**0.5, logit_cap=cap)
