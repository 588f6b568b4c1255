"""Granite: Llama with multipliers on its embeddings, scores, branches and logits."""

from dataclasses import replace

from transformers import PreTrainedConfig

from chatcore.model.builder import Builder
from chatcore.model.layers import Architecture


def describe(config: PreTrainedConfig) -> Architecture:
    # The stream is kept divided by the branches' multiplier, so that they need none. The norms
    # that read it then give the same, if their epsilon is divided too.
    branches = config.residual_multiplier
    build = Builder(
        config, epsilon=config.rms_norm_eps / branches**2, score_scale=config.attention_multiplier
    )
    return replace(
        build.finish([build.layer(index) for index in range(config.num_hidden_layers)]),
        embedding_scale=config.embedding_multiplier / branches,
        final_norm=build.vector("model.norm", build.hidden, 1 / config.logits_scaling),
    )
