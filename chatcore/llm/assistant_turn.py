"""One turn of the assistant for a program: its thinking, its text and its calls of tools.

Each part is a request of its own, which goes on from the last one's KV. So only a call's name and
its arguments pay for a grammar, and nothing that the model wrote has to be parsed.
"""

from __future__ import annotations

import json
import re
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from chatcore.engine.protocol import Finished, Token
from chatcore.errors import ChatcoreError, RequestError, TooFewTokensError
from chatcore.llm.generation import EndedError, Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.output_parser import CLOSE_THOUGHT, OPEN_THOUGHT
from chatcore.llm.tools import IN_WORDS, NAME_KEY, Tool, ToolCall, to_json

MAX_CALLS = 16
_SPACE_TOKENS = 2  # A marker may follow this much white space.
_MAX_ARGUMENT_TOKENS = 4096  # This holds only where the caller has set no limit.
_T = TypeVar("_T")
_Steps = Generator[Generation, None, _T]


@dataclass(frozen=True)
class TurnOptions:
    generation: GenerationOptions
    callable_tools: tuple[Tool, ...] = ()
    must_call: bool = False
    may_call_several: bool = True
    thinking_tokens: int = 0  # A thought is closed after so many.
    # Where the model has been offered IN_WORDS and chooses it, this is what it answers.
    prompt_without_tools: list[int] | None = None


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    thinking_tokens: int = 0


def leniently(schema: dict[str, Any]) -> dict[str, Any]:
    """Have the grammar enforce what it can, and pass over the keywords that it cannot."""
    return schema | {"x-guidance": {"lenient": True}}


class AssistantTurn:
    """Making one starts it. Any thread may read it, and its texts and calls only ever grow."""

    evidence = None  # Only an answer from documents has any.

    def __init__(self, llm: LLM, prompt: list[int], options: TurnOptions, tag: str | None) -> None:
        self.on_change: Callable[[], object] = lambda: None
        self._llm, self._options, self._tag = llm, options, tag
        self._prompt = prompt  # It grows with each step.
        self._num_prompt_tokens = len(prompt)
        self._generations: list[Generation] = []
        self._thought: Generation | None = None
        self._said: Generation | None = None
        self._calls: list[tuple[str, str, Generation]] = []
        self._ending: Finished | None = None
        self._is_cancelled = False
        self._is_one_step = not (options.callable_tools or options.thinking_tokens)
        if self._is_one_step:
            self._said = self._start(options.generation)
        else:  # The first step starts here, so that the caller gets its refusal.
            steps = self._steps()
            started = chain([next(steps)], steps)
            threading.Thread(target=self._run, args=[started], name="turn", daemon=True).start()

    @property
    def thinking(self) -> str:
        return "".join(each.thinking for each in (self._thought, self._said) if each)

    @property
    def text(self) -> str:
        text = self._said.text if self._said else ""
        return text if self._is_one_step else text.rstrip()

    @property
    def output(self) -> str:
        return self._said.output if self._said else ""

    @property
    def tokens(self) -> list[int]:
        return self._said.tokens if self._said else []

    @property
    def scored(self) -> list[Token]:
        """An end token is left out, since it is no part of the text."""
        return self._said.scored[: len(self._said.tokens)] if self._said else []

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(key, name, each.output) for key, name, each in self._calls[:]]

    @property
    def ending(self) -> Finished | None:
        return _ending_of(self._generations[0]) if self._is_one_step else self._ending

    @property
    def usage(self) -> Usage:
        reused, thought = self._generations[0].receipt.reused_tokens, self._thought
        return Usage(
            self._num_prompt_tokens,
            min(reused, self._num_prompt_tokens),
            self._count_written(),
            len(thought.tokens) if thought else 0,
        )

    def cancel(self) -> None:
        self._is_cancelled = True
        self._generations[-1].cancel()

    def _run(self, steps: Iterator[Generation]) -> None:
        ending = Finished("error", "The answer has failed.")
        try:
            for generation in steps:
                generation.wait()
                if generation.finish_reason not in ("stop", "length"):
                    raise EndedError(_ending_of(generation) or ending)
            ending = Finished("stop")
        except EndedError as ended:
            ending = ended.finished
        except ChatcoreError as error:
            ending = Finished("error", str(error), isinstance(error, RequestError))
        finally:
            self._ending = ending
            self.on_change()

    def _steps(self) -> _Steps[None]:
        options, opener = self._options, self._llm.tokenizer.call_syntax.opener
        if options.thinking_tokens:
            yield from self._think()
        calls = options.must_call
        if options.callable_tools and options.generation.schema is not None and not calls:
            calls = yield from self._comes_next(opener)
        if not calls:
            calls = yield from self._say()
        if not calls:
            return
        added = self._prompt[self._num_prompt_tokens :]
        if options.must_call or not (yield from self._calls_nothing()):
            yield from self._call_tools()
        if not (self._calls or self.text) and options.prompt_without_tools:
            self._prompt = options.prompt_without_tools + added
            yield from self._say()

    def _think(self) -> _Steps[None]:
        opening = "" if self._llm.opens_thought(self._prompt) else OPEN_THOUGHT
        self._append(opening)
        options = self._plain(max_tokens=self._options.thinking_tokens, stop=(CLOSE_THOUGHT,))
        self._thought = thought = self._start(options)
        yield thought
        self._keep(thought)
        self._append("\n", CLOSE_THOUGHT)
        # Granite, which opens its thought by itself, then puts its answer between tags.
        is_tagged = opening and self._llm.tokenizer.template_reads("response")
        self._append("<response>" if is_tagged and not self._options.callable_tools else "\n\n")

    def _say(self) -> _Steps[bool]:
        """Return whether the text has ended with the start of a call."""
        options, opener = self._options.generation, self._llm.tokenizer.call_syntax.opener
        if self._thought and options.schema is None:
            options = replace(options, stop=(*options.stop, "</response>"))
        if self._options.callable_tools and options.schema is None:
            options = self._until(opener, options)
        self._said = said = self._start(options)
        yield said
        _require_whole(said)
        self._keep(said)
        return self._has_reached(opener, said)

    def _calls_nothing(self) -> _Steps[bool]:
        """Given tools, Granite often opens a list of calls only to leave it empty."""
        syntax, before = self._llm.tokenizer.call_syntax, self._prompt
        self._append(syntax.opener)
        is_empty = bool(syntax.no_call) and (yield from self._comes_next(syntax.no_call))
        self._prompt = before
        return is_empty

    def _call_tools(self) -> _Steps[None]:
        syntax, start = self._llm.tokenizer.call_syntax, self._prompt
        tools = {each.name: each for each in self._options.callable_tools}
        if self._options.prompt_without_tools and not self._options.must_call:
            tools.setdefault(IN_WORDS.name, IN_WORDS)
        # The whole opening of a call is forced, so that the name has the tokens that the model knows.
        naming = {"name": {"enum": list(tools)}, syntax.arguments_key: {"const": 0}}
        schema = {"properties": naming, "required": list(naming), "additionalProperties": False}

        def go_on_from(text: str) -> None:
            self._prompt = start
            self._append(*re.split(f"({re.escape(syntax.opener)})", text))

        spelt = syntax.opener + syntax.before_first
        limit = self._options.generation.max_tokens or _MAX_ARGUMENT_TOKENS
        while True:
            name = next(iter(tools))
            if len(tools) > 1:
                go_on_from(spelt.removesuffix(NAME_KEY).rstrip(" "))
                yield (chosen := self._start(self._plain(schema=schema | {"type": "object"})))
                name = json.loads(_require_whole(chosen).output)["name"]
            if tools[name] is IN_WORDS:
                return
            go_on_from(spelt := f'{spelt} {to_json(name)}, "{syntax.arguments_key}":')
            arguments = self._start(
                self._plain(schema=self._schema_of(tools[name]), max_tokens=limit)
            )
            call = f"call_{uuid.uuid4().hex[:24]}", name, arguments
            # A small model can repeat a call, so a later one is shown only once it has proved new.
            earlier = [each[1:] for each in self.calls]
            self._calls += [] if earlier else [call]
            yield arguments
            if (name, _require_whole(arguments).output) in earlier:
                return
            self._calls += [call] if earlier else []
            is_last = not (self._options.may_call_several and syntax.separator)
            if is_last or len(self._calls) == MAX_CALLS:
                return
            spelt += f" {arguments.output}{syntax.after_call}"
            # Closing braces and a comma are one token, so the model is left to write them all.
            go_on_from(head := spelt.rstrip('"]} {'))
            if not (yield from self._comes_next(spelt[len(head) :] + syntax.separator.strip())):
                return
            spelt += syntax.separator + syntax.before_next

    def _comes_next(self, marker: str) -> _Steps[bool]:
        if self._count_left() < 1:
            return False
        yield (
            peek := self._start(
                self._until(marker, self._plain(max_tokens=len(marker) + _SPACE_TOKENS))
            )
        )
        return self._has_reached(marker, peek) and not peek.output.strip()

    def _schema_of(self, tool: Tool) -> dict[str, Any]:
        schema = tool.arguments_schema()
        if tool.is_strict:
            return schema
        try:
            self._llm.require_schema(schema := leniently(schema))
        except RequestError:
            return {"type": "object"}
        return schema

    def _plain(self, **changes: Any) -> GenerationOptions:  # noqa: ANN401 (they are fields)
        """The caller's stop strings and schema are only for the text."""
        return GenerationOptions(sampling=self._options.generation.sampling, **changes)

    def _until(self, marker: str, options: GenerationOptions) -> GenerationOptions:
        token = self._llm.tokenizer.marker_ids.get(marker)
        end_tokens = frozenset(() if token is None else [token])
        return replace(options, stop=(*options.stop, marker), end_tokens=end_tokens)

    def _has_reached(self, marker: str, generation: Generation) -> bool:
        token = self._llm.tokenizer.marker_ids.get(marker, -1)
        return generation.stopped_by == marker or generation.end_token == token

    def _append(self, *pieces: str) -> None:
        tokenizer = self._llm.tokenizer
        for piece in pieces:
            token = tokenizer.marker_ids.get(piece)
            self._prompt = self._prompt + (
                tokenizer.encode_piece(piece) if token is None else [token]
            )

    def _keep(self, generation: Generation) -> None:
        """Add its tokens to the prompt, but not those of the stop string that ended it."""
        tokens = generation.tokens[:]
        while len(self._llm.tokenizer.decode(tokens)) > len(generation.output):
            tokens.pop()
        self._prompt = self._prompt + tokens

    def _start(self, options: GenerationOptions) -> Generation:
        if self._generations and self._count_left() < 1:
            raise EndedError(Finished("length"))
        if not self._is_one_step:
            left = max(1, self._count_left())
            options = replace(options, max_tokens=min(left, options.max_tokens or left))
        try:
            generation = self._llm.generate(self._prompt, options, tag=self._tag)
        except TooFewTokensError as error:
            if self._generations:
                raise EndedError(Finished("length")) from error
            raise
        generation.on_change = lambda: self.on_change()
        self._generations.append(generation)
        if self._is_cancelled:
            generation.cancel()
        return generation

    def _count_written(self) -> int:
        return sum(it.num_forced_tokens + it.receipt.answer_tokens for it in self._generations)

    def _count_left(self) -> int:
        room = self._llm.engine.info.max_tokens - len(self._prompt)
        limit = self._options.generation.max_tokens
        return room if limit is None else min(room, limit - self._count_written())


def _ending_of(generation: Generation) -> Finished | None:
    reason = generation.finish_reason
    return Finished(reason, generation.error, generation.has_left_grammar) if reason else None


def _require_whole(generation: Generation) -> Generation:
    if generation.finish_reason == "length":
        raise EndedError(Finished("length"))
    return generation
