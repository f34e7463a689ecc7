"""What falls between the clock's two readings."""

import weakref

import torch

from harness.evaluation.inside.clock import Clock


def test_the_last_repeats_outputs_outlive_the_calls_but_not_the_lap():
    earlier = [torch.ones(1)]
    old = weakref.ref(earlier[0])
    lap = Clock("cpu").time(lambda _: old() is not None, range(2), earlier)
    assert lap.outputs == [True, True] and old() is None
