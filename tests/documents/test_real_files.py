"""Files saved by real programs, which are not part of the project."""

import json
import re
from pathlib import Path

import pytest

from chatcore.documents.document import read_document, render_page
from chatcore.errors import DocumentError, PasswordError

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "files"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes()) if FOLDER.is_dir() else {}
pytestmark = [
    pytest.mark.shared_data,
    pytest.mark.skipif(not EXPECTED, reason="../shared is absent"),
]


@pytest.mark.parametrize("name", EXPECTED)
def test_each_file_gives_what_is_expected(name):
    expected = EXPECTED[name]
    if expected.get("refusal") == "encrypted":
        with pytest.raises(DocumentError, match="encrypted"):
            read_document(FOLDER / name)
        return
    text = " ".join(
        re.sub("[|\u200e\u200f\u202a-\u202e]", " ", read_document(FOLDER / name).text).split()
    )
    wanted = expected.get("phrases") or [expected["ocr_text"]]
    assert [phrase for phrase in wanted if phrase not in text] == []
    assert [phrase for phrase in expected.get("absent", []) if phrase in text] == []
    assert [phrase for phrase in expected.get("once", []) if text.count(phrase) != 1] == []


def test_a_password_opens_the_pdf_and_its_copy_needs_none():
    path = FOLDER / "password.pdf"
    with pytest.raises(PasswordError, match="wrong"):
        read_document(path, "guess")
    document = read_document(path, EXPECTED[path.name]["password"])
    assert "Lorem ipsum" in document.text
    assert render_page(document.data, 1, "", "Lorem").jpeg.startswith(b"\xff\xd8")
