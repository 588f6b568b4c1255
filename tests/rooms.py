"""A room with accounts, for tests."""

from chatcore.accounts.accounts import Accounts
from chatcore.documents.document import Document
from chatcore.llm.llm import GenerationOptions
from waiting import wait_until

PASSWORD = "correct horse"
SHORT = GenerationOptions(8, ignore_eos=True)
TEXT = "The code word is heron. The ferry leaves at seven. " * 6


def chats_of(app, *owner_id):
    """The chats keep their app at hand, so that a test can reach what all users share."""
    chats = app.chats(*owner_id)
    chats.app = app
    return chats


def with_admin(chats):
    accounts = Accounts(chats.app.store)
    accounts.set_up(accounts.set_up_secret(), "Ada", PASSWORD)
    return accounts


def guest(chats, name):
    accounts = Accounts(chats.app.store)
    return chats_of(chats.app, accounts.join(accounts.invitation(), name).id)


def add(chats, name="handout.txt", text=TEXT):
    return chats.library.add(Document(name, text, text.encode()))


def open_chat(chats, document_id):
    """Its id, and the tokens of the document that had to be computed."""
    chat_id = chats.start_about(document_id)
    (reading,) = chats.view(chat_id).prefill.parts.values()
    reading.wait()
    return chat_id, reading.receipt.computed_tokens


def answered(chats, chat_id, question, **options):
    reply = chats.ask(chat_id, question, SHORT, **options)
    assert reply.wait(120) and not reply.error
    wait_until(lambda: not chats.app.autosaver.unsaved)
    return reply
