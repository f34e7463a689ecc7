"""`exec`: the agent's own script on the device, under a candidate's containment, limits and lock."""

import posixpath
from contextlib import suppress

from harness.agents.protocol import Brief
from harness.agents.tools import output
from harness.agents.tools.tool import Parameter, Tool
from harness.base import typed
from harness.base.errors import SourceError, UsageError
from harness.base.redaction import redact
from harness.evaluation.places import in_sources
from harness.kernel.sources import SUBMISSION, Sources
from harness.lab import agent_files
from harness.lab.lab import KernelFailed
from harness.lab.workbench import GIVEN
from harness.results import Request, Script

CHAMPION = "champion.py"
SECONDS, MAX_SECONDS = 60, 900
_HELP = (
    f"Run a Python script of yours on the device, and return only what it printed. Beside it lie your files, "
    f"your kernel packed as {SUBMISSION}, and {CHAMPION}. If it defines `prepare()`, another process first "
    "imports it and calls that, with no device: compile there, and guard the rest by `__name__`."
)


def exec_tool(brief: Brief) -> Tool:
    job, lab = brief.job, brief.lab

    def execute(script: list[str], seconds: int = SECONDS) -> str:
        if not 0 < seconds <= MAX_SECONDS:
            raise UsageError(f"`seconds` must be from 1 to {MAX_SECONDS}.")
        files = {
            name: redact(text) for name, text in agent_files.texts(job.files).items() if name not in GIVEN
        }
        name = _script_name(script, files)
        with job.turn():
            sources: Sources = {}
            files[CHAMPION] = lab.champion_file()
            with suppress(SourceError):  # a script may be just what finds out why it does not pack
                files[SUBMISSION] = lab.workspace.pack(sources := brief.sources())
            program = Script(files, name, tuple(script[1:]), seconds)
            request = Request(lab.problem.spec, files.get(SUBMISSION, ""), files[CHAMPION], script=program)
            evaluation = lab.runner.evaluate(request, lab.observer.step)
        text = in_sources(evaluation.output, request.source, sources)
        printed = output.shown(job, "exec", text) or "It printed nothing."
        if (ran_on := evaluation.device.name) != (usual := lab.runner.device().name):
            printed = f"This ran on {ran_on}, and verdicts are on {usual}.\n{printed}"
        if evaluation.exit_status != 0:
            why = f"exit status {evaluation.exit_status}" if evaluation.exit_status else evaluation.message
            raise KernelFailed(f"{name} failed: {why}\n{printed}")
        return printed

    parameters = [
        Parameter(
            "script", "Its path in the working folder, then its arguments.", list, bare="SCRIPT [ARGUMENTS]"
        ),
        Parameter("seconds", f"Its time limit on the device; {SECONDS} by default.", int, required=False),
    ]
    return Tool("exec", _HELP, execute, parameters)


def _script_name(words: list[str], files: dict[str, str]) -> str:
    scripts = [name for name in files if name.endswith(".py")]
    if (name := posixpath.normpath(words[0]) if words else "") not in scripts:
        hint = typed.suggest(name, [script for script in scripts if "/" not in script] or scripts)
        raise UsageError(f"`{name[:200]}` is no Python file in the working folder. {hint}")
    return name
