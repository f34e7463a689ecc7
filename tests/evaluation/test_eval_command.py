import io
import json

import pytest
from rich.console import Console

from harness.problems import load_problem
from harness.views.evaluation import print_evaluation


@pytest.fixture
def run(autoresearch):
    return lambda *arguments: autoresearch("eval", "--runner", "cpu", *arguments)


def test_json_against_a_rival_and_nothing_written(run, kernel, tmp_path):
    (tmp_path / "submission.py").write_text(kernel())
    (tmp_path / "slow.py").write_text(kernel("time.sleep(0.01)"))
    done = run("--against", "slow.py", "--cases", "batch=2,n=9,case=band,seed=7", "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["passed"] and result["comparison"]["faster"]
    assert list(result["times_us"]) == ["2x9 band cond=0"] and result["rival_score_us"] > 10_000
    assert [(c["stage"], c["case"]["args"]["seed"]) for c in result["checks"]] == [
        ("test", 7),
        ("benchmark", 7),
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["slow.py", "submission.py"]


def test_a_package_fails_the_gate_file_and_its_library_with_status_1(run, kernel, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/entry.py").write_text(kernel("if len(a) == 41: a = a * 2"))
    (tmp_path / "mine/__init__.py").write_text("from torch import geqrf\nqr = None\n")
    (tmp_path / "gate.txt").write_text("batch=41,n=3\n")
    done = run("mine", "--no-timing", "--keep-going", "--seed", "1")
    assert done.returncode == 1
    assert "test: 15 of 15 passed" in done.stdout and "incorrect in gate --cases batch=41,n=3" in done.stdout
    assert "error in library qr(8x32x32): TypeError" in done.stdout


@pytest.mark.parametrize("name", ["absent.py", "empty"])
def test_a_missing_kernel_is_status_2(run, tmp_path, name):
    (tmp_path / "empty").mkdir()
    done = run(name)
    assert done.returncode == 2 and name in done.stderr and "Traceback" not in done.stderr


def test_the_table_and_a_candidates_markup_as_text(evaluate, kernel, case):
    source = kernel(r"if a.shape[1] == 5: print('\x1b[2J'); raise ValueError('[/bold]')")
    result = evaluate(
        source, rival=kernel(), benchmarks=(case(), case(n=4), case(n=5)), baseline=True, keep_going=True
    )
    screen = io.StringIO()
    print_evaluation(Console(file=screen, width=80), result, load_problem())
    text = screen.getvalue()
    assert "3x12 dense cond=0" in text and "geomean" in text and "torch.geqrf" in text
    assert "ValueError: [/bold]" in text and "\x1b" not in text
