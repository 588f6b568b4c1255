"""A job's addresses in a room."""

import httpx

from rooms import PASSWORD, with_admin
from serving import serving


def test_anothers_job_and_its_file_are_refused_like_ones_that_do_not_exist(open_chats):
    accounts = with_admin(chats := open_chats())
    with (
        serving(chats, accounts) as url,
        httpx.Client(base_url=url) as ada,
        httpx.Client(base_url=url) as bo,
    ):
        ada.post("/sign-in", data={"name": "Ada", "password": PASSWORD})
        bo.post(f"/join/{accounts.invitation()}", data={"name": "Bo"})
        job = ada.post("/batch", files={"file": ("rows.csv", "text\nHeron\n")}).headers["Location"]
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
