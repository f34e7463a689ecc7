"""The loop: pick a family, let the agent change it, judge the change, and tend the beam."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace

from harness import beam, families
from harness.agents.protocol import Agent, Brief, OutOfIdeas, Situation
from harness.budgets import Budget
from harness.errors import UsageError
from harness.evaluation.plan import matching
from harness.goal import Goal
from harness.lab import Attempt, KernelFailed, Lab
from harness.profiling import profile_experiment
from harness.records import RETIRED, Family
from harness.sources import SourceError, read_sources, write_sources
from harness.target import take_up_device

REACHED, SPENT, EXHAUSTED, STOPPED, ERROR = "goal", "budget", "exhausted", "stopped", "error"
MAX_IDLE_CYCLES = 50  # in a row, without an experiment


class Loop:
    def __init__(self, lab: Lab, agent: Agent, stop_requested: Callable[[], bool] = lambda: False) -> None:
        self.lab, self.agent, self.stop_requested = lab, agent, stop_requested
        self.workspace, self.state = lab.workspace, lab.state
        self._profiled: tuple[str, str] | None = None

    def run(self, goal: Goal | None, budget: Budget) -> tuple[str, str]:
        """Go on until there is a cause to end. Returns the cause, and the same in words."""
        budget = self._begin(goal, budget)
        try:
            cause, words = self._cycles(budget)
        except KeyboardInterrupt:
            cause, words = STOPPED, "it was interrupted"
        except Exception as error:
            with suppress(OSError):
                self.workspace.record("end", cause=ERROR, reason=str(error)[:500])
            raise
        self.workspace.record("end", cause=cause, reason=words)
        self.lab.publish()
        return cause, words

    def _cycles(self, budget: Budget) -> tuple[str, str]:
        state, idle = self.state, 0
        began = time.monotonic() - state.spent.seconds
        while idle < MAX_IDLE_CYCLES:
            self.lab.publish()
            if (progress := state.progress()) and progress.reached:
                return REACHED, f"the goal {progress.goal.text} is reached"
            if spent := budget.exhausted(replace(state.spent, seconds=time.monotonic() - began)):
                return SPENT, spent
            if self.stop_requested():
                return STOPPED, "it was asked to stop"
            self._profile_champion()
            self._tend_beam()
            family = beam.pick(state, [f.name for f in state.live if not self.agent.accepts(f)])
            if family is None:
                return EXHAUSTED, f"the {self.agent.name} has nothing left to try"
            idle = 0 if self._cycle(family) else idle + 1
        return EXHAUSTED, f"{MAX_IDLE_CYCLES} tries in a row changed nothing"

    def _cycle(self, family: Family) -> bool:
        """One try. Returns whether it was an experiment."""
        workspace, scratch = self.workspace, self.workspace.private / "scratch"
        self.lab.observer.begin(family.name, f"the {self.agent.name} is at work")
        start = families.starting_point(workspace, family)
        best = workspace.snapshots.load(family.best.sources) if family.best else None
        shutil.rmtree(scratch, ignore_errors=True)
        write_sources(scratch, start.sources)
        try:
            note = self.agent.work(Brief(self._situation(), family, start, best), scratch)
            sources = read_sources(scratch, workspace.config.package)
        except OutOfIdeas as reason:
            self._retire(family, str(reason))
            self._tend_beam()
            return False
        except SourceError as error:
            workspace.record("pass", family=family.name, task=start.task, reason=str(error), in_run=True)
            self.lab.observer.tell(f"{family.name}: no experiment. {error}")
            return False
        attempt = Attempt(family.name, note, sources, start.base, start.parent, self.agent.name, start.task)
        return self.lab.judge(attempt) is not None

    def _tend_beam(self) -> None:
        for family in filter(self.agent.accepts, self.state.live):
            reviewed = beam.review(self.state, family)
            if reviewed.state == RETIRED:
                self._retire(family, reviewed.reason)
        if roles := beam.openings(self.state):
            for idea in self.agent.propose(self._situation(), roles)[: len(roles)]:
                if idea.name not in self.state.families:
                    families.save(self.workspace, idea)
                    self.lab.observer.tell(f"New family {idea.name} ({idea.role}): {idea.idea}")
        take_up_device(self.lab)  # a family may have been restored or revived meanwhile

    def _retire(self, family: Family, reason: str) -> None:
        families.save(self.workspace, replace(family.spec, state=RETIRED, reason=reason))
        self.lab.observer.tell(f"Retired {family.name}: {reason}")

    def _situation(self) -> Situation:
        return Situation(self.state, self.lab.device, self.workspace.champion_sources())

    def _begin(self, goal: Goal | None, budget: Budget) -> Budget:
        """Settle the device, the champion and the goal. An unfinished run keeps its budget and its count."""
        state, lab = self.state, self.lab
        goal = goal or state.goal
        cases = self._goal_cases(goal)
        take_up_device(lab)
        if state.champion is None:
            lab.seed()
        if state.champion is None:
            raise KernelFailed(
                "The starting kernel fails, so there is no champion to improve. Mend it first."
            )
        if goal and (goal != state.goal or cases != state.goal_cases):
            self.workspace.record("goal", goal=goal.text, cases=cases)
        unfinished = state.unfinished_budget()
        resumes = unfinished is not None and budget in (unfinished, Budget())
        budget = unfinished if unfinished and resumes else budget
        self.workspace.record("run", agent=self.agent.name, budget=asdict(budget), resumes=resumes)
        lab.in_run = True
        return budget

    def _goal_cases(self, goal: Goal | None) -> list[str]:
        if goal is None or goal.shape is None:
            return []
        if cases := matching(self.lab.benchmarks, goal.shape):
            return [case.name for case in cases]
        names = "; ".join(case.name for case in self.lab.benchmarks)
        raise UsageError(f"The goal `{goal.text}` names no benchmark of this device. They are: {names}.")

    def _profile_champion(self) -> None:
        champion = self.state.champion
        if champion is None or not self.workspace.config.profile_champions:
            return
        key = (champion.hash, self.lab.device.name)
        whole = (p for p in self.state.profiles if len(p["findings"]) >= len(self.lab.benchmarks))
        if key != self._profiled and all((p["hash"], p["device"]) != key for p in whole):
            profile_experiment(self.lab, champion)
        self._profiled = key
