"""Turns a GGUF file's metadata into the config.json of its family."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from transformers.integrations.gguf.gguf_config_mapping import get_gguf_config

from chatcore.errors import ModelError

Config = dict[str, Any]
_LOCAL, _GLOBAL = "sliding_attention", "full_attention"
_GEMMA_27B_LAYERS = 62


@dataclass(frozen=True)
class Stated:
    """Its keys are those below the architecture's name."""

    metadata: dict[str, Any]
    tensor_names: Collection[str]
    read_vector: Callable[[str], list[float]]

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401
        return self.metadata[f"{self.metadata['general.architecture']}.{key}"]

    def get(self, key: str, default: object = None) -> Any:  # noqa: ANN401
        return self.metadata.get(f"{self.metadata['general.architecture']}.{key}", default)


def require_architecture(name: str, num_experts: int = 0) -> None:
    if num_experts or "moe" in name:
        raise ModelError(f"The model, a {name!r}, is a mixture of experts. Those do not run.")
    if name not in _ARCHITECTURES:
        raise ModelError(
            f"The model's architecture, {name!r}, is not supported. "
            f"Supported in GGUF: {', '.join(_ARCHITECTURES)}."
        )


def describe(stated: Stated) -> Config:
    try:
        return _ARCHITECTURES[stated.metadata["general.architecture"]](stated)
    except KeyError as error:
        raise ModelError(f"The model's GGUF file lacks {error}.") from error


def _llama(stated: Stated) -> Config:
    hidden, heads = stated["embedding_length"], stated["attention.head_count"]
    kv_heads = stated.get("attention.head_count_kv", heads)  # Some files give it for each layer.
    return {
        "model_type": stated.metadata["general.architecture"],
        "vocab_size": stated.metadata["tokenizer.ggml.tokens"],
        "hidden_size": hidden,
        "intermediate_size": stated["feed_forward_length"],
        "num_hidden_layers": stated["block_count"],
        "num_attention_heads": heads,
        "num_key_value_heads": max(kv_heads) if isinstance(kv_heads, list) else kv_heads,
        "head_dim": stated.get("attention.key_length", hidden // heads),
        "max_position_embeddings": stated["context_length"],
        "rms_norm_eps": stated["attention.layer_norm_rms_epsilon"],
        "rope_parameters": _rope(stated),
        "tie_word_embeddings": "output.weight" not in stated.tensor_names,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }


def _rope(stated: Stated) -> Config:
    rope = {"rope_type": "default", "rope_theta": stated.get("rope.freq_base", 10_000.0)}
    length = stated.get("rope.scaling.original_context_length", stated["context_length"])
    # Llama 3 has one factor for each frequency, which is a LongRoPE whose two halves are the same.
    for short, long in (("rope_freqs", "rope_freqs"), ("rope_factors_short", "rope_factors_long")):
        if f"{short}.weight" in stated.tensor_names:
            return rope | {
                "rope_type": "longrope",
                "short_factor": stated.read_vector(f"{short}.weight"),
                "long_factor": stated.read_vector(f"{long}.weight"),
                "factor": stated["context_length"] / length,
                "attention_factor": stated.get("rope.scaling.attn_factor", 1.0),
                "original_max_position_embeddings": length,
            }
    if (kind := stated.get("rope.scaling.type", "none")) == "none":
        return rope
    rope |= {"rope_type": kind, "factor": stated["rope.scaling.factor"]}
    if kind == "yarn":
        names = {each: each for each in ("beta_fast", "beta_slow")}
        for name, key in (names | {"attention_factor": "attn_factor"}).items():
            if value := stated.get(f"rope.scaling.yarn_{key}"):
                rope[name] = value
        rope["original_max_position_embeddings"] = length
    return rope


def _granite(stated: Stated) -> Config:
    return _llama(stated) | {
        "attention_multiplier": stated["attention.scale"],
        "embedding_multiplier": stated.get("embedding_scale", 1.0),
        "residual_multiplier": stated.get("residual_scale", 1.0),
        "logits_scaling": stated["logit_scale"],
    }


def _phi3(stated: Stated) -> Config:
    config = _llama(stated)
    rope = config["rope_parameters"]
    rope["partial_rotary_factor"] = stated["rope.dimension_count"] / config["head_dim"]
    return config | {
        "original_max_position_embeddings": stated.get("rope.scaling.original_context_length"),
        "sliding_window": stated.get("attention.sliding_window") or None,
    }


def _gemma3(stated: Stated) -> Config:
    config = _llama(stated)
    local = {"rope_type": "default", "rope_theta": stated.get("rope.freq_base_swa", 10_000.0)}
    # The file does not state the scores' scale, in which the largest model differs.
    is_27b = stated["block_count"] == _GEMMA_27B_LAYERS
    width = config["hidden_size"] // config["num_attention_heads"] if is_27b else config["head_dim"]
    return config | {
        "model_type": "gemma3_text",
        "sliding_window": stated["attention.sliding_window"],
        "query_pre_attn_scalar": width,
        "final_logit_softcapping": stated.get("final_logit_softcapping"),
        "rope_parameters": {_LOCAL: local, _GLOBAL: config["rope_parameters"]},
    }


def _gemma4(stated: Stated) -> Config:
    config, is_local = _gemma3(stated), stated["attention.sliding_window_pattern"]
    first_local, first_global = is_local.index(True), is_local.index(False)

    def of_layer(key: str, index: int) -> int:
        return stated[key][index] if isinstance(stated[key], list) else stated[key]

    # A frequency that is not used has a huge factor.
    factors = stated.read_vector("rope_freqs.weight")
    config["rope_parameters"][_GLOBAL] = {
        "rope_type": "proportional",
        "rope_theta": stated["rope.freq_base"],
        "partial_rotary_factor": factors.count(1.0) / len(factors),
    }
    widths = of_layer("feed_forward_length", 0), of_layer("feed_forward_length", -1)
    return config | {
        "model_type": "gemma4_text",
        "layer_types": [_LOCAL if each else _GLOBAL for each in is_local],
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[0] != widths[1],
        "head_dim": stated["attention.key_length_swa"],
        "global_head_dim": stated["attention.key_length"],
        "num_key_value_heads": of_layer("attention.head_count_kv", first_local),
        "num_global_key_value_heads": of_layer("attention.head_count_kv", first_global),
        "attention_k_eq_v": f"blk.{first_global}.attn_v.weight" not in stated.tensor_names,
        "num_kv_shared_layers": stated.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": stated.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": config["vocab_size"],
    }


def _by_transformers(stated: Stated) -> Config:
    return get_gguf_config(stated.metadata, tuple(stated.tensor_names))


_ARCHITECTURES: dict[str, Callable[[Stated], Config]] = {
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "granite": _granite,
    "lfm2": _by_transformers,
    "llama": _llama,
    "phi3": _phi3,
    "qwen2": _llama,
    "qwen3": _llama,
    "qwen35": _by_transformers,
    "smollm3": _llama,
}
