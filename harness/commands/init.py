"""`autoresearch init`."""

import importlib.util
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from harness.config import CONFIG, Config
from harness.errors import UsageError
from harness.files import PARTIAL_SUFFIX
from harness.pack import pack_sources
from harness.sources import SUBMISSION, Sources, read_package, read_text, write_sources
from harness.views import log
from harness.views.text import say
from harness.workspace import JOURNAL, PRIVATE

_TEMPLATES = ("AGENTS.md", "problem_statement.md", CONFIG)
_IGNORED = f"{PRIVATE}/\n__pycache__/\n*{PARTIAL_SUFFIX}\n"


def command(
    ctx: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The new workspace's folder.")],
    origin: Annotated[
        Path | None, typer.Option("--from", help="Your own kernel: a file, or a folder with entry.py.")
    ] = None,
) -> None:
    """Make a workspace, starting from the built-in kernel or from your own."""
    root, config = ctx.obj / directory, Config()
    if (root / JOURNAL).exists():
        raise UsageError(f"{root} is already a workspace. Use it with -C, or choose another folder.")
    sources = _kernel(origin, config.package)
    files = {**sources, SUBMISSION: pack_sources(sources, config.header), "log.md": log.HEADER}
    files |= {
        name: (resources.files("harness") / "templates" / name).read_text("utf-8") for name in _TEMPLATES
    }
    present = {name for name in files if (root / name).exists()}
    if clashes := sorted(name for name in present if read_text(root / name) != files[name]):
        raise UsageError(
            f"{root} already has another {clashes[0]}. Choose an empty folder, or move that away."
        )
    if not (root / ".gitignore").exists():
        files[".gitignore"] = _IGNORED
    write_sources(root, files, files.keys() - present)
    for folder in ("variants", "profiles"):
        (root / folder).mkdir(exist_ok=True)
    (root / JOURNAL).touch()
    say(f"Made the workspace {root}. Next: autoresearch -C {root} run --goal 10%")


def _kernel(origin: Path | None, package: str) -> Sources:
    if origin is None:
        installed = importlib.util.find_spec(package)  # found but not imported, which would load torch
        if installed is None or not installed.submodule_search_locations:
            raise UsageError(
                f"{package} is not installed. Install qr-autoresearch again, or give --from FILE."
            )
        return read_package(Path(next(iter(installed.submodule_search_locations))), package)
    if (origin / "entry.py").is_file():
        return read_package(origin, package)
    if "custom_kernel" not in (text := read_text(origin)):
        raise UsageError(f"{origin} has no custom_kernel. A kernel defines `custom_kernel(data)`.")
    return {SUBMISSION: text}
