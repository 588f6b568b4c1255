"""The server's jobs."""

import pytest

from chatcore.chat.chats import Chats
from chatcore.errors import NotFoundError
from chatcore.jobs.desk import Desk
from chatcore.jobs.form import Form, batch_of
from rooms import guest
from runs import Run, text
from waiting import stepping, wait_until

TABLE = ("id,text\n" + "".join(f"{n},SECRET row {n}\n" for n in range(150))).encode()


def begin(chats, desk):
    job = desk.fill_in(
        chats, desk.add(chats, "../rows.csv", TABLE).id, Form(column="text", labels="a,b")
    )
    desk.run(chats, job.id)
    return job


def ids(job):
    return [int(row["id"]) for row in batch_of(job).rows_so_far()]


def test_a_job_gives_way_to_a_question_and_goes_on_after_a_pause_and_a_restart(open_chats):
    chats = open_chats()
    desk, engine = Desk(chats.room), chats.assistant.engine
    engine._times._tokens_in = lambda seconds, at_least: at_least
    with stepping(engine) as permits:
        job = begin(chats, desk)
        while len(ids(job)) < 5:
            permits.release()
            wait_until(lambda: not permits._value)
        before, question = engine.num_computed_tokens, Run(engine, text(0, 10), 3)
        permits.release(4)
        question.wait()
        assert engine.num_computed_tokens - before <= 2 * 16 + 10 + 2
        desk.pause(chats, job.id)
        permits.release(9)
        wait_until(lambda: not desk._busy_owners)
        assert desk.get(chats, job.id).state == "paused"
        desk.run(chats, job.id)
        engine._refuse_more()
    chats.room.close()
    wait_until(lambda: not desk._busy_owners)
    assert 5 <= len(ids(job)) < 150

    chats = open_chats()
    desk = Desk(chats.room)
    wait_until(lambda: desk.get(chats, job.id).state == "done")
    assert ids(job) == list(range(150))


def test_a_job_is_its_owners_and_is_deleted_whole(open_chats, data_dir):
    ada = open_chats()
    bo, desk = guest(ada, "Bo"), Desk(ada.room)
    job = begin(bo, desk)
    for act in (desk.get, desk.try_out, desk.run, desk.pause, desk.start_again, desk.delete):
        for job_id in (job.id, "f" * 32):
            with pytest.raises(NotFoundError, match="no such job"):
                act(Chats(ada.room), job_id)
    wait_until(lambda: desk.get(bo, job.id).state == "done")
    assert ada.room.store.count_bytes(bo.owner_id) > len(TABLE) + 150 * 30
    desk.delete(bo, job.id)
    assert ada.assistant.engine.tags() == set()
    assert not any(b"SECRET" in path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
