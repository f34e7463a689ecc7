"""The promotion rule's two error rates, on simulated measurements."""

import math
import random

import pytest

from benchmarks.noise import measured_offset, promotion_rate
from harness.evaluation.compare import DEVICE_OFFSET, HOST_OFFSET
from harness.results import Case, Device, Timing

CARD = Device("cuda", "made up")


def made_up_rounds(excess):
    """Three host-bound cases and nine others, with offsets `excess` times as large as the rule assumes."""
    rng = random.Random(0)

    def timing(index):
        host_share, offset, scatter = (1.0, HOST_OFFSET, 0.04) if index < 3 else (0.1, DEVICE_OFFSET, 0.005)
        shift = rng.gauss(0, excess * offset)
        samples = tuple(math.exp(rng.gauss(shift, scatter)) for _ in range(6))
        return Timing(Case(str(index), {}), samples, (1.0,) * 6, host_share=host_share)

    return [[timing(index) for index in range(12)] for _ in range(60)]


def test_the_offset_is_recovered_from_a_recording():
    first_case = [timings[0] for timings in made_up_rounds(1)]
    assert measured_offset(first_case) == pytest.approx(HOST_OFFSET, rel=0.25)


@pytest.mark.parametrize("excess", [1, 1.5])
def test_noise_is_rarely_promoted_and_two_percent_is_found(excess):
    rounds = made_up_rounds(excess)
    assert promotion_rate(CARD, rounds, {}, 1000) <= 0.01
    assert promotion_rate(CARD, rounds, {str(index): 0.02 for index in range(12)}, 200) >= 0.9


def test_far_larger_offsets_would_show():
    assert promotion_rate(CARD, made_up_rounds(6), {}, 200) > 0.01
