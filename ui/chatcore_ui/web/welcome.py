"""What a chat shows before its first question."""

from __future__ import annotations

from chatcore.chat.chats import Chats, ChatView
from chatcore.qa.suggestions import suggest_questions
from chatcore_ui.web.elements import button


def render_welcome(chats: Chats, view: ChatView) -> str:
    if view.documents:
        corpus = chats.library.corpus(list(view.documents))
        newest = next(reversed(corpus.documents.values()))
        questions = suggest_questions(newest, is_long=len(corpus.contexts) > 1)
        choices = [button("suggest", each, "choice suggestion", text=each) for each in questions]
        return _welcome("Ask about it", "Answers show the passages that support them.", choices)
    choices = [
        button("open-document", f"Ask about {each.name}", "choice handout", id=each.id)
        for each in chats.handouts()
    ]
    choices += [
        button("attach", "Add a document", "choice"),
        button("sample", "Try the sample", "choice"),
    ]
    text = "A document is read once, and later answers start at once. Add one, or just chat."
    return _welcome("What would you like to know?", text, choices)


def _welcome(heading: str, text: str, choices: list[str]) -> str:
    return f'<div class="welcome"><h2>{heading}</h2><p>{text}</p>{"".join(choices)}</div>'
