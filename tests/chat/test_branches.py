"""Edits, options, titles, thoughts and export."""

import pytest

import tiny
from chatcore.chat import export
from chatcore.chat.options import ChatOptions
from chatcore.documents.document import Document, Place
from chatcore.errors import RequestError
from chatcore.qa.suggestions import suggest_questions
from rooms import add, answered, open_chat

CHAT = "a" * 32


def questions(chats, chat_id=CHAT):
    return [turn.question for turn in chats.view(chat_id).turns]


def sent(chats, reply):
    return chats.llm.tokenizer.decode(reply.generation._request.prompt)


def test_branches_share_their_kv_and_the_chosen_one_goes_on_after_a_restart(open_chats):
    chats = open_chats()
    first, _, third = (answered(chats, CHAT, text) for text in ("One?", "Two?", "Three?"))
    second_id = chats.view(CHAT).turns[1].answer_id
    edited = answered(chats, CHAT, "Other?", instead_of=second_id)
    assert edited.receipt.reused_tokens >= first.generation.num_prompt_tokens
    assert (questions(chats), "Two?" in sent(chats, edited)) == (["One?", "Other?"], False)
    chats.choose_branch(CHAT, second_id)
    chats.app.close()

    chats = open_chats()
    assert questions(chats) == ["One?", "Two?", "Three?"]
    assert (
        answered(chats, CHAT, "Four?").receipt.reused_tokens >= third.generation.num_prompt_tokens
    )
    exported = export.as_json(chats, CHAT)
    by_id = {turn["id"]: turn for turn in exported["turns"]}
    assert [by_id[each]["question"] for each in exported["branch"]] == questions(chats)
    assert [
        turn["question"] for turn in exported["turns"] if turn["follows"] == exported["branch"][0]
    ] == ["Two?", "Other?"]
    markdown = export.as_markdown(chats, CHAT)
    assert "## Question\n\nFour?" in markdown and "Other?" not in markdown


def test_words_are_found_in_the_first_turn_of_the_branch_that_has_them(open_chats):
    chats = open_chats()
    for text in ("One?", "Two herons?"):
        answered(chats, CHAT, text)
    answered(chats, CHAT, "Two égrets?", instead_of=chats.view(CHAT).turns[1].answer_id)
    answered(chats, CHAT, "Three égrets?")
    assert [chats.find_turn(CHAT, words) for words in ("one?", " ÉGRETS", "herons")] == [0, 1, None]


def test_instructions_follow_the_document_and_sampling_arrives(open_chats):
    chats = open_chats()
    chat_id, length = open_chat(chats, add(chats))
    chats.set_options(chat_id, ChatOptions("Be brief.", temperature=0.7, top_p=0.5, max_tokens=3))
    (reply := chats.ask(chat_id, "Why?")).wait()
    request = reply.generation._request
    assert (request.sampling.temperature, request.sampling.top_p, request.max_new_tokens) == (
        0.7,
        0.5,
        3,
    )
    assert reply.receipt.reused_tokens >= length and "Be brief." in sent(chats, reply)
    assert "Be brief." not in sent(chats, answered(chats, CHAT, "Why?"))


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"top_p": float("nan")},
        {"max_tokens": 0},
        {"instructions": "x" * 20_001},
    ],
)
def test_bad_options_are_refused(bad):
    with pytest.raises(RequestError):
        ChatOptions(**bad)


@pytest.mark.parametrize("where", ["end", "start"])
def test_thinking_is_offered_only_where_it_leaves_the_document_cached(tmp_path, open_chats, where):
    off = "{% if not enable_thinking %}<think></think>{% endif %}"
    tiny.save_model(tmp_path, template=tiny.CHATML + off if where == "end" else off + tiny.CHATML)
    chats = open_chats(tmp_path)
    chat_id, length = open_chat(chats, add(chats))
    chats.set_options(chat_id, ChatOptions(thinks=True))
    reply = answered(chats, chat_id, "Why?")
    assert (
        chats.llm.tokenizer.can_think == ("<think>" not in sent(chats, reply)) == (where == "end")
    )
    assert reply.receipt.reused_tokens >= length


@pytest.mark.parametrize(
    ("question", "title"),
    [
        ("\nFix this:\nx = 1", "Fix this: x = 1"),
        ("word " * 30, "word " * 13 + "word…"),
        ("鷺" * 100, "鷺" * 70),
        ("Summarise it", "Summary of handout.txt"),
    ],
)
def test_titles_come_from_the_first_question(open_chats, question, title):
    chats = open_chats()
    chat_id, _ = open_chat(chats, add(chats, text="Words."))
    answered(chats, chat_id, question)
    assert chats.view(chat_id).title == title


def test_suggestions_come_from_headings_or_else_from_phrases():
    labels = ["A guide", "Contents", "1.2 Getting there", "page 3", "Birds"]
    places = tuple(Place(start, label) for start, label in enumerate(labels))
    assert suggest_questions(Document("a", "x" * 9, places=places))[1:] == [
        "What does it say about “Getting there”?",
        "What does it say about “Birds”?",
    ]
    text = "Of the night ferry, and of the night ferry. One grey heron."
    assert suggest_questions(Document("a", text)) == [
        "Summarise this document.",
        "What does it say about “night ferry”?",
    ]
