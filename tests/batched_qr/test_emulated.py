"""The CUDA sources, run on the CPU. `make soak` adds the shapes of thread block for large matrices."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from batched_qr.routes import make_route
from batched_qr.sources import SOURCES
from tests.batched_qr.emulator import Emulator
from tests.batched_qr.matrices import KINDS, draw, errors, full_q, tolerance_share

SMALL_CARD = {"shared_kib": 68}  # holds 256 rows in a thread block, so a team starts at 257


def route(a, contest=False, **card):
    return make_route(Emulator(**card), *a.shape, contest)


def assert_accurate(a, columns=None, **card):
    columns = columns or min(a.shape[1:])
    q, h = route(a, **card).qr(a, 0, columns)
    backward, loss = errors(a, q, h[:, :columns].triu())
    assert backward < 12 and loss < 20


@pytest.mark.parametrize("n", [29, 62, 75])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_matrix_has_fp32_accuracy(kind, n):
    assert_accurate(draw(kind, n))


@settings(max_examples=25)
@given(st.integers(1, 3), st.integers(1, 100), st.integers(1, 100), st.booleans())
def test_any_shape_gives_lapacks_factors(batch, m, n, by_columns):
    torch.manual_seed(m * n)
    a = torch.randn(batch, n, m).mT if by_columns else torch.randn(batch, m, n)
    h, tau = route(a).geqrf(a, 0)
    torch.testing.assert_close((h, tau), tuple(torch.geqrf(a)), atol=1e-3, rtol=0)
    torch.testing.assert_close(route(a).qr(a, 0, m)[0].double(), full_q(h, tau), atol=1e-5, rtol=0)


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["gaussian", "repeated columns", "random walk", "upper"])
def test_a_team_shares_a_tall_matrix(kind):
    assert_accurate(draw(kind, 530)[:, :, :70], **SMALL_CARD)


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["gaussian", "repeated columns"])
def test_few_tasks_spread_over_a_team_of_small_members(kind):
    a = draw(kind, 400)[:1, :, :130]
    q, h = make_route(Emulator(sm_count=8), *a.shape, False, spread=2).qr(a, 0, 130)
    assert max(errors(a, q, h[:, :130].triu())) < 12
    assert not torch.equal(h, route(a).geqrf(a, 0)[0])


@pytest.mark.parametrize("kind", ["gaussian", "sums of neighbours", "upper", "zero columns"])
def test_a_task_takes_a_draft_or_else_starts_on_v_before_t_is_ready(kind):
    assert_accurate(draw(kind, 150))


def test_members_leave_a_team_as_the_diagonal_passes():
    a = draw("gaussian", 300)
    assert tolerance_share(a, *route(a, True, **SMALL_CARD).geqrf(a, 0)) < 0.8


@pytest.mark.parametrize(("n", "pitch"), [(68, 68), (70, 96)])
def test_rows_are_padded_only_if_a_store_would_straddle_them(n, pitch):
    a = torch.randn(2, n, n)
    assert route(a).geqrf(a, 0)[0].stride() == (n * pitch, pitch, 1)


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="up to 1,024 rows, not 1,025"):
        route(torch.empty(1, 1025, 3), **SMALL_CARD)


def test_the_contests_accuracy_is_spent_only_where_the_tolerance_allows():
    a = draw("gaussian", 250)
    a[:, :, 64:] *= 0.1  # rounded to FP16
    a[:, :, 192:] *= 1e-6  # dropped
    h, tau = route(a, True, **SMALL_CARD).geqrf(a, 0)
    assert tolerance_share(a, h, tau) < 0.8
    by_column = (full_q(h, tau) @ h.triu().double() - a).norm(dim=1)[0] / a.norm(dim=1)[0]
    assert by_column[:64].max() < 1e-5 < by_column[64:192].min() and by_column[:192].max() < 1e-2
    assert not h[:, :, 192:].any() and not tau[:, 192:].any()


@pytest.mark.parametrize("card", [{}, SMALL_CARD])  # with drafts, and without
def test_a_sound_panel_gives_lapacks_factors(card):
    a = draw("gaussian", 200)
    torch.testing.assert_close(route(a, True, **card).geqrf(a, 0), tuple(torch.geqrf(a)), atol=2e-3, rtol=0)


@pytest.mark.parametrize("card", [{}, SMALL_CARD])
@pytest.mark.parametrize("mixing", [0, 3])  # a sound panel, and one that needs V and T
def test_split_columns_keep_their_accuracy_behind_a_panel_in_fp16(card, mixing):
    a = draw("gaussian", 200)
    a[:, :, 32:64] = 0.02 * (a[:, :, 32:64] + mixing * a[:, :, 32:33])
    h, tau = route(a, True, **card).geqrf(a, 0)
    by_column = (full_q(h, tau) @ h.triu().double() - a).norm(dim=1)[0] / a.norm(dim=1)[0]
    assert by_column[64:].max() < 1e-5 < by_column[32:64].min()


@pytest.mark.parametrize("n", [250, 300])  # alone, and in a team
@pytest.mark.parametrize(("remainder", "stops"), [(0, True), (3e-3, False)])
def test_a_task_stops_once_only_rounding_noise_is_left(n, remainder, stops):
    a = draw("gaussian", n)
    a[:, :, 32:] *= 0.1  # rounded to FP16
    a[:, :, 160:192] = a[:, :, 32:64]
    a[:, :, 170] += 0.1 * remainder * torch.randn(n)
    h, tau = route(a, True, **SMALL_CARD).geqrf(a, 0)
    assert tolerance_share(a, h, tau) < 0.8
    assert (not tau[:, 160:192].any()) == stops and tau[:, 192:-1].all()


@pytest.mark.soak
def test_a_card_without_a_copy_engine_gets_the_same_bits():
    a = draw("gaussian", 250)
    a[:, :, 32:] *= 0.1  # rounded to FP16
    older = SOURCES | {"task.cuh": "#define BULK 0\n" + SOURCES["task.cuh"]}
    results = (route(a, True, sources=sources, **SMALL_CARD).geqrf(a, 0) for sources in (SOURCES, older))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("n", [70, 128])
def test_waves_that_take_turns_change_no_value(n):
    a = torch.randn(11, 70, n)
    in_waves, at_once = (route(a, sm_count=count).geqrf(a, 0) for count in (1, 16))
    assert all(map(torch.equal, in_waves, at_once))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_matrix_keeps_the_contests_tolerance(kind):
    a = draw(kind, 75)
    assert tolerance_share(a, *route(a, True).geqrf(a, 0)) < 0.8


@pytest.mark.parametrize("kind", ["repeated columns", "sums of neighbours"])
def test_dependent_neighbours_do_not_take_a_pass_each(kind):
    def barriers(a):
        card = Emulator()
        make_route(card, *a.shape, True).geqrf(a, 0)
        return card.barriers

    assert barriers(draw(kind, 128)) < 2.5 * barriers(draw("gaussian", 128))


@pytest.mark.parametrize("kind", ["random walk", "condition 1e12", "rotated kahan", "graded rows", "ones"])
def test_ill_conditioned_panels_take_few_passes_at_full_accuracy(kind):
    def barriers(a):
        card = Emulator()
        make_route(card, *a.shape, False).geqrf(a, 0)
        return card.barriers

    assert barriers(draw(kind, 128)) < 2.5 * barriers(draw("gaussian", 128))


def test_a_small_column_is_not_dropped_once_a_large_one_rests_on_it():
    a = draw("repeated columns", 75)
    a[:, :, 1] += 0.01 * a[:, :, 2]  # so what is left of column 1 accounts for most of column 2
    a[:, :, 2:4] += 1e-3 * torch.randn(75, 1)
    a[:, :, 2] *= 1e-6
    assert tolerance_share(a, *route(a, True).geqrf(a, 0)) < 0.1


@pytest.mark.parametrize("n", [20, 60, 70])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_bits_depend_on_neither_the_order_of_warps_nor_a_neighbours_nan(n, poison):
    a = torch.randn(3, n, n)
    run = route(a)
    before = run.qr(a, 0, n)
    a[1, 5, n - 2] = poison
    after = run.qr(a, 0, n)
    assert all(torch.equal(x[::2], y[::2]) for x, y in zip(before, after, strict=True))
    assert after[0][1].isnan().all() and after[1][1, :, -1].isnan().all()


@pytest.mark.soak
@pytest.mark.parametrize("m", [176, 352, 512, 550, 1100, 2100, 2600])
def test_each_shape_of_thread_block(m):
    for kind in "gaussian", "repeated columns", "cauchy":
        assert_accurate(draw(kind, m)[:, :, :100])


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["gaussian", "orthogonal", "band", "cauchy", "sums of neighbours"])
def test_the_contests_tolerance_where_fp16_is_closest_to_it(kind):
    a = draw(kind, 512)
    # The worst of a large batch is a tenth higher.
    assert tolerance_share(a, *route(a, True).geqrf(a, 0)) < 0.66
