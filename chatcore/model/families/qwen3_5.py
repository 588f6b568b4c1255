"""Qwen3.5: most layers are gated delta rules, whose state has a fixed size."""

from dataclasses import replace

import torch
from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.layers import Architecture, Branch, GatedDelta, Layer
from chatcore.model.specs import MatrixSpec, VectorSpec
from chatcore_kernels.contract import DeltaRule


def describe(config: PreTrainedConfig) -> Architecture:
    build = Builder(config, norms_add_one=True, has_partial_rope=True)
    return build.finish(
        [
            (_delta_layer if kind == "linear_attention" else _attention_layer)(build, index)
            for index, kind in enumerate(config.layer_types)
        ]
    )


def _attention_layer(build: Builder, index: int) -> Layer:
    """In q_proj each head's gate follows its query. The gates are moved to after the values."""
    heads, branch = build.heads(index), build.attention_branch(index)
    both, keys, values = branch.into.parts
    runs = [
        both._replace(shape=(2 * heads.queries, build.hidden), rows=slice(at, at + heads.head_dim))
        for at in range(0, 2 * heads.queries, heads.head_dim)
    ]
    attention = replace(
        build.attention(index, ("q_norm", "k_norm")),
        gate_columns=(heads.queries + 2 * heads.keys, heads.queries),
    )
    into = MatrixSpec((*runs[::2], keys, values, *runs[1::2]))
    return Layer(attention, replace(branch, into=into), build.mlp(index))


def _delta_layer(build: Builder, index: int) -> Layer:
    config, module = build.config, f"model.layers.{index}.linear_attn"
    heads = config.linear_num_value_heads
    rule = DeltaRule(
        config.linear_num_key_heads, heads, config.linear_key_head_dim, config.linear_value_head_dim
    )
    qkv, values = sum(rule.widths), rule.widths[2]

    def read_decays(checkpoint: Checkpoint) -> torch.Tensor:
        rates = checkpoint.read(f"{module}.A_log", heads).float().exp()
        return torch.cat([checkpoint.read(f"{module}.dt_bias", heads).float(), rates])

    delta = GatedDelta(
        build.convolution(f"{module}.conv1d", qkv, config.linear_conv_kernel_dim),
        rule,
        VectorSpec(read_decays),
        build.vector(f"{module}.norm", rule.value_dim),
        build.reserve_state(rule.state_floats),
    )
    heights = {"in_proj_qkv": qkv, "in_proj_z": values, "in_proj_b": heads, "in_proj_a": heads}
    mixing = Branch(
        build.norm(f"model.layers.{index}.input_layernorm"),
        build.stack(module, build.hidden, **heights),
        build.stack(module, values, out_proj=build.hidden),
    )
    return Layer(delta, mixing, build.mlp(index))
