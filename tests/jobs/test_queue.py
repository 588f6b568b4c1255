"""The server's jobs."""

import pytest

from chatcore.engine.protocol import ListTags
from chatcore.errors import NotFoundError, StoreError
from chatcore.jobs.form import Form, batch_of
from chatcore.store.jobs import JobStore
from rooms import guest
from runs import Run, text
from waiting import stepping, wait_until

TABLE = ("id,text\n" + "".join(f"{n},SECRET row {n}\n" for n in range(150))).encode()


def begin(chats, queue):
    job = queue.fill_in(
        chats.owner_id,
        queue.add(chats.owner_id, "../rows.csv", TABLE).id,
        Form(column="text", labels="a,b"),
    )
    queue.run(chats.owner_id, job.id)
    return job


def ids(job):
    return [int(row["id"]) for row in batch_of(job).rows_so_far()]


def test_a_job_gives_way_to_a_question_and_goes_on_after_a_pause_and_a_restart(open_chats):
    chats = open_chats()
    queue, engine = chats.app.start_jobs(), chats.llm.engine
    engine._engine._times._tokens_in = lambda seconds, at_least: at_least
    with stepping(engine) as permits:
        job = begin(chats, queue)
        while len(ids(job)) < 5:
            permits.release()
            wait_until(lambda: not permits._value)
        before, question = engine._engine.num_computed_tokens, Run(engine, text(0, 10), 3)
        permits.release(4)
        question.wait()
        assert engine._engine.num_computed_tokens - before <= 2 * 16 + 10 + 2
        queue.pause(chats.owner_id, job.id)
        permits.release(9)
        wait_until(lambda: not queue._busy_owners)
        assert queue.get(chats.owner_id, job.id).state == "paused"
        queue.run(chats.owner_id, job.id)
        engine._engine._refuse_more()
    chats.app.close()
    wait_until(lambda: not queue._busy_owners)
    assert 5 <= len(ids(job)) < 150

    chats = open_chats()
    queue = chats.app.start_jobs()
    wait_until(lambda: queue.get(chats.owner_id, job.id).state == "done")
    assert ids(job) == list(range(150))


def test_a_job_is_its_owners_and_is_deleted_whole(open_chats, data_dir):
    ada = open_chats()
    bo, queue = guest(ada, "Bo"), ada.app.start_jobs()
    job = begin(bo, queue)
    for act in (queue.get, queue.try_out, queue.run, queue.pause, queue.start_again, queue.delete):
        for job_id in (job.id, "f" * 32):
            with pytest.raises(NotFoundError, match="no such job"):
                act(ada.owner_id, job_id)
    wait_until(lambda: queue.get(bo.owner_id, job.id).state == "done")
    assert ada.app.store.count_bytes(bo.owner_id) > len(TABLE) + 150 * 30
    queue.delete(bo.owner_id, job.id)
    assert ada.llm.engine.call(ListTags()) == set()
    assert not any(b"SECRET" in path.read_bytes() for path in data_dir.rglob("*") if path.is_file())


def test_a_job_outlasts_a_restart_of_the_database(open_chats, monkeypatch):
    chats, failures = open_chats(), [StoreError("It is starting.")] * 2
    list_all = JobStore.all

    def list_once_it_is_back(rows):
        if failures:
            raise failures.pop()
        return list_all(rows)

    monkeypatch.setattr(JobStore, "all", list_once_it_is_back)
    monkeypatch.setattr("chatcore.jobs.queue._RETRY_SECONDS", 0.01)
    job = begin(chats, queue := chats.app.start_jobs())
    wait_until(lambda: queue.get(chats.owner_id, job.id).state == "done")
    assert not failures and ids(job) == list(range(150))
