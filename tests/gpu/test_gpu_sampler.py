"""The device's sampler against the CPU's, which is tested against transformers."""

import random

import pytest
import torch

from chatcore.engine.protocol import Request, Sampling
from chatcore.engine.sampling import gpu_sampler, sampler
from chatcore.engine.sequence import Sequence
from devices import DEVICE

CHOICES = {
    "temperature": [0, 1e-320, 0.7, 1.5, 100],
    "top_k": [0, 0, 1, 3, 10**30],
    "top_p": [1, 1, 0, 0.6],
    "min_p": [0, 0, 0.2, 1],
    "presence_penalty": [0, 0, 1.5],
    "frequency_penalty": [0, 0, -1],
    "repetition_penalty": [1, 1, 2.5],
}


def test_any_mix_of_options_gives_the_same_tokens():
    rng, lengths = random.Random(0), set()
    torch.manual_seed(0)
    for seed in range(300):
        drafts = {}
        for _ in range(rng.choice([1, 4])):
            options = Sampling(
                **{name: rng.choice(each) for name, each in CHOICES.items()}, seed=seed
            )
            sequence = Sequence(Request(rng.choices(range(7), k=3), 9, "user", sampling=options))
            sequence.tokens += rng.choices(range(7), k=rng.randrange(4))
            drafts[sequence] = rng.choices([0, 1], k=rng.randrange(4))
        # Coarse, as bfloat16 logits are, so that some tie
        logits = (4 * torch.randn(len(drafts) + sum(map(len, drafts.values())), 7)).round() / 4
        logits[:, :2] += 1
        expected = sampler.sample_step(logits.clone(), drafts)
        assert gpu_sampler.sample_step(logits.to(DEVICE), drafts) == expected
        lengths |= set(map(len, expected.values()))
    assert lengths == {1, 2, 3, 4}


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "top_p": 0.5}])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_are_no_numbers_fail_only_where_they_count(options, value):
    sequence = Sequence(Request([0], 9, "user", sampling=Sampling(**options)))
    logits = torch.tensor([[0, 99.0, 0], [0, 1, value]], device=DEVICE)
    assert gpu_sampler.sample_step(logits, {sequence: [2]}) == {sequence: [1]}
    with pytest.raises(FloatingPointError):
        gpu_sampler.sample_step(logits, {sequence: [1]})
