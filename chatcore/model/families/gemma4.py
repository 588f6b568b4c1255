"""Gemma 4: Gemma 3 with an embedding for each layer, and last layers that read earlier KV."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.errors import UnsupportedError
from chatcore.model.builder import Builder
from chatcore.model.families import gemma3
from chatcore.model.layers import Architecture, Branch, Layer, LayerEmbedding
from chatcore.model.specs import MatrixSpec, NumberSpec, Part


def describe(config: PreTrainedConfig) -> Architecture:
    if config.use_bidirectional_attention == "all":
        raise UnsupportedError("attention in both directions")
    build = Builder(
        config,
        activation=config.hidden_activation,
        score_scale=1.0,
        has_partial_rope=True,
        normalises_values=True,
    )
    return gemma3.finish(build, [_layer(build, n) for n in range(config.num_hidden_layers)])


def _layer(build: Builder, index: int) -> Layer:
    config = build.config
    writes_kv = index < config.num_hidden_layers - config.num_kv_shared_layers
    is_wide = config.use_double_wide_mlp and not writes_kv
    layer = gemma3.layer(build, index, writes_kv, config.intermediate_size * (1 + is_wide))
    queries, keys, values = layer.mixing.into.parts
    if config.attention_k_eq_v and config.layer_types[index] == "full_attention":
        values = keys
    qkv = MatrixSpec((queries, keys, values) if writes_kv else (queries,))
    return replace(
        layer,
        mixing=replace(layer.mixing, into=qkv),
        embedding=_embedding(build, index) if config.hidden_size_per_layer_input else None,
        scale=NumberSpec(f"model.layers.{index}.layer_scalar"),
    )


def _embedding(build: Builder, index: int) -> LayerEmbedding:
    """The checkpoint has one table and one projection, of which each layer takes a slice."""
    config, hidden, prefix = build.config, build.hidden, f"model.layers.{index}"
    width = config.hidden_size_per_layer_input
    own, total = slice(index * width, (index + 1) * width), config.num_hidden_layers * width
    table = Part("model.embed_tokens_per_layer", (config.vocab_size, total), columns=own)
    return LayerEmbedding(
        MatrixSpec((table,), "embeddings"),
        MatrixSpec((Part("model.per_layer_model_projection", (total, hidden), rows=own),)),
        build.norm("model.per_layer_projection_norm", width),
        Branch(
            None,
            build.stack(prefix, hidden, per_layer_input_gate=width),
            build.stack(prefix, width, per_layer_projection=hidden),
            build.norm(f"{prefix}.post_per_layer_input_norm"),
        ),
    )
