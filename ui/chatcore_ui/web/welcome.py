"""What a chat shows before its first question."""

from __future__ import annotations

from chatcore.chat.chats import Chats, ChatView
from chatcore.qa.suggestions import suggest_questions
from chatcore_ui.web.elements import button
from chatcore_ui.web.overview import render_collection_overview, render_overview


def render_welcome(chats: Chats, view: ChatView) -> str:
    if view.documents or view.collection:
        return f'<div class="welcome about">{_about_documents(chats, view)}</div>'
    choices = [
        button("open-document", f"Ask about {each.name}", "choice handout", id=each.id)
        for each in chats.handouts()
    ]
    choices += [
        button("attach", "Add a document", "choice"),
        button("attach-folder", "Add a folder", "choice"),
        button("sample", "Try the sample", "choice"),
    ]
    text = "A document is read once, and later answers start at once. Add one, or just chat."
    return f'<div class="welcome"><h2>What would you like to know?</h2><p>{text}</p>{"".join(choices)}</div>'


def _about_documents(chats: Chats, view: ChatView) -> str:
    html, questions, ids = "", [], list(view.documents)
    if ids:
        (newest,) = chats.library.indexes(ids[-1:])
        is_long = len(ids) > 1 or len(newest.sections) > 1
        questions = suggest_questions(newest.document, is_long, is_among_others=len(ids) > 1)
    if collection := view.collection:
        members = chats.collections.members(collection.id)
        html = render_collection_overview(collection.id, collection.name, members)
    elif ids:
        html = render_overview(ids[-1], newest.document)
    choices = [button("suggest", each, "choice suggestion", text=each) for each in questions]
    return html + ("<h2>Questions worth asking</h2>" if choices else "") + "".join(choices)
