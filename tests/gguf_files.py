"""Writes a tiny model as llama.cpp's converter does, and makes blocks of each type."""

import json
import re

import gguf
import numpy
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file

ARCHITECTURES = {
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "mistral": "llama",
    "qwen3_5_text": "qwen35",
}
# The places of each type's float16 scales, and their size in a block of random levels.
SCALES = {Type.Q4_K: {0: 1e-3, 2: 8e-3}, Type.Q5_K: {0: 5e-4, 2: 8e-3}, Type.Q6_K: {208: 1e-4}}


def as_blocks(weight, kind, rng):
    """Return uint8 [rows, bytes]. The gguf package cannot round to a K type, so those are random."""
    if kind not in SCALES:
        return gguf.quantize(weight, kind).view(numpy.uint8)
    size = len(weight), weight.shape[1] // 256, gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(256, size=size, dtype=numpy.uint8)
    for at, scale in SCALES[kind].items():
        halves = (scale * rng.random((*size[:2], 1))).astype(numpy.float16)
        blocks[..., at : at + 2] = halves.view(numpy.uint8)
    return blocks.reshape(len(weight), -1)


def convert(folder, path, type_of=lambda name: Type.F32, metadata=(), **options):
    """`type_of` gives each matrix's type by its name in the file."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    member = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(member, config["num_hidden_layers"])
    writer, rng = gguf.GGUFWriter(path, architecture, **options), numpy.random.default_rng(0)
    stated, tensors = describe(config)
    stated = {f"{architecture}.{key}": value for key, value in stated.items()}
    for key, value in (stated | vocabulary(folder) | dict(metadata)).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensor = reshaped(architecture, config, name, tensor)
        name = name.replace("dt_bias", "dt_proj.bias").replace("scalar", "scalar.weight")
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = tensor.numpy()
    for name, values in tensors.items():
        is_matrix = numpy.ndim(values) == 2 and not re.search(r"conv\.conv|conv1d", name)
        values = numpy.ascontiguousarray(values, numpy.float32)
        if is_matrix and (kind := type_of(name)) != Type.F32:
            writer.add_tensor(name, as_blocks(values, kind, rng), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def reshaped(architecture, config, name, tensor):
    if architecture in ("llama", "granite", "smollm3") and re.search(r"\.[qk]_proj", name):
        heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        return tensor.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
    if re.search(r"(?<!linear_attn\.)norm.weight", name) and architecture in ("gemma3", "qwen35"):
        return tensor + 1
    tensor = tensor.squeeze(1) if tensor.dim() == 3 else tensor
    if "linear_attn" not in name or "norm" in name:
        return tensor
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    first = 2 * keys * config["linear_key_head_dim"] if re.search("qkv|conv1d", name) else 0
    rows = tensor.T if "out_proj" in name else -tensor.exp() if "A_log" in name else tensor
    turned = rows[first:].unflatten(0, (keys, values // keys, -1)).transpose(0, 1).flatten(0, 2)
    rows = torch.cat([rows[:first], turned])
    return rows.T if "out_proj" in name else rows


def vocabulary(folder):
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": list(ids),
        "tokenizer.ggml.token_type": [3, 3] + [1] * (len(ids) - 2),
        "tokenizer.ggml.scores": [0.0] * len(ids),
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
    }


def describe(config):
    """Return the metadata, and the tensors that hold a RoPE's factors."""
    family, ropes, tensors = config["model_type"], config["rope_parameters"], {}
    rope, types = ropes.get("full_attention", ropes), config.get("layer_types")
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    plain = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "norm_eps" if family == "lfm2" else "rms_norm_eps",
        "attention.sliding_window": "sliding_window",
        "attention.scale": "attention_multiplier",
        "attention.shared_kv_layers": "num_kv_shared_layers",
        "embedding_scale": "embedding_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
        "final_logit_softcapping": "final_logit_softcapping",
        "embedding_length_per_layer_input": "hidden_size_per_layer_input",
        "shortconv.l_cache": "conv_L_cache",
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
    }
    stated = {key: config.get(name) for key, name in plain.items()} | {
        "rope.freq_base": rope["rope_theta"],
        "rope.freq_base_swa": ropes.get("sliding_attention", {}).get("rope_theta"),
        "rope.dimension_count": int(head_dim * rope.get("partial_rotary_factor", 1)),
        "rope.dimension_sections": rope.get("mrope_section"),
    }
    length = rope.get("original_max_position_embeddings")
    if rope["rope_type"] in ("linear", "yarn"):
        stated |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
        stated["rope.scaling.original_context_length"] = length
    elif rope["rope_type"] == "longrope":
        growth = numpy.log(config["max_position_embeddings"] / length) / numpy.log(length)
        stated["rope.scaling.attn_factor"] = float(1 + growth) ** 0.5
        stated["rope.scaling.original_context_length"] = length
        tensors = {f"rope_factors_{n}.weight": rope[f"{n}_factor"] for n in ("short", "long")}
    elif rope["rope_type"] == "llama3":
        turns = length / (2 * numpy.pi * rope["rope_theta"] ** numpy.arange(0, 1, 2 / head_dim))
        kept = numpy.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        tensors["rope_freqs.weight"] = 1 / (kept + (1 - kept) / rope["factor"])
    if family == "lfm2":
        heads = config["num_key_value_heads"]
        stated["attention.head_count_kv"] = [heads * (each != "conv") for each in types]
    elif family == "qwen3_5_text":
        stated["ssm.inner_size"] = (
            config["linear_num_value_heads"] * config["linear_value_head_dim"]
        )
        stated["full_attention_interval"] = types.index("full_attention") + 1
    elif family == "gemma4_text":
        wide, count = next(iter(config["per_layer_config"].values())), len(types)
        heads, is_local = config["num_key_value_heads"], [it == "sliding_attention" for it in types]
        first_wide = count - config["num_kv_shared_layers"] * config["use_double_wide_mlp"]
        stated |= {
            "attention.sliding_window_pattern": is_local,
            "attention.key_length": wide["head_dim"],
            "attention.key_length_swa": head_dim,
            "attention.head_count_kv": [
                heads if it else wide.get("num_key_value_heads", heads) for it in is_local
            ],
            "feed_forward_length": [
                config["intermediate_size"] * (1 + (n >= first_wide)) for n in range(count)
            ],
        }
        used = numpy.arange(0, 1, 2 / wide["head_dim"]) < rope["partial_rotary_factor"]
        tensors["rope_freqs.weight"] = numpy.where(used, 1, 1e30)
    return stated, tensors
