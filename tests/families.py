"""The settings of a tiny model of each family, and of each of its variants."""

import tiny

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.1, 1.3],
    "long_factor": [1.5, 3.0, 9.0],
}
LOCAL, GLOBAL, DELTA = "sliding_attention", "full_attention", "linear_attention"
GEMMA = {"head_dim": 16, "sliding_window": 40, "final_logit_softcapping": 8.0}
GEMMA4 = GEMMA | {"global_head_dim": 32, "vocab_size_per_layer_input": tiny.VOCABULARY}
MODELS = {
    "llama": {"tie_word_embeddings": True},
    "llama-biased": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6},
    "llama-3": {"rope_parameters": LLAMA3_ROPE, "shard_size": "50KB"},
    "llama-yarn": {
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 16.0,
            "original_max_position_embeddings": 64,
        }
    },
    "mistral": {"sliding_window": None, "head_dim": 16},
    "mistral-windowed": {"sliding_window": 37},
    "mistral-window-out-of-reach": {"sliding_window": 1024},
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "qwen2-windowed": {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    "qwen3": {"head_dim": 32},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 2},
    "granite": {
        "embedding_multiplier": 12.0,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.22,
        "logits_scaling": 8.0,
        "rms_norm_eps": 0.1,
        "mlp_bias": True,
    },
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 128},
    "gemma3_text": GEMMA
    | {
        "num_hidden_layers": 5,
        "layer_types": [LOCAL, GLOBAL, LOCAL, GLOBAL, LOCAL],
        "query_pre_attn_scalar": 24,
        "rope_parameters": {
            LOCAL: {"rope_type": "default", "rope_theta": 100.0},
            GLOBAL: {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
        },
    },
    "gemma3_text-all-windowed": GEMMA,
    "gemma4_text": GEMMA4
    | {
        "num_hidden_layers": 5,
        "layer_types": [LOCAL, LOCAL, GLOBAL, LOCAL, GLOBAL],
        "hidden_size_per_layer_input": 10,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
    },
    "gemma4_text-keys-as-values": GEMMA4
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "lfm2": {
        "num_hidden_layers": 3,
        "full_attn_idxs": [1],
        "block_multiple_of": 24,
        "conv_bias": True,
    },
    "qwen3_5_text": {
        "num_hidden_layers": 3,
        "layer_types": [DELTA, GLOBAL, DELTA],
        "head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 12,
        "linear_value_head_dim": 40,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
        },
    },
}
WITH_STATE = ["gemma3_text", "gemma4_text", "lfm2", "qwen3_5_text"]


def save(folder, name, **overrides):
    """Returns the oracle."""
    return tiny.save_model(folder, name.partition("-")[0], **MODELS[name] | overrides)
