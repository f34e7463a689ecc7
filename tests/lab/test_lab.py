"""A candidate's way to its verdict: once for each job, whatever happens meanwhile."""

import json
from dataclasses import replace

import pytest

from harness.agents.advisor import Consultation
from harness.lab import beam
from harness.lab.attempt import Trial
from harness.lab.jobs import Crew, Job
from harness.lab.lab import Attempt
from harness.store.records import KEPT, PROMOTED, REJECTED, SKIPPED
from tests.loop.scripted import ScriptedRunner

PANEL, LEAF = ("PANEL = 16", "PANEL = 64"), ("LEAF = 16", "LEAF = 8")


class Meanwhile(ScriptedRunner):
    """Something else happens while the first request is measured."""

    def __init__(self, event):
        super().__init__()
        self.events = [event]

    def evaluate(self, request, progress=None):
        evaluation = super().evaluate(request, progress)
        if self.events:
            self.events.pop()()
        return evaluation


def kill():
    raise KeyboardInterrupt


def test_a_job_asks_the_same_after_a_restart_and_is_recorded_once(open_lab, attempt):
    job = attempt(open_lab(), "a", *PANEL, job="job-1")
    with pytest.raises(KeyboardInterrupt):
        open_lab(killed := Meanwhile(kill)).judge(job)
    lab = open_lab(restarted := ScriptedRunner())
    assert not lab.state.concluded("job-1")
    experiment = lab.judge(job)
    assert restarted.requests[0] == killed.requests[0]
    again = open_lab(idle := ScriptedRunner())
    assert again.judge(job).number == experiment.number == len(again.state.experiments)
    assert again.state.concluded("job-1") and idle.requests == []


def test_of_two_winners_against_one_champion_the_second_is_merged_and_measured_again(open_lab, attempt):
    lab = open_lab()
    first, second = attempt(lab, "a", *PANEL, job="job-1"), attempt(lab, "b", *LEAF, job="job-2")
    lab.runner = Meanwhile(lambda: lab.judge(first))
    experiment = lab.judge(second)
    assert (experiment.verdict, experiment.rebased) == (PROMOTED, True)
    assert experiment.champion == lab.state.results["job-1"].sources
    assert "PANEL = 64" in lab.champion_file() and "LEAF = 8" in lab.champion_file()


def test_a_winner_whose_change_the_new_champion_holds_keeps_its_verdict(open_lab, attempt):
    lab = open_lab()
    part = attempt(lab, "b", *LEAF)
    both = {name: text.replace(*PANEL) for name, text in part.sources.items()}
    lab.runner = Meanwhile(lambda: lab.judge(replace(part, family="a", sources=both)))
    experiment = lab.judge(part)
    assert experiment.verdict == KEPT and "against the champion before #2" in experiment.reason
    assert lab.state.champion.number == 2


def test_a_loser_against_the_last_champion_is_not_measured_again(open_lab, attempt):
    lab = open_lab()
    first, loser = attempt(lab, "a", *PANEL), attempt(lab, "b", "LEAF = 16", "LEAF = 32")
    lab.runner = runner = Meanwhile(lambda: lab.judge(first))
    experiment = lab.judge(loser)
    assert experiment.verdict == REJECTED and "against the champion before #2" in experiment.reason
    assert sum("LEAF = 32" in request.source for request in runner.requests) == 1


def test_a_skipped_try_is_recorded_once_and_reaches_the_advisor(open_lab):
    lab = open_lab()
    for _ in range(2):
        lab.pass_over(Attempt("a", "", {}, job="job-1"), "The registers run out", how=SKIPPED)
    assert [passed.job for passed in lab.state.passes] == ["job-1"] and lab.state.concluded("job-1")
    consultation = Consultation(Job(Crew(lab.workspace, lab.observer), "advice"), beam.REVIEW)
    assert "a: the agent skipped it: The registers run out" in consultation.prompt(20_000)


def test_each_view_says_which_command_and_agent_made_an_experiment(autoresearch, root):
    autoresearch("run", "--agent", "tuner", "--max-experiments", 1)
    autoresearch("try", "mine", "--idea", "My own", "--from", "champion", "--set", "WARPS=2")
    origins = [json.loads(autoresearch("show", number, "--json"))["origin"] for number in (1, 2, 3)]
    assert origins == ["run", "run", "try"]
    autoresearch("report")
    shown = autoresearch("show", 2) + autoresearch("show", 3)
    for text in (shown, (root / "log.md").read_text(), (root / "report.html").read_text()):
        assert "autoresearch run, with the agent tuner" in text and "autoresearch try, by hand" in text


def test_a_workspace_chooses_how_long_a_case_may_take(autoresearch, root, runner):
    (root / "autoresearch.yaml").write_text("case_timeout: 7s\n")
    autoresearch("run", "--agent", "tuner", "--max-experiments", 2)
    assert {request.limits.call_s for request in runner.requests if request.benchmarks} == {7}


def test_a_job_asks_anew_if_the_problem_was_edited_before_the_restart(open_lab, attempt):
    job = attempt(open_lab(), "a", *PANEL, job="job-1")
    with pytest.raises(KeyboardInterrupt):
        (lab := open_lab(Meanwhile(kill))).judge(job)
    trial, earlier = Trial.saved(lab.workspace, job.job), replace(lab.problem.spec, files={"check.py": "old"})
    replace(trial, request=replace(trial.request, problem=earlier)).save(lab.workspace)
    open_lab(restarted := ScriptedRunner()).judge(job)
    assert {request.problem == lab.problem.spec for request in restarted.requests} == {True}
