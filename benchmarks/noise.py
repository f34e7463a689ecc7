"""Record the noise of a file timed against itself, and simulate the promotion rule on the recording.

python -m benchmarks.noise record FILE RECORDING [--seconds 25]
python -m benchmarks.noise simulate RECORDING [--trials 2000]
"""

import argparse
import dataclasses
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from harness.evaluation.compare import change, judge, process_offset, sampling_error
from harness.evaluation.plan import full_request
from harness.problems import load_problem
from harness.protocols import Progress
from harness.results import Device, Evaluation, Request, Timing, from_json, to_json
from harness.runners import make_runner

GAIN = 0.02
Round = Sequence[Timing]


def record(file: Path, recording: Path, seconds: float) -> None:
    """The first round is a whole verdict from a cold start. Every round has two new processes."""
    problem, source, began = load_problem(), file.read_text(encoding="utf-8"), time.monotonic()
    rounds: list[Evaluation] = []
    with closing(make_runner()) as runner:
        device = runner.device()
        request = dataclasses.replace(full_request(problem, device, source, source), fresh_rival=True)
        while len(rounds) < 3 or time.monotonic() - began < seconds:
            rounds.append(runner.evaluate(request))
            if not rounds[-1].passed:
                sys.exit(f"{file} failed: {rounds[-1].message}")
            phases = ", ".join(f"{name} {spent:.1f}" for name, spent in rounds[-1].seconds.items())
            print(
                f"round {len(rounds)} ended at {time.monotonic() - began:.1f} s ({phases})", *rounds[-1].notes
            )
            request = dataclasses.replace(request, tests=(), gate=())
            content = {
                "device": to_json(dataclasses.replace(device, uuid="")),
                "rounds": [to_json(r.timings) for r in rounds],
            }
            rounded = json.loads(json.dumps(content), parse_float=lambda text: float(f"{float(text):.6g}"))
            recording.write_text(json.dumps(rounded, separators=(",", ":")) + "\n")


def load(recording: Path) -> tuple[Device, list[Round]]:
    content = json.loads(recording.read_text())
    rounds = [[from_json(Timing, timing) for timing in timings] for timings in content["rounds"]]
    return from_json(Device, content["device"]), list(rounds)


def measured_offset(timings: Sequence[Timing]) -> float:
    """The spread of one case's log ratio over the rounds, less what sampling explains."""
    spread = statistics.fmean(change(timing).log_speedup ** 2 for timing in timings)
    # Both estimates of the sampling error run high. The smaller leaves the larger offset.
    plain = statistics.fmean(statistics.variance(_ratios(t)) / len(t.samples) for t in timings)
    return math.sqrt(
        max(0.0, spread - min(plain, statistics.fmean(sampling_error(_ratios(t)) ** 2 for t in timings)))
    )


class SimulatedRunner:
    """Each measurement resamples recorded repeats, around an offset drawn for each side's process.

    The offsets have the recorded size, and half of their variance is common to all cases. As in the
    real runner, the rival keeps its process, and so its offset, until a fresh one is asked for.
    """

    def __init__(
        self, device: Device, rounds: Sequence[Round], speedups: Mapping[str, float], seed: int
    ) -> None:
        self._device, self._speedups, self._rng = device, speedups, random.Random(seed)
        self._cases = list(zip(*rounds, strict=True))
        self._sizes = [measured_offset(timings) / math.sqrt(2) for timings in self._cases]
        self._residuals = [
            [r - change(t).log_speedup for t in case for r in _ratios(t)] for case in self._cases
        ]
        self._rival = self._new_process()

    def device(self) -> Device:
        return self._device

    def evaluate(self, request: Request, progress: Progress | None = None) -> Evaluation:
        if request.fresh_rival:
            self._rival = self._new_process()
        timings = []
        for case, residuals, own, rival in zip(
            self._cases, self._residuals, self._new_process(), self._rival, strict=True
        ):
            like = self._rng.choice(case)
            shift = self._speedups.get(like.case.name, 0.0) + rival - own
            # Residuals about an estimated mean are a little smaller than the noise itself.
            widen = math.sqrt(len(like.samples) / (len(like.samples) - 1))
            samples = tuple(
                us * math.exp(-shift - widen * self._rng.choice(residuals)) for us in like.rival_samples
            )
            timings.append(dataclasses.replace(like, samples=samples, offset=process_offset(like.host_share)))
        return Evaluation(self._device, timings=tuple(timings))

    def close(self) -> None:
        pass

    def _new_process(self) -> list[float]:
        common = self._rng.gauss()
        return [size * (common + self._rng.gauss()) / math.sqrt(2) for size in self._sizes]


def promotion_rate(
    device: Device, rounds: Sequence[Round], speedups: Mapping[str, float], trials: int
) -> float:
    runner, request = SimulatedRunner(device, rounds, speedups, seed=0), Request(load_problem().spec, "", "")
    return sum(judge(runner, request).promote for _ in range(trials)) / trials


def simulate(recording: Path, trials: int) -> None:
    device, rounds = load(recording)
    print(f"{device.name}, {len(rounds)} rounds")
    print(f"{'case':28} {'µs':>9} repeats  host  per repeat  offset  assumed  each round")
    for timings in zip(*rounds, strict=True):
        first, host = timings[0], statistics.median(timing.host_share for timing in timings)
        scatter = statistics.fmean(statistics.stdev(_ratios(timing)) for timing in timings)
        seen = " ".join(f"{change(timing).log_speedup:+.2%}" for timing in timings[:6])
        print(
            f"{first.case.name:28} {first.us:9,.1f} {len(first.samples):7} {host:5.2f} {scatter:11.2%} "
            f"{measured_offset(timings):7.2%} {process_offset(host):8.2%}  {seen}"
        )
    names, whole = [timing.case.name for timing in rounds[0]], -math.log(1 - GAIN)
    print(f"promoted against itself: {promotion_rate(device, rounds, {}, trials):.2%} of {trials}")
    everywhere = promotion_rate(device, rounds, dict.fromkeys(names, whole), trials)
    print(f"2% on every case: {everywhere:.1%} of {trials}")
    each = [promotion_rate(device, rounds, {name: whole * len(names)}, trials // 10 or 1) for name in names]
    mean, worst = statistics.fmean(each), min(each)
    print(f"2% of the score from one case: {mean:.1%} on average, {worst:.1%} at worst")


def _ratios(timing: Timing) -> list[float]:
    return [math.log(b / a) for a, b in zip(timing.samples, timing.rival_samples, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    recorder, simulator = commands.add_parser("record"), commands.add_parser("simulate")
    recorder.add_argument("file", type=Path)
    for command in (recorder, simulator):
        command.add_argument("recording", type=Path)
    recorder.add_argument("--seconds", type=float, default=25)
    simulator.add_argument("--trials", type=int, default=2000)
    options = parser.parse_args()
    if options.command == "record":
        record(options.file, options.recording, options.seconds)
    else:
        simulate(options.recording, options.trials)


if __name__ == "__main__":
    main()
