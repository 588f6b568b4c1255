"""The names under which the KV cache knows users, chats and documents: a kind, and ids."""

from collections.abc import Iterable


def user_tag(owner_id: str) -> str:
    """This is the user's cache scope, and the tag of their prompts that belong to no chat."""
    return f"user:{owner_id}"


def request_tag(owner_id: str, *ids: str) -> str:
    """A program's prompt is forgotten with its user, its stored response, or any of its documents."""
    return user_tag(",".join(filter(None, (owner_id, *ids))))


def chat_tag(chat_id: str) -> str:
    return f"chat:{chat_id}"


def document_tag(document_id: str) -> str:
    """This is the document's cache scope too."""
    return f"document:{document_id}"


def questions_tag(owner_id: str, job_id: str | None, document_ids: Iterable[str]) -> str:
    """Questions outside any chat are forgotten with their asker, their job, or any document."""
    return f"questions:{','.join(filter(None, (owner_id, job_id, *document_ids)))}"


def tags_of(chat_id: str, document_ids: list[str]) -> list[str]:
    """The last document comes first, since its path leads through the others."""
    return [chat_tag(chat_id), *map(document_tag, reversed(document_ids))]


def ids_in(tag: str) -> list[str]:
    return tag.partition(":")[2].split(",") if ":" in tag else []
