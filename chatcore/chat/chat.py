"""A conversation. It owns no KV: the prefix tree finds again whatever its prompts repeat."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.reading import Reading
from chatcore.documents.document import Document
from chatcore.errors import RequestError
from chatcore.model.tokenizer import Message

_ANSWER_ROOM_TOKENS = 512


@dataclass(frozen=True)
class Turn:
    question: str
    answer: Answer


class Chat:
    def __init__(self, assistant: Assistant, reading: Reading | None = None) -> None:
        self.reading = reading
        self.turns: list[Turn] = []
        self.num_dropped_turns = 0  # The oldest, which the model no longer sees
        self._assistant = assistant
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def attach(self, document: Document) -> None:
        """Replaces the chat's document, and keeps its turns."""
        previous, self.reading = self.reading, Reading(self._assistant, document)
        if previous:
            previous.progress.cancel()

    def ask(self, question: str, options: AnswerOptions) -> Answer:
        if not question.strip():
            raise RequestError("The question is empty.")
        with self._lock:
            if self.turns and not self.turns[-1].answer.finish_reason:
                raise RequestError("Wait for this answer to end, or stop it, before you ask again.")
            reading = self.reading
            prompt, num_dropped = self._fitting_prompt(reading, question)
            answer = self._assistant.answer(
                prompt, options, (reading.span_in(prompt),) if reading else ()
            )
            if reading:
                reading.resume()
            self.num_dropped_turns = num_dropped
            self.turns.append(Turn(question, answer))
        return answer

    def stop(self) -> None:
        for answer in self._unfinished():
            answer.cancel()

    def clear(self) -> None:
        with self._lock:
            self.stop()
            self.reading, self.turns, self.num_dropped_turns = None, [], 0

    def _unfinished(self) -> list[Answer]:
        answers = [turn.answer for turn in self.turns[-1:]]
        if reading := self.reading:
            answers.append(reading.progress)
        return [answer for answer in answers if not answer.finish_reason]

    def _fitting_prompt(self, reading: Reading | None, question: str) -> tuple[list[int], int]:
        """The prompt, and how many turns it drops.

        Dropping makes every kept turn be computed again, so it frees half the room at once.
        """

        def encode(num_dropped: int) -> list[int]:
            messages = list(reading.messages) if reading else []
            for turn in self.turns[num_dropped:]:
                if turn.answer.text:
                    messages += [
                        Message("user", turn.question),
                        Message("assistant", turn.answer.text),
                    ]
            return self._assistant.tokenizer.encode_chat([*messages, Message("user", question)])

        capacity = self._assistant.engine.max_tokens
        limit = capacity - min(_ANSWER_ROOM_TOKENS, capacity // 8)
        num_dropped = self.num_dropped_turns
        prompt = encode(num_dropped)
        if len(prompt) > limit:
            shortest = encode(len(self.turns))
            self._assistant.engine.require_room(len(shortest))
            while num_dropped < len(self.turns) and len(prompt) > (len(shortest) + limit) // 2:
                num_dropped += max(1, (len(self.turns) - num_dropped) // 4)
                prompt = encode(num_dropped)
        return prompt, num_dropped
