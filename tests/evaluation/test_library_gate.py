"""A package whose `geqrf` or `qr` is broken fails, though its submission is right."""

import textwrap
from pathlib import Path

import pytest
import torch

from harness.evaluation.library import library_files
from harness.evaluation.plan import read_kernel
from harness.problems import load_problem
from harness.problems.qr.library.judge import check_call, generate_call
from harness.results import Outcome

PROBLEM = load_problem()
CASES = PROBLEM.library_cases("cpu")
OURS = read_kernel(Path(__file__).parents[2] / "batched_qr", "batched_qr")


def package(body="", top=""):
    """torch's own functions under our names, where `qr` runs `body` first."""
    geqrf = "def geqrf(a, accuracy='full'): return torch.geqrf(a)"
    qr = f"def qr(a, mode='reduced'):\n{textwrap.indent(body, '    ')}\n    return torch.linalg.qr(a, mode)"
    return {"batched_qr/entry.py": "", "batched_qr/__init__.py": f"import torch\n{top}\n{geqrf}\n{qr}\n"}


def complaints(body):
    names = {}
    exec(package(body)["batched_qr/__init__.py"], names)
    for case in CASES:
        if case.args["function"] == "qr":
            a, args = generate_call("cpu", case.args)
            results = tuple(tuple(names["qr"](a, args.get("mode", "reduced"))) for _ in range(2))
            if not (finding := check_call((a, args), results)).ok:
                yield f"{case.name}: {finding.message}"


FACTORS = "q, r = torch.linalg.qr(a, mode)\n"
FAULTS = {
    "ignores complete": ("if mode == 'complete': mode = 'reduced'", "Q must be [2, 2, 2, 29, 29]"),
    "forms Q in mode r": ("if mode == 'r': mode = 'reduced'", "Q must be [0]"),
    "is wrong in mode r": ("if mode == 'r': a = a * 1.0001", "mode=r): ‖(QR − A)·e‖"),
    "flattens the batch": ("if a.ndim > 3: a = a.flatten(0, -3)", "Q must be [2, 2, 2, 29, 29]"),
    "is wrong when wide": ("if a.shape[-1] > a.shape[-2]: a = a.flip(-1)", "qr(8x5x31"),
    "ignores strides": ("a = a.mT.reshape(a.shape) if a.mT.is_contiguous() else a", "transposed"),
    "rounds to TF32": ("a = (a.view(torch.int32) & -8192).view(torch.float32)", "10 times FP32 LAPACK's"),
    "deflates": ("a = a * (a.abs() > 1e-9 * a.abs().sum((-1, -2), keepdim=True) / a.numel())", "(growing)"),
    "returns doubles": ("a = a.double()", "not [8, 32, 32] torch.float64"),
    "leaves reflectors in R": (FACTORS + "return q, r + 1e-30", "not upper triangular"),
    "stretches Q": (FACTORS + "return q * 2, r / 2", "‖(QᵀQ − I)·e‖"),
    "gives NaN": (FACTORS + "return q, r * torch.nan", "R has NaN"),
    "varies": ("a = a * (1 + 1e-7 * torch.randn_like(a))", "different bits"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    body, words = FAULTS[fault]
    assert words in next(complaints(body))


def test_lapack_and_our_library_pass(evaluate, kernel):
    for files in package(), OURS:
        result = evaluate(kernel(), library=files)
        assert result.passed, result.message
        assert [check.case for check in result.checks] == list(CASES)


@pytest.mark.parametrize(
    ("files", "outcome", "words"),
    [
        (package("a = a * 2"), Outcome.INCORRECT, "library qr(8x32x32): "),
        (package("a.add_(1)"), Outcome.BROKE_RULES, "wrote to its input"),
        (package("torch.backends.cuda.matmul.allow_tf32 = True"), Outcome.ERROR, "matmul precision"),
        (package(top="1 / 0"), Outcome.COMPILE_ERROR, 'batched_qr/__init__.py", line 2'),
        ({"batched_qr/entry.py": ""}, Outcome.COMPILE_ERROR, "must export geqrf and qr"),
    ],
)
def test_the_candidates_own_package_is_judged_before_any_timing(
    evaluate, kernel, case, files, outcome, words
):
    result = evaluate(kernel(), library=files, benchmarks=(case(),))
    assert (result.outcome, result.checks[-1].stage, result.timings) == (outcome, "library", ())
    assert words in result.message and result.message.endswith("Replay: eval batched_qr --no-timing")


def test_which_sources_are_a_library():
    plain, single = {"batched_qr/entry.py": ""}, {"submission.py": "geqrf, qr"}
    assert library_files(PROBLEM, OURS) == library_files(PROBLEM, OURS, single) == OURS
    assert library_files(PROBLEM, plain, OURS) == plain
    assert library_files(PROBLEM, plain, plain) == library_files(PROBLEM, single, OURS) == {}


def test_every_family_reaches_a_call_with_its_strides():
    a, _ = generate_call("cpu", {"shape": "2x4x9x5", "layout": "transposed"})
    assert a.stride() == (180, 45, 1, 9) and len(torch.unique(a.flatten(0, 1), dim=0)) == 8
