"""Where a candidate becomes an experiment, for `run` and `try` alike: pack, measure, decide, record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.base.units import format_count
from harness.evaluation.compare import Judgement
from harness.evaluation.places import located
from harness.kernel.sources import SourceError, Sources, digest, snapshot_id
from harness.lab import gate, novelty, profiling, verdict
from harness.lab.attempt import Attempt as Attempt
from harness.lab.attempt import Trial
from harness.lab.meter import PROMOTE_A_FIX
from harness.lab.meter import KernelFailed as KernelFailed
from harness.lab.meter import Observer as Observer
from harness.lab.recorder import Recorder
from harness.results import SECRET_GATE, Case, Outcome, Request, Terms
from harness.store.records import PROMOTED, RUN, Experiment, Review


class Lab(Recorder):
    reviewer: Callable[[Attempt, str, Judgement], Review] | None = None  # a winner, with its snapshot

    def judge(self, attempt: Attempt) -> Experiment | None:
        """Test, time and record, once for each job. None if that would be no new experiment."""
        if recorded := self.state.results.get(attempt.job):
            return recorded if isinstance(recorded, Experiment) else None
        started, trial = time.monotonic(), Trial.saved(self.workspace, attempt.job)
        self.observer.begin(attempt.family, attempt.note)
        while True:
            if trial is None or not trial.is_for(self.problem.spec, self.device.name):
                prepared = self._prepare(self._rebased(attempt), started)
                if not isinstance(prepared, Trial):
                    return prepared
                trial = prepared
            judgement = trial.judgement or self._measure(trial)
            if judgement.promote and trial.champion == self.state.champion_sources:
                trial, judgement = self._scrutinise(replace(trial, judgement=judgement), judgement)
            attempt = trial.attempt
            if not self._needs_another(trial, judgement):
                return self._conclude(trial, judgement, started)
            self.observer.tell(f"{attempt.family}: the champion has changed, so it is measured again.")
            trial = None

    def seed(self) -> Experiment | None:
        """Try the working sources as the first champion."""
        sources = self.workspace.working_sources()
        return self.judge(Attempt("", "The starting kernel", sources, again=True))

    def why_not_new(self, sources: Sources, file_hash: str, promote: bool = False) -> str | None:
        return novelty.why_not_new(self, sources, file_hash, promote)

    def test_on(self, snapshot: str, cases: Sequence[Case]) -> None:
        """Run stored sources on some of the workspace's gate inputs, and record which they pass."""
        self.observer.begin("", f"testing {format_count(len(cases), 'input')} of the gate")
        source = self.workspace.pack(self.workspace.snapshots.load(snapshot))
        request = Request(self.problem.spec, source, gate=tuple(cases), keep_going=True)
        evaluation = self.measure(request, confirm=False).evaluation
        loaded = evaluation.passed or any(check.stage == "gate" for check in evaluation.checks)
        if not loaded and snapshot == self.state.champion_sources:
            raise KernelFailed(f"The champion itself fails: {evaluation.message}\n{PROMOTE_A_FIX}")
        self.gate.record(snapshot, cases, evaluation)

    def _rebased(self, attempt: Attempt) -> Attempt:
        """What a person tries by hand is judged as it is."""
        return attempt.on_champion(self.workspace) if self.in_run and not attempt.again else attempt

    def _prepare(self, attempt: Attempt, started: float) -> Trial | Experiment | None:
        """Pack it. Sources that are refused, or are not new, end here."""
        source = ""
        try:
            source = self.workspace.pack(attempt.sources)
            if self._passed_over(attempt, source):
                return None
            refusal = self.refusal(source)
        except SourceError as error:
            refusal = str(error)
        if refusal:
            facts = verdict.refused(refusal) | {"champion": self.state.champion_sources}
            return self._record(attempt, source, facts, started)
        return self._trial(attempt, source)

    def _passed_over(self, attempt: Attempt, source: str) -> bool:
        if attempt.again or attempt.cases:
            return False
        why = novelty.why_tainted(self.state, attempt.base) if self.in_run else None
        if why := why or self.why_not_new(attempt.sources, digest(source), attempt.promote):
            snapshot = self.workspace.snapshots.save(attempt.sources, attempt.parent or None)
            self.pass_over(attempt, why, sources=snapshot)
        return bool(why)

    def _trial(self, attempt: Attempt, source: str) -> Trial:
        request = self.request(source, self.champion_file() if self.state.champion else None, attempt.sources)
        if attempt.cases:
            request = replace(
                request, tests=(), gate=(), library={}, benchmarks=attempt.cases, baseline=False
            )
        else:
            profiled = self.workspace.config.profile_champions and (self.in_run or self.origin == RUN)
            terms = Terms(self.problem.ranking_by, self.focus(request))
            request = replace(request, terms=terms, winner_profile=self.benchmarks if profiled else ())
        trial = Trial(attempt, request, self.state.champion_sources, self.device.name)
        trial.save(self.workspace)
        return trial

    def _measure(self, trial: Trial) -> Judgement:
        attempt = trial.attempt
        try:
            judgement = self.measure(trial.request, confirm=not attempt.cases)
        except KernelFailed:
            if not (attempt.promote or attempt.cases):
                raise
            judgement = self.measure(replace(trial.request, rival=None))
        if not judgement.evaluation.passed:
            evaluation = located(judgement.evaluation, trial.request.source, attempt.sources)
            judgement = replace(judgement, evaluation=evaluation, reason=evaluation.message)
        self.workspace.refresh()  # another process may have reverted the champion
        return verdict.same_file(judgement) if trial.request.source == trial.request.rival else judgement

    def _scrutinise(self, trial: Trial, judgement: Judgement) -> tuple[Trial, Judgement]:
        """Have a winner reviewed, and hold it to the inputs that the gate has gained since its request."""
        attempt = trial.attempt
        snapshot = self.workspace.snapshots.save(attempt.sources, attempt.parent or None)
        trial.save(self.workspace)
        if self.reviewer and attempt.review is None:
            review = self.reviewer(attempt, snapshot, judgement)
            trial = replace(trial, attempt=replace(attempt, review=review))
            trial.save(self.workspace)
        gained = [case for case in self.gate.in_force() if case not in trial.request.gate]
        if untested := self.gate.untested(snapshot, gained):
            self.test_on(snapshot, untested)
        self.workspace.refresh()
        failure = self.gate.failure(snapshot, gained)
        return trial, verdict.failed_at_the_gate(judgement, failure) if failure else judgement

    def _needs_another(self, trial: Trial, judgement: Judgement) -> bool:
        attempt, state = trial.attempt, self.state
        if trial.champion == state.champion_sources or attempt.cases:
            return False
        if (beaten := state.promotions.get(trial.champion)) and beaten.reverted:
            return True  # it may have failed by that champion's fault, or lost to it
        if attempt.promote:
            return judgement.evaluation.passed
        rebased = self._rebased(attempt)
        if snapshot_id(rebased.sources) == state.champion_sources:
            return False  # the new champion holds the whole change, so this measurement is all there will be
        return verdict.could_still_win(state, judgement, trial.champion, rebased is not attempt)

    def _conclude(self, trial: Trial, judgement: Judgement, started: float) -> Experiment | None:
        attempt, source, evaluation = trial.attempt, trial.request.source, judgement.evaluation
        if self._passed_over(attempt, source):  # another job may have handed in the same file meanwhile
            return None
        family, probe = self.state.families.get(attempt.family), bool(attempt.cases)
        word, reason = verdict.decide(self.state, family, judgement, attempt.promote, probe, trial.champion)
        facts = verdict.measurements(judgement, self.problem.ranking_by)
        facts |= {"verdict": word, "reason": reason, "champion": trial.champion}
        own = [case for case in trial.request.gate if case != SECRET_GATE]
        if any(check.outcome is Outcome.ILLEGAL_INPUT for check in evaluation.checks):
            self.gate.record(snapshot_id(attempt.sources), own, evaluation)
        if word == PROMOTED:
            facts["gate"] = [gate.key(case) for case in own]
        self.note_baseline(judgement)
        experiment = self._record(attempt, source, facts, started)
        if word == PROMOTED and evaluation.profiles:
            path = profiling.keep(self.workspace, experiment.hash, self.benchmarks, evaluation)
            self.observer.tell(f"Profiled experiment {experiment.number}: {path}")
        return experiment
