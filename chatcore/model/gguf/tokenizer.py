"""Builds a GGUF file's tokenizer, and finds the tokens that end an answer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tokenizers import pre_tokenizers
from transformers import PreTrainedTokenizerFast

from chatcore.errors import ModelError

# These vocabularies were learned on single digits, which transformers does not know of them.
_SPLITTING_DIGITS = ("refact", "smollm", "starcoder")
# These take a word that is a token whole, even where their merges would not lead to it.
_TAKING_WHOLE_WORDS = ("lfm2", "llama-bpe", "llama3", "tekken")


def build_tokenizer(path: Path, metadata: dict[str, Any]) -> PreTrainedTokenizerFast:
    try:
        tokenizer = PreTrainedTokenizerFast(name_or_path=str(path.parent), gguf_file=path.name)
    except Exception as error:  # The tokenizers library raises plain Exceptions.
        raise ModelError(f"The tokenizer in {path} cannot be read: {error}") from error
    if metadata.get("tokenizer.ggml.pre") in _SPLITTING_DIGITS:
        tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        )
    if metadata.get("tokenizer.ggml.pre") in _TAKING_WHOLE_WORDS:
        tokenizer.backend_tokenizer.model.ignore_merges = True
    return tokenizer


def find_end_tokens(tokenizer: PreTrainedTokenizerFast, metadata: dict[str, Any]) -> list[int]:
    """Many files do not list the marker that ends a turn, so it is taken from the template too."""
    ends = {metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")}
    turns = [("user", "Question"), ("assistant", "ANSWER"), ("user", "Question")]
    try:
        chat = tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in turns], tokenize=False
        )
    except Exception:  # A template that is missing or fails is reported when the model loads.
        chat = ""
    after = tokenizer.encode(str(chat).partition("ANSWER")[2].lstrip(), add_special_tokens=False)
    ends |= set(after[:1]) & tokenizer.added_tokens_decoder.keys()
    return sorted(each for each in ends if each is not None)
