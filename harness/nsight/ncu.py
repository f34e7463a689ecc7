"""Nsight Compute: which launches to measure, and its two kinds of CSV."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable

from harness.results import Counters, Profile

DURATION = "gpu__time_duration.sum"
COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
DRAM = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
L2 = "lts__throughput.avg.pct_of_peak_sustained_elapsed"
L1 = "l1tex__throughput.avg.pct_of_peak_sustained_active"
DRAM_RATE = "dram__bytes.sum.per_second"
L2_HITS = "lts__t_sector_hit_rate.pct"
ISSUING = "smsp__issue_active.avg.pct_of_peak_sustained_active"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
BEST_OCCUPANCY = "sm__maximum_warps_per_active_cycle_pct"
BLOCKS, THREADS, SMS = "launch__grid_size", "launch__block_size", "launch__sm_count"
REGISTERS, SHARED = "launch__registers_per_thread", "launch__shared_mem_per_block"
INSTRUCTIONS = "smsp__inst_executed.sum"
LOCAL_LOADS, LOCAL_STORES = "smsp__inst_executed_op_local_ld.sum", "smsp__inst_executed_op_local_st.sum"
SPILLS = "derived__local_spilling_requests"
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
BLOCK_LIMIT = re.compile(r"launch__occupancy_limit_(\w+)")
STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
PIPE = re.compile(
    r"sm__pipe_(alu|fma|fp64|tc|tensor)_cycles_active(?:_v2)?\.avg\.pct_of_peak_sustained_elapsed"
)

# The details page has labels in place of names. The one label with two meanings is told by its unit.
_LABELS = {
    "Duration": DURATION,
    "Compute (SM) Throughput": COMPUTE,
    "Memory Throughput": MEMORY,
    "DRAM Throughput": DRAM,
    "L2 Cache Throughput": L2,
    "L1/TEX Cache Throughput": L1,
    "L2 Hit Rate": L2_HITS,
    "One or More Eligible": ISSUING,
    "Achieved Occupancy": OCCUPANCY,
    "Theoretical Occupancy": BEST_OCCUPANCY,
    "Grid Size": BLOCKS,
    "Block Size": THREADS,
    "# SMs": SMS,
    "Registers Per Thread": REGISTERS,
    "Executed Instructions": INSTRUCTIONS,
    "Local Memory Spilling Requests": SPILLS,
    "Block Limit SM": "launch__occupancy_limit_blocks",
    "Block Limit Registers": "launch__occupancy_limit_registers",
    "Block Limit Shared Mem": "launch__occupancy_limit_shared_mem",
    "Block Limit Warps": "launch__occupancy_limit_warps",
}
_EXTRA = (INSTRUCTIONS, LOCAL_LOADS, LOCAL_STORES, CONFLICTS, WAVEFRONTS)
_KEPT = {*_LABELS.values(), *_EXTRA, DRAM_RATE, SHARED}
_SECTIONS = (
    "SpeedOfLight",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "LaunchStats",
    "Occupancy",
    "SchedulerStats",
    "WarpStateStats",
)
_NANOSECONDS = {"us": 1e3, "usecond": 1e3, "ms": 1e6, "msecond": 1e6, "s": 1e9, "second": 1e9}
_BYTES = {"Kbyte": 1e3, "Mbyte": 1e6, "Gbyte": 1e9, "Tbyte": 1e12}
_MAX_LAUNCHES, _TOP_KERNELS, _MIN_SHARE, _ADVICE = 8, 3, 0.05, 3

# Locking the clocks needs rights that rented machines do not give, and timed runs do not lock them either.
COLLECT = (
    *("--profile-from-start", "off", "--clock-control", "none", "--metrics", ",".join(_EXTRA)),
    *(word for section in _SECTIONS for word in ("--section", section)),
)
PRINT = ("--csv", "--page", "raw", "--print-units", "base")


def filters(trace: Profile) -> list[list[str]]:
    """One list of flags for each run. Each launch is replayed some twenty times, so few are measured."""
    if trace.launches <= _MAX_LAUNCHES:
        return [["--launch-count", str(_MAX_LAUNCHES)]]
    times: dict[str, float] = {}
    launches: Counter[str] = Counter()
    for kernel in trace.kernels:
        if not kernel.name.startswith(("Memcpy", "Memset")):
            name = function_name(kernel.name)
            times[name] = times.get(name, 0.0) + kernel.total_us
            launches[name] += kernel.launches
    top = sorted(times, key=lambda name: -times[name])[:_TOP_KERNELS]
    return [
        ["--kernel-name", name, "--launch-skip", str(launches[name] // 2), "--launch-count", "1"]
        for name in top
        if times[name] >= _MIN_SHARE * times[top[0]]
    ]


def function_name(demangled: str) -> str:
    """`void ns::gemm<float, 4>(Params)` is `gemm`: the part on which ncu and torch's profiler agree."""
    head = re.split(r"[<(]", demangled.replace("(anonymous namespace)", "").replace("<unnamed>", ""))[0]
    if head.startswith("std::enable_if") and (late := re.search(r">::type +([\w:]+)", demangled)):
        head = late[1]
    return re.split(r"::|\s", head.strip())[-1]


def parse(text: str) -> tuple[Counters, ...]:
    """The launches of `ncu --csv`, from its raw page (a row each) or its details page (a row a metric)."""
    start = text.find('"ID",')  # after any ==PROF== lines
    rows = list(csv.DictReader(io.StringIO(text[start:]), restval="")) if start >= 0 else []
    if rows and "Metric Name" in rows[0]:
        launches: dict[str, list[dict[str, str]]] = {}
        for row in rows:
            launches.setdefault(row["ID"], []).append(row)
        found = [_from_details(launch) for launch in launches.values()]
    else:
        found = [
            Counters(row.get("Kernel Name", ""), _metrics((n, unit, row[n]) for n, unit in rows[0].items()))
            for row in rows[1:]
        ]
    return tuple(launch for launch in found if DURATION in launch.metrics)


def _from_details(rows: list[dict[str, str]]) -> Counters:
    def name(row: dict[str, str]) -> str:
        label = row["Metric Name"]
        is_rate = label == "Memory Throughput" and row["Metric Unit"] != "%"
        return DRAM_RATE if is_rate else _LABELS.get(label, label)

    def rank(row: dict[str, str]) -> tuple[bool, float]:
        """This page names the stalls in a rule's words only, so those come first."""
        return row.get("Rule Name") != "CPIStall", -(_number(row.get("Estimated Speedup", "")) or 0.0)

    rules = sorted((row for row in rows if row.get("Rule Type") in ("OPT", "WRN")), key=rank)
    return Counters(
        rows[0].get("Kernel Name", ""),
        _metrics((name(row), row["Metric Unit"], row["Metric Value"]) for row in rows),
        tuple(row["Rule Description"].partition(". ")[0].rstrip(".") for row in rules[:_ADVICE]),
    )


def _metrics(cells: Iterable[tuple[str, str, str]]) -> dict[str, float]:
    metrics = {}
    for name, unit, text in cells:
        wanted = name in _KEPT or any(family.fullmatch(name or "") for family in (BLOCK_LIMIT, STALL, PIPE))
        if wanted and (value := _number(text)) is not None:
            metrics[name] = value * (_NANOSECONDS.get(unit) or _BYTES.get(unit.partition("/")[0], 1.0))
    return metrics


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
