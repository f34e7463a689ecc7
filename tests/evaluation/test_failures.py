"""Every way to fail gets its own verdict and message, and the runner goes on."""

import pytest

from harness.results import Limits, Outcome

TRITON_ERROR = "raise type('CompilationError', (Exception,), {})('at 3:4: no such name')"
BROKEN_FILES = {
    "syntax": ("def custom_kernel(:\n", Outcome.COMPILE_ERROR, "SyntaxError"),
    "import": ("import no_such_module\n", Outcome.COMPILE_ERROR, "no_such_module"),
    "empty": ("", Outcome.COMPILE_ERROR, "defines no function custom_kernel"),
    "null byte": ("x = 1\0\n", Outcome.COMPILE_ERROR, "null bytes"),
    "exit": ("raise SystemExit(0)\n", Outcome.EXITED, "exit(0)"),
}
BROKEN_CALLS = {
    "raises": ("1 / 0", Outcome.ERROR, 'ZeroDivisionError: division by zero\n  File "submission.py", line 4'),
    "interrupt": ("raise KeyboardInterrupt", Outcome.ERROR, "KeyboardInterrupt"),
    "long message": ("raise ValueError('x' * 10**6 + 'the end')", Outcome.ERROR, "the end"),
    "broken text": ("raise ValueError(chr(0xD800))", Outcome.ERROR, "\\ud800"),
    "late compiler error": (TRITON_ERROR, Outcome.COMPILE_ERROR, "at 3:4"),
    "segfault": ("import ctypes; ctypes.string_at(0)", Outcome.CRASHED, "line 4 in custom_kernel"),
    "abort": ("os.abort()", Outcome.CRASHED, "signal 6"),
    "exits": ("os._exit(0)", Outcome.EXITED, "status 0"),
    "floods": ("while True: print('x' * 999)", Outcome.FLOODED, "printed more than"),
    "reads stdin": ("input()", Outcome.ERROR, "EOFError"),
    "huge tensor": ("a.new_empty(1 << 50)", Outcome.OUT_OF_MEMORY, "allocate"),
    "none": ("return None", Outcome.INCORRECT, "must return the tuple (H, tau), not NoneType"),
    "zeros": ("return a * 0, a[:, 0] * 0", Outcome.INCORRECT, "times the tolerance"),
    "nan": ("return a * torch.nan, a[:, 0] * 0", Outcome.INCORRECT, "H has NaN or inf in 3 of 3"),
    "empty tensors": ("return a.new_empty(0), a.new_empty(0)", Outcome.INCORRECT, "not (0,)"),
    "vast view": ("return a.new_ones(1).expand(10**7, 10**7), 1", Outcome.INCORRECT, "H must have shape"),
    "outgrows the outbox": ("return a.new_ones(9 << 20), 1", Outcome.INCORRECT, "not (9437184,)"),
}


@pytest.mark.parametrize("name", BROKEN_FILES)
def test_a_file_that_does_not_import(evaluate, case, name):
    source, outcome, words = BROKEN_FILES[name]
    result = evaluate(source, tests=(case(), case(n=5)), keep_going=True)
    assert (result.outcome, len(result.checks)) == (outcome, 1)
    assert words in result.message and "importlib" not in result.message


@pytest.mark.parametrize("name", BROKEN_CALLS)
def test_a_call_that_fails(evaluate, kernel, case, name):
    body, outcome, words = BROKEN_CALLS[name]
    result = evaluate(kernel(body), tests=(case(), case(n=5)))
    assert (result.outcome, len(result.checks)) == (outcome, 1), result.message
    assert words in result.message
    assert "--cases batch=3,n=12" in result.message
    assert len(result.message) < 8000 and len(result.output) <= 8000


def test_a_hang_is_located(evaluate, kernel, case):
    result = evaluate(kernel("while True: time.sleep(1)"), tests=(case(),), limits=Limits(call_s=1))
    assert result.outcome is Outcome.TIMEOUT
    assert "within 1 s" in result.message and "line 4 in custom_kernel" in result.message


def test_a_hanging_import_and_a_slow_whole(evaluate, kernel, case):
    assert evaluate(kernel(top="time.sleep(99)"), limits=Limits(load_s=0.2)).outcome is Outcome.TIMEOUT
    result = evaluate(
        kernel("time.sleep(0.2)"), tests=(case(),) * 99, keep_going=True, limits=Limits(total_s=0.5)
    )
    assert "0.5 s in all" in result.message and len(result.checks) < 5


def test_host_memory_is_limited(evaluate, kernel, case):
    hog = kernel("held = [b'x' * (600 << 20)]; time.sleep(60)")
    result = evaluate(hog, tests=(case(),), limits=Limits(host_memory_bytes=500 << 20))
    assert result.outcome is Outcome.OUT_OF_MEMORY and "500 MiB" in result.message


def test_keep_going_survives_a_crash(evaluate, kernel, case):
    source = kernel("if a.shape[1] == 5: print('last words'); os.abort()\nif a.shape[1] == 6: a = a + 1")
    result = evaluate(source, tests=tuple(case(n=n) for n in (4, 5, 6, 7)), keep_going=True)
    assert [check.outcome for check in result.checks] == ["passed", "crashed", "incorrect", "passed"]
    assert result.outcome is Outcome.CRASHED and "last words" in result.output


@pytest.mark.parametrize("where", [{"body": "os.abort()"}, {"top": "1 / 0"}])
def test_a_broken_rival_is_not_the_candidates_fault(evaluate, kernel, case, where):
    assert evaluate(kernel(), rival=kernel(**where), benchmarks=(case(),)).outcome is Outcome.RIVAL_FAILED


def test_a_wrong_rival_is_timed_with_a_note(evaluate, kernel, case):
    result = evaluate(kernel(), rival=kernel("a = a + 1"), benchmarks=(case(),))
    assert result.passed and result.rival_times
    assert "The rival is wrong on 3x12" in result.notes[-1]
