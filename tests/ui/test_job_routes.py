"""A job's addresses in a room."""

import pytest
from selectolax.lexbor import LexborHTMLParser


def upload(client):
    return client.post("/batch", files={"file": ("rows.csv", "text\nHeron\n")}).headers["Location"]


def test_anothers_job_and_its_file_are_refused_like_ones_that_do_not_exist(open_chats, serve_room):
    _, ada, bo = serve_room(open_chats())
    job = upload(ada)
    for method, path, form in (
        ("GET", "", None),
        ("GET", "/progress", None),
        ("GET", "/results?form=csv", None),
        *(("POST", "", {"action": action}) for action in ("try", "run", "again", "delete")),
    ):
        theirs, unknown = (
            bo.request(method, f"{address}{path}", data=form)
            for address in (job, f"/batch/{'f' * 32}")
        )
        assert (theirs.status_code, theirs.text) == (404, unknown.text)
    assert "Heron" in ada.get(job).text


@pytest.mark.parametrize(
    ("limit", "cause", "kept_limit"), [("0", "1 to 32,768", "512"), ("9", "no column 'label'", "9")]
)
def test_a_bad_limit_or_file_of_examples_loses_nothing_else(
    open_chats, serve_room, limit, cause, kept_limit
):
    _, ada, _ = serve_room(open_chats())
    form = {"action": "run", "kind": "classify", "labels": "bird, boat", "max_tokens": limit}
    refused = ada.post(upload(ada), data=form, files={"examples": ("a.csv", "text\nHeron\n")})
    page = LexborHTMLParser(refused.text)
    assert cause in page.css_first("[role=alert]").text()
    kept = [page.css_first(f"[name={name}]").attrs["value"] for name in ("labels", "max_tokens")]
    assert kept == ["bird, boat", kept_limit]


def test_a_bad_schema_is_refused_with_its_cause_and_a_form_sent_twice_runs_once(
    open_chats, serve_room
):
    _, ada, _ = serve_room(open_chats())
    job, schema = upload(ada), '{"type": "object", "properties": {"a": {"type": "colour"}}}'
    refused = ada.post(job, data={"action": "run", "kind": "extract", "fields": schema})
    assert "colour" in LexborHTMLParser(refused.text).css_first("[role=alert]").text()
    assert ada.get(f"{job}/progress").json()["state"] == "draft"
    form = {"action": "run", "kind": "classify", "labels": "bird, boat"}
    assert [ada.post(job, data=form).status_code for _ in range(2)] == [303, 303]
