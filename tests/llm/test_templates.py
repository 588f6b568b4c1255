"""Templates that behave as those of each family do, and what a model's own files say."""

import json

import httpx
import pytest
from tokenizers import processors
from transformers import AutoTokenizer

import families
import tiny
from chatcore.chat.options import ChatOptions
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.template import Message
from chatcore.llm.tokenizer import Tokenizer
from rooms import add, answered
from serving import serving

TURN = "<|im_start|>{{ m.role }}\n%s<|im_end|>\n"
ANSWER = "<|im_start|>assistant\n"
SPLIT = (
    "{% set has = messages[0].role == 'system' %}{% set system = messages[0].content if has else '' %}"
    "{% for m in (messages[1:] if has else messages) %}"
    "{% if (m.role == 'user') != loop.index0 is even %}{{ raise_exception('Alternate') }}{% endif %}"
)
SYSTEM_LAST = SPLIT + TURN % "{{ system if loop.last }}{{ m.content }}" + "{% endfor %}" + ANSWER
SYSTEM_FIRST = SPLIT + TURN % "{{ system if loop.first }}{{ m.content | trim }}" + "{% endfor %}"
DATED = "{% if messages[0].role != 'system' %}Today: {{ strftime_now('%d') }}.{% endif %}"
EMPTY_THOUGHT = tiny.CHATML + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
TEMPLATES = {
    "llama": DATED + tiny.CHATML,
    "granite": DATED + tiny.CHATML,
    "mistral": SYSTEM_LAST,
    "phi3": tiny.CHATML,
    "qwen3": EMPTY_THOUGHT,
    "qwen3_5_text": EMPTY_THOUGHT,
    "gemma3_text": SYSTEM_FIRST + ANSWER,
    "gemma4_text": EMPTY_THOUGHT,
    "lfm2": "<|im_start|>" + tiny.CHATML,
}


@pytest.mark.parametrize("has_document", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_five_turns_compute_no_more_than_the_last_exchange(
    tmp_path, open_chats, monkeypatch, name, has_document
):
    sizes = {"max_position_embeddings": 4096, "original_max_position_embeddings": 3000}
    families.save(tmp_path, name, template=TEMPLATES[name], **sizes)
    chats = open_chats(tmp_path)
    letter = chats.llm.tokenizer.encode_text("a")[0]
    monkeypatch.setattr("chatcore.engine.sampling.sampler.sample", lambda *_: letter)
    text = "The ferry leaves at seven. " * 20
    chat_id = chats.start_about(add(chats, text=text)) if has_document else chats.create()
    chats.set_options(chat_id, ChatOptions("Be brief. " * 20, temperature=0, max_tokens=8))
    before = 0
    for turn in range(5):
        generation = answered(chats, chat_id, f"Tell me about thing {turn}, please.").generation
        # A snapshot in mid-prompt lies at a block's end, before an empty thought of 30 tokens.
        assert generation.receipt.reused_tokens >= before - 32 - 32
        before = generation.num_prompt_tokens
    assert before > 450


def test_a_template_that_wants_alternating_turns_gets_them(tmp_path):
    tiny.save_byte_tokenizer(tmp_path, SYSTEM_LAST)
    tokenizer = Tokenizer(tmp_path, 1024)

    def shown(*roles):
        return tokenizer.decode(tokenizer.encode_chat(list(map(Message, roles, "ABCD"))))

    assert shown("system", "user", "user") == "user\nA\n\nB\n\nC\nassistant"
    assert shown("assistant", "user", "system") == "user\n\nassistant\nA\nuser\nB\n\nC\nassistant"


@pytest.mark.parametrize(
    "tags", [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>", "<channel|>")]
)
@pytest.mark.parametrize("template_opens", [False, True])
def test_a_thought_between_control_tokens_stays_out_of_the_answer(
    tmp_path, load, monkeypatch, tags, template_opens
):
    tiny.save_model(tmp_path, template=tiny.CHATML + tags[0] * template_opens, vocab_size=260)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(list(tags), special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    output = f"{tags[0] * (not template_opens)}PRIVATE{tags[1]}At seven.<|im_end|>"
    script, llm = tokenizer.encode(output) + [1] * 20, load(tmp_path)
    monkeypatch.setattr(
        "chatcore.engine.sampling.sampler.sample",
        lambda _, sequence, accepted: script[sequence.num_new_tokens + len(accepted)],
    )
    generation = llm.generate(llm.prompter.encode([Message("user", "When?")]), GenerationOptions())
    generation.wait()
    assert (generation.thinking, generation.text) == ("PRIVATE", "At seven.")


def test_a_prompt_that_has_its_own_bos_gets_no_second(tmp_path):
    tiny.save_byte_tokenizer(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    saved.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 0)]
    )
    saved.save_pretrained(tmp_path)
    tokenizer = Tokenizer(tmp_path, 1024)
    assert (plain := tokenizer.encode_text("Hi", has_markers=True))[0] == 0
    assert tokenizer.encode_text("<|im_start|>Hi", has_markers=True) == plain
    assert tokenizer.encode_chat([Message("user", "Hi")]).count(0) == 2


def test_an_old_mistral_tokenizer_gets_its_corrected_pattern(tmp_path):
    """transformers corrects only a large vocabulary. The pattern cuts where a capital begins."""
    tiny.save_byte_tokenizer(tmp_path)
    stored = json.loads((tmp_path / "tokenizer.json").read_text())
    stored["model"]["vocab"] |= {"aB": 258} | {f"filler{n}": n for n in range(259, 100_300)}
    stored["model"]["merges"] = [["a", "B"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(stored))
    lengths = []
    for family in ("llama", "mistral"):
        config = {"model_type": family, "transformers_version": "4.50.0"}
        (tmp_path / "config.json").write_text(json.dumps(config))
        lengths.append(len(Tokenizer(tmp_path, 1024).encode_text("aB")))
    assert lengths == [1, 2]


def test_a_models_own_sampling_is_the_default(tmp_path, open_chats, monkeypatch):
    tiny.save_model(tmp_path)
    stated = {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.05}
    tiny.edit_json(tmp_path / "generation_config.json", top_p=7, min_p=None, **stated)
    chats, used = open_chats(tmp_path), []
    submit = chats.llm.engine.submit
    monkeypatch.setattr(
        chats.llm.engine, "submit", lambda it, *rest: used.append(it.sampling) or submit(it, *rest)
    )
    chats.ask(chat_id := chats.create(), "When?").cancel()
    assert chats.view(chat_id).options.temperature == 0.6
    body = {"messages": [{"role": "user", "content": "When?"}], "max_tokens": 1}
    with serving(chats) as url:
        for given in ({}, {"temperature": 0, "top_k": -1}):
            httpx.post(f"{url}/v1/chat/completions", json=body | given).raise_for_status()
    assert [(it.temperature, it.top_p, it.top_k, it.repetition_penalty) for it in used] == [
        (0.6, 0.9, 20, 1.05),
        (0.6, 1.0, 20, 1.05),
        (0, 1.0, 0, 1.05),
    ]
