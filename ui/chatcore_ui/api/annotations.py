"""An answer's citations and its verdict, in OpenAI's two forms."""

from __future__ import annotations

from chatcore.library.citations import Citation, CitedEvidence
from chatcore_ui.api.file_parts import FILE_PREFIX

Json = dict[str, object]


def for_chat(cited: CitedEvidence, text: str, files_url: str) -> Json:
    """A chat completion knows only citations of URLs, so each points at its file's content."""
    annotations, ends = [], [0, *(end for end, _ in cited.marks)]
    for end, source in _marks(cited):
        start = max((each for each in ends if each < end), default=0)
        page = f"#page={source.page}" if source.page else ""
        citation = {
            "start_index": end - len(text[start:end].lstrip()),
            "end_index": end,
            "title": f"{source.name}, {source.place}",
            "url": f"{files_url}/{FILE_PREFIX}{source.passage.document_id}/content{page}",
        }
        annotations.append({"type": "url_citation", "url_citation": citation | _quote(source)})
    return {"annotations": annotations} | _verdict(cited)


def for_response(cited: CitedEvidence) -> Json:
    annotations = [
        {"type": "file_citation", "index": end, "filename": source.name} | _quote(source)
        for end, source in _marks(cited)
    ]
    return {"annotations": annotations} | _verdict(cited)


def _marks(cited: CitedEvidence) -> list[tuple[int, Citation]]:
    return [(end, cited.sources[number - 1]) for end, number in cited.marks]


def _quote(source: Citation) -> Json:
    file_id = FILE_PREFIX + source.passage.document_id
    return {"file_id": file_id, "place": source.place, "quote": source.text}


def _verdict(cited: CitedEvidence) -> Json:
    return {
        "supported": cited.verdict == "supported" if cited.verdict else None,
        "warnings": [*cited.warnings, *filter(None, [cited.scope])],
    }
