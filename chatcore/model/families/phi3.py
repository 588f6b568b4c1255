"""Phi-3 and Phi-4: Llama with fused projections, partial RoPE and LongRoPE."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture, Layer


def describe(config: PreTrainedConfig) -> Architecture:
    build, layers = Builder(config, has_partial_rope=True), []
    for index in range(config.num_hidden_layers):
        heads, prefix = build.heads(index), f"model.layers.{index}"
        qkv = build.stack(
            f"{prefix}.self_attn", build.hidden, qkv_proj=heads.queries + 2 * heads.keys
        )
        both = build.stack(f"{prefix}.mlp", build.hidden, gate_up_proj=2 * config.intermediate_size)
        mixing = replace(build.attention_branch(index), into=qkv)
        mlp = replace(build.mlp(index), into=replace(both, role="gated"))
        layers.append(Layer(build.attention(index), mixing, mlp))
    return build.finish(layers)
