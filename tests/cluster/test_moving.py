"""An engine goes on from any token that another has written."""

from dataclasses import replace

import pytest

from chatcore.cluster.flight import Flight
from chatcore.engine.protocol import Finished, Request, Sampling
from waiting import wait_until

SCHEMA = {
    "type": "object",
    "properties": {key: {"type": "string", "pattern": "^[a-z]{3}$"} for key in "ab"},
    "required": ["a", "b"],
    "additionalProperties": False,
}


def fly(engine, flight):
    endings = []
    engine.submit(
        flight.rest(),
        lambda event: endings.append(event) if isinstance(event, Finished) else flight.note(event),
    )
    wait_until(lambda: endings)
    return endings[0]


@pytest.mark.parametrize("schema", [None, SCHEMA])
def test_a_moved_answer_is_the_same_wherever_it_was_cut(load, tiny_model, schema):
    llm, sampling = load(tiny_model[0]), Sampling(1.0, presence_penalty=1.0, seed=7)
    request = Request(
        [5, 6, 7], 30, "ada", sampling=sampling, schema=schema, end_tokens=llm.tokenizer.end_tokens
    )
    ending = fly(llm.engine, whole := Flight(request, print))
    assert len(whole.written) > 4
    for count in range(len(whole.written) + 1):
        cut = replace(whole, written=whole.written[:count])
        assert (cut.ending(1024) or fly(llm.engine, cut), cut.written) == (ending, whole.written)
