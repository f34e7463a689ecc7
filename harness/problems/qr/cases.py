"""The contest's cases, their small counterparts for CPUs, and the generality gate."""

import random
from collections.abc import Iterator

from harness.results import Argument, Case

CONTEST_FAMILIES = (
    "dense",
    "upper",
    "diagonal",
    "rankdef",
    "nearrank",
    "clustered",
    "band",
    "nearcollinear",
    "rowscale",
    "mixed",
)
# hard_inputs.py makes the next three groups. For the first, 10^cond is the condition number.
SPECTRUM_FAMILIES = ("conditioned", "onesmall", "onelarge", "covariance")
HARD_FAMILIES = (
    *("nearorthogonal", "gram", "gramlow", "lowrank"),
    *("sparse", "scattered", "cauchy", "lognormal", "spike", "uniform", "signs"),
    *("repeated", "pairs", "zerocols", "zerorows", "zero", "constant", "identity", "permutation"),
    *("lower", "kahan", "rotatedkahan", "hilbert", "growing", "wildcols", "wildrows", "huge", "tiny"),
)
SELF_SCALED_FAMILIES = ("medley", "wildcols", "wildrows", "huge", "tiny")
NOT_FINITE_FAMILIES = ("nan", "inf")
# In a medley, each matrix has a contest family, a cond and a scale of its own.
FAMILIES = (*CONTEST_FAMILIES, "medley", *SPECTRUM_FAMILIES, *HARD_FAMILIES, *NOT_FINITE_FAMILIES)
LAYOUTS = ("contiguous", "transposed", "padded", "strided", "offset", "broadcast")

# batch, n, family, cond, seed
Row = tuple[int, int, str, int, int]

TESTS: dict[str, tuple[Row, ...]] = {
    "cuda": (
        (20, 32, "dense", 1, 53124),
        (40, 176, "dense", 1, 3321),
        (40, 352, "dense", 1, 1200),
        (16, 512, "dense", 2, 32523),
        (4, 1024, "dense", 2, 4327),
        (1, 4096, "dense", 1, 75342),
        (16, 512, "dense", 4, 32524),
        (16, 512, "rankdef", 0, 32525),
        (16, 512, "clustered", 0, 32526),
        (16, 512, "band", 0, 32527),
        (16, 512, "rowscale", 0, 32528),
        (16, 512, "nearcollinear", 0, 32529),
        (4, 1024, "dense", 4, 4328),
        (4, 1024, "rankdef", 0, 4329),
        (4, 1024, "nearrank", 0, 4330),
        (4, 1024, "clustered", 0, 4331),
        (2, 2048, "dense", 2, 224466),
        (2, 2048, "rankdef", 0, 224467),
        (1, 4096, "upper", 0, 75343),
        (16, 512, "mixed", 2, 32530),
        (4, 1024, "mixed", 2, 4332),
        (2, 2048, "mixed", 2, 224468),
    ),
    "cpu": (
        (20, 32, "dense", 1, 53124),
        *((4, 48, family, 2, 32523 + i) for i, family in enumerate(CONTEST_FAMILIES)),
    ),
}

BENCHMARKS: dict[str, tuple[Row, ...]] = {
    "cuda": (
        (20, 32, "dense", 1, 43214),
        (40, 176, "dense", 1, 423011),
        (40, 352, "dense", 1, 123456),
        (640, 512, "dense", 2, 1029),
        (60, 1024, "dense", 2, 75342),
        (8, 2048, "dense", 1, 224466),
        (2, 4096, "dense", 1, 32412),
        (640, 512, "mixed", 2, 770001),
        (60, 1024, "mixed", 2, 770002),
        (640, 512, "rankdef", 0, 770003),
        (640, 512, "clustered", 0, 770004),
        (60, 1024, "nearrank", 0, 770005),
    ),
    "cpu": (
        (20, 32, "dense", 1, 43214),
        (16, 64, "dense", 2, 1029),
        (8, 128, "mixed", 2, 770001),
        (2, 256, "dense", 1, 32412),
    ),
}

# The gate draws one size from each range, so that no list of sizes can be learnt.
_GATE_SIZES = {
    "cuda": ((4, 15), (17, 31), (33, 64), (65, 128), (129, 256), (257, 511), (513, 1023), (1025, 2600)),
    "cpu": ((4, 15), (17, 31), (33, 63), (65, 100)),
}
_GATE_MANY = {"cuda": (66_000, 70_000), "cpu": (200, 300)}
_GATE_HARD = {"cuda": len(SPECTRUM_FAMILIES + HARD_FAMILIES), "cpu": 4}  # families in one draw
_GATE_CONDS = (0, 1, 2, 4, 6, 8, 12)
_GATE_SCALES = (1e-30, 1e-12, 1e12, 1e30)


def make_case(batch: int, n: int, family: str, cond: int, seed: int, **extras: Argument) -> Case:
    details = "".join(f" {key}={value:{'g' if key == 'scale' else ''}}" for key, value in extras.items())
    args: dict[str, Argument] = {"batch": batch, "n": n, "cond": cond, "seed": seed, "case": family}
    return Case(f"{batch}x{n} {family} cond={cond}{details}", args | extras)


def benchmark_shapes(kind: str) -> list[tuple[int, int]]:
    return list(dict.fromkeys(row[:2] for row in BENCHMARKS[kind]))


def gate_cases(kind: str, seed: int) -> tuple[Case, ...]:
    unique = {case.name: case for case in _draw_gate(kind, random.Random(seed))}
    return tuple(unique.values())


def _draw_gate(kind: str, rng: random.Random) -> Iterator[Case]:
    ranges = _GATE_SIZES[kind]
    shapes = benchmark_shapes(kind)
    # A size for which the kernel may have a route of its own, or one for which it has none.
    sizes = [n for _, n in shapes[:-2]] + [rng.randint(*limits) for limits in ranges[:-1]]

    def draw(n: int, family: str, batch: int = 0, **extras: Argument) -> Case:
        batch = batch or rng.randint(1, 3 if n > 1024 else 9)
        cond = rng.choice(_GATE_CONDS) if family in CONTEST_FAMILIES + SPECTRUM_FAMILIES else 0
        return make_case(batch, n, family, cond, rng.getrandbits(31), **extras)

    for n in (1, 2, 3):
        yield draw(n, "medley", batch=rng.randint(9, 30))
    for limits in ranges:
        yield draw(rng.randint(*limits) | 1, "medley")
    for family in CONTEST_FAMILIES:
        yield draw(rng.choice(sizes), family)
    for family in rng.sample(SPECTRUM_FAMILIES + HARD_FAMILIES, _GATE_HARD[kind]):
        yield draw(rng.choice(sizes), family)
    yield draw(rng.choice(sizes), rng.choice(("rankdef", "clustered", "upper")), batch=9, odd="dense")
    yield draw(rng.choice(sizes), "dense", batch=9, odd=rng.choice(NOT_FINITE_FAMILIES))
    for scale in _GATE_SCALES:
        yield draw(rng.choice(sizes), "dense", scale=scale)
    for layout in LAYOUTS[1:]:
        yield draw(rng.choice(sizes), "dense", batch=rng.randint(2, 5), layout=layout)
    yield draw(rng.randint(2, 8), "mixed", batch=rng.randint(*_GATE_MANY[kind]))
    for batch, n in shapes:
        yield draw(n, "medley", batch=batch)
