from collections import Counter

import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from chatcore.engine.protocol import Request, Sampling
from chatcore.engine.sampling.sampler import sample
from chatcore.engine.sequence import Sequence
from chatcore.errors import RequestError

LOGITS = 2 * torch.randn(40, generator=torch.Generator().manual_seed(0))
PROMPT = [int(LOGITS.argmax()), int(LOGITS.argmin())]


def draw(logits=LOGITS, written=(), **options):
    sequence = Sequence(Request(PROMPT, 9, "user", sampling=Sampling(**options)))
    sequence.tokens += written
    return sample(np.array(logits.tolist(), dtype=np.float32), sequence, [])


@pytest.mark.parametrize(
    ("options", "processors"),
    [
        ({}, []),
        ({"top_k": 3}, [TopKLogitsWarper(3)]),
        ({"top_k": 1000}, []),
        ({"top_p": 0.7}, [TopPLogitsWarper(0.7)]),
        ({"top_p": 0.0}, [TopKLogitsWarper(1)]),
        ({"min_p": 0.2}, [MinPLogitsWarper(0.2)]),
        ({"top_k": 8, "top_p": 0.8}, [TopKLogitsWarper(8), TopPLogitsWarper(0.8)]),
        ({"repetition_penalty": 2.0}, [RepetitionPenaltyLogitsProcessor(2.0)]),
    ],
)
def test_draws_follow_the_distribution_of_transformers(options, processors):
    scores = LOGITS[None] / 1.5
    for processor in processors:
        scores = processor(torch.tensor([PROMPT]), scores)
    expected = scores[0].softmax(0)
    counts = Counter(draw(temperature=1.5, seed=seed, **options) for seed in range(3000))
    assert all(expected[token] > 0 for token in counts)
    assert max(abs(counts[token] / 3000 - expected[token]) for token in range(40)) < 0.025


def test_a_draw_depends_on_seed_and_position():
    draws = [
        [draw(written=[0] * n, temperature=2, seed=seed) for n in range(20)] for seed in (1, 1, -1)
    ]
    assert draws[0] == draws[1] != draws[2]
    assert len(set(draws[0])) > 5


def test_presence_counts_once_and_frequency_each_time():
    logits = torch.zeros(40)
    logits[5], logits[6] = 3.0, 1.5
    assert draw(logits, [5, 5], presence_penalty=1) == 5
    assert draw(logits, [5, 5], presence_penalty=2) == 6
    assert draw(logits, [5], frequency_penalty=1) == 5
    assert draw(logits, [5, 5], frequency_penalty=1) == 6
    assert draw(presence_penalty=2, frequency_penalty=2) == PROMPT[0]


def test_a_tiny_temperature_is_greedy():
    assert draw(temperature=1e-320, top_p=0.5) == draw() == PROMPT[0]


@pytest.mark.parametrize(
    "option",
    [{"temperature": -1}, {"temperature": float("nan")}, {"top_p": 2}, {"repetition_penalty": 0}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(RequestError, match=next(iter(option))):
        Sampling(**option)
