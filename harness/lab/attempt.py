"""An attempt, and the trial that is made of it."""

from dataclasses import dataclass, replace

from harness.evaluation.compare import Judgement
from harness.kernel import patches
from harness.kernel.sources import Sources
from harness.results import Case, ProblemSpec, Request, from_json, to_json
from harness.store import job_files
from harness.store.records import Review
from harness.store.workspace import Workspace

_TRIAL = "request.json"


@dataclass(frozen=True)
class Attempt:
    """Sources to judge. `base` and `parent` are snapshots, as in `families.Start`."""

    family: str
    note: str
    sources: Sources
    base: str = ""
    parent: str = ""
    agent: str = ""
    task: str = ""
    cases: tuple[Case, ...] = ()  # time only these: a probe, which cannot be promoted
    promote: bool = False  # if it passes, faster or not
    again: bool = False  # though the same file has a verdict
    job: str = ""
    rebased: bool = False
    review: Review | None = None  # which holds also after it is merged with a new champion

    def on_champion(self, workspace: Workspace) -> "Attempt":
        """The attempt moved onto the present champion if it merges cleanly, and else as it is."""
        present, load = workspace.state.champion_sources, workspace.snapshots.load
        if self.base in ("", present):
            return self
        merged, conflicts = patches.merge(load(self.base), load(present), self.sources)
        if conflicts:
            return self
        return replace(self, sources=merged, base=present, parent=present, rebased=True)


@dataclass(frozen=True)
class Trial:
    """A packed attempt with its request, in which the rival is the snapshot `champion`.

    A job keeps its trial on the disk. After a restart it asks the same, which a runner may have answered.
    """

    attempt: Attempt
    request: Request
    champion: str
    device: str
    judgement: Judgement | None = None  # of a winner, which must not be lost while it is reviewed

    def is_for(self, problem: ProblemSpec, device: str) -> bool:
        """Either may have changed before a restart."""
        return (self.request.problem, self.device) == (problem, device)

    def save(self, workspace: Workspace) -> None:
        if job := self.attempt.job:
            job_files.save(job_files.folder(workspace.private, job), _TRIAL, to_json(self))

    @staticmethod
    def forget(workspace: Workspace, job: str) -> None:
        (job_files.folder(workspace.private, job) / _TRIAL).unlink(missing_ok=True)

    @staticmethod
    def saved(workspace: Workspace, job: str) -> "Trial | None":
        data = job_files.load(workspace, job, _TRIAL) if job else None
        return from_json(Trial, data) if data else None
