"""Answers a program, which sends the whole conversation and has no chat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import Any, Literal, NamedTuple, TypeVar

from chatcore.engine.protocol import Finished, Token
from chatcore.errors import RequestError, TooLongError
from chatcore.library.library import Library
from chatcore.llm.assistant_turn import AssistantTurn, TurnOptions, Usage
from chatcore.llm.tags import request_tag
from chatcore.llm.template import Message
from chatcore.llm.tools import IN_WORDS, Tool, ToolCall
from chatcore.qa.answer import Answer
from chatcore.qa.evidence import Evidence
from chatcore.qa.plan import PastTurn, plan_answer
from chatcore.qa.prompts import PromptOptions
from chatcore.qa.run import start_answer
from chatcore.text import counted, well_formed


class SentMessage(NamedTuple):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    document_ids: tuple[str, ...] = ()
    # With these, a stored answer is put as it was written, and its KV is found again.
    tokens: tuple[int, ...] = ()
    evidence: dict[str, Any] | None = None
    call_id: str = ""  # A tool's result is that of this call.


class Conversation(NamedTuple):
    messages: list[SentMessage]
    tools: tuple[Tool, ...] = ()  # The model is told of these.
    continues_last: bool = False
    response_id: str = ""  # This is the first of its chain of stored responses, which names its KV.

    @property
    def document_ids(self) -> list[str]:
        return list(dict.fromkeys(key for each in self.messages for key in each.document_ids))


class CitedTurn:
    """An answer from documents, which is read like any other turn."""

    def __init__(self, answer: Answer) -> None:
        self.on_change: Callable[[], object] = lambda: None
        self.calls: list[ToolCall] = []
        self.scored: list[Token] = []
        self.cancel = answer.cancel
        self._answer = answer
        answer.on_change = lambda: self.on_change()

    @property
    def thinking(self) -> str:
        return self._answer.thinking

    @property
    def text(self) -> str:
        return self._answer.text

    output = text

    @property
    def tokens(self) -> list[int]:
        return self._answer.tokens

    @property
    def evidence(self) -> Evidence | None:
        return self._answer.evidence

    @property
    def ending(self) -> Finished | None:
        reason = self._answer.finish_reason
        return Finished(reason, self._answer.error) if reason else None

    @property
    def usage(self) -> Usage:
        steps = [*self._answer.preparations, *filter(None, [self._answer.generation])]
        return Usage(
            sum(each.num_prompt_tokens for each in steps),
            sum(min(each.receipt.reused_tokens, each.num_prompt_tokens) for each in steps),
            sum(each.num_forced_tokens + each.receipt.answer_tokens for each in steps),
        )


Output = AssistantTurn | CitedTurn
_Output = TypeVar("_Output", bound=Output)


def complete_chat(
    library: Library, conversation: Conversation, options: TurnOptions, n: int = 1
) -> Sequence[Output]:
    """Start `n` choices. A plain question about files gets the whole answering method."""
    llm, ids = library.llm, conversation.document_ids
    tag = request_tag(library.owner_id, conversation.response_id, *ids)
    if ids and n == 1 and _is_plain_question(conversation, options, llm.tokenizer.can_think):
        return [_answer(library, conversation, options, tag)]
    messages = [
        _with_documents(library, each) for each in _in_order_of_calls(conversation.messages)
    ]
    rest = messages.pop().content if conversation.continues_last else ""
    thinks = bool(options.thinking_tokens)

    def encode(tools: Sequence[Tool]) -> list[int]:
        start = llm.tokenizer.encode_chat(messages, llm.scope, thinks, tools)
        return start + llm.tokenizer.encode_piece(rest)

    if (tools := conversation.tools) and llm.tokenizer.call_syntax.no_call:
        tools += () if IN_WORDS.name in (each.name for each in tools) else (IN_WORDS,)
        options = replace(options, prompt_without_tools=encode(()))
    llm.engine.info.require_prompt(prompt := encode(tools))
    return complete_prompts(library, [prompt], options, n, tag)


def complete_prompts(
    library: Library,
    prompts: list[list[int]],
    options: TurnOptions,
    n: int = 1,
    tag: str | None = None,
) -> list[AssistantTurn]:
    """The `n` choices of a prompt share its KV, and differ in their seeds."""
    sampling = options.generation.sampling

    def seeded(number: int) -> TurnOptions:
        own = replace(sampling, seed=sampling.seed + number)
        return replace(options, generation=replace(options.generation, sampling=own))

    start = partial(AssistantTurn, library.llm, tag=tag)
    return _start_all(
        library, [partial(start, each, seeded(number)) for each in prompts for number in range(n)]
    )


def _start_all(library: Library, starters: Sequence[Callable[[], _Output]]) -> list[_Output]:
    """Start every output within the user's quota. If one is refused, cancel the others."""
    outputs: list[_Output] = []
    with library.quotas.locks[library.owner_id]:
        library.quotas.require_free_requests(library.llm, len(starters))
        try:
            for start in starters:
                outputs.append(start())
        except RequestError:
            for output in outputs:
                output.cancel()
            raise
        library.quotas.add_turns(outputs)
    return outputs


def _is_plain_question(conversation: Conversation, options: TurnOptions, can_think: bool) -> bool:
    messages, generation = conversation.messages, options.generation
    asks = any(
        each.text.strip() for each in takewhile(lambda it: it.role == "user", messages[::-1])
    )
    has_tools = conversation.tools or any(each.calls or each.role == "tool" for each in messages)
    is_shaped = generation.schema is not None or generation.scoring
    return asks and not (has_tools or is_shaped) and (can_think or not options.thinking_tokens)


def _answer(
    library: Library, conversation: Conversation, options: TurnOptions, tag: str
) -> CitedTurn:
    llm, corpus = library.llm, library.corpus(conversation.document_ids)
    corpus.wait_for_vectors()
    instructions, asked, history = list[str](), list[str](), list[PastTurn]()
    for message in conversation.messages:
        text = well_formed(message.text)
        if message.role != "assistant":
            (instructions if message.role == "system" else asked).append(text)
        else:
            evidence = (
                Evidence.from_json(message.evidence) if message.evidence else Evidence("whole")
            )
            history.append(PastTurn("\n\n".join(asked).strip(), text, message.tokens, evidence))
            asked = []
    chosen = PromptOptions("\n\n".join(instructions), bool(options.thinking_tokens))
    question = "\n\n".join(asked).strip()
    plan = plan_answer(question, history, corpus, llm.prompter, chosen, encoders=llm.encoders)
    if plan.num_dropped_turns and plan.evidence and plan.evidence.mode == "whole":
        raise TooLongError(
            f"The files and the messages do not fit the {llm.engine.info.max_tokens} tokens that a prompt "
            f"and its answer may have. Leave out the oldest {counted(plan.num_dropped_turns, 'turn')}."
        )
    start = partial(start_answer, llm, plan, corpus, options.generation, tag)
    return _start_all(library, [lambda: CitedTurn(start())])[0]


def _in_order_of_calls(messages: list[SentMessage]) -> list[SentMessage]:
    """A model sees no ids, and so pairs results with calls by their places."""
    ordered: list[SentMessage] = []
    for is_result, run in groupby(messages, lambda each: each.role == "tool"):
        places = (
            {it.id: n for n, it in enumerate(ordered[-1].calls)} if is_result and ordered else {}
        )
        ordered += sorted(run, key=lambda each: places.get(each.call_id, 0))
    return ordered


def _with_documents(library: Library, message: SentMessage) -> Message:
    documents = map(library.get, message.document_ids)
    texts = [*(f"Document {each.name}:\n\n{each.text}" for each in documents), message.text]
    return Message(message.role, "\n\n".join(texts), message.tokens, message.calls)
