// Factors a task's own columns, from the diagonal down, in passes over their Gram matrix.
//
// A well-conditioned panel takes one pass. Otherwise the pass ends early, its reflectors are applied to the
// other columns, and the next pass goes on from there. A pass of one column is plain Householder, so every
// pass advances. Finished rows move out to `own.r`, and finished columns hold V_SCALE V.
#pragma once
#include "boost.cuh"
#include "columns.cuh"
#include "draft.cuh"
#include "gram.cuh"
#include "reflect.cuh"
#include "separate.cuh"
#include "triangle.cuh"

constexpr u32 V_ONE = 0x6c00;  // V_SCALE as FP16
static_assert(V_SCALE == 1 << ((V_ONE >> 10) - 15), "V_ONE must follow V_SCALE");

template <bool SPLIT> constexpr u32 STORED_V = HAS_V | (SPLIT ? HAS_LO : 0);

// After a barrier, the last warp publishes what all have stored.
DEVICE void set_status(const Job& job, const Task& task, u32 bits) {
  if (warp_id() == WARPS - 1 && lane_id() == 0)
    set_bits_release(job.status + panel_index(job, task.matrix, task.member, task.block), bits);
}

// Leaves P^T P in `total`, and the top of P in `own.top`. The clerk has time here to take a ticket.
template <bool SPLIT>
DEVICE void gram_matrix(
    const Block& c, const Job& job, const Task& task, u32 reach, Team& team, bool takes_ticket, int draft) {
  const u32 ticket = takes_ticket ? take_ticket(job) : 0;
  if (task.in_diagonal_warp()) {
    const Tile seen = rounded<SPLIT>(c[0]);
    UNROLL for (int r = 0; r < 4; ++r)
      *reinterpret_cast<float4*>(shared().own.top[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(seen, r);
  }
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& a, TileHalves& b) {
    a = b = to_halves<SPLIT>(c[i]);
    if (draft != NO_DRAFT && !again) store_draft<SPLIT>(job, task, i, a);
  });
  if (draft != NO_DRAFT) post_mark(job, task, draft, AWAITED);
  __syncthreads();
  if (takes_ticket) announce(job, ticket);
  const int lowest = lowest_member(team.job, task.block), courier = warp_id() - FIRST_COURIER;
  const bool carries_top = TEAMS && lowest < team.job.members - 1 && u32(courier) < CREW;
  float* own_top = shared().own.top[0] + 8 * (32 * courier + lane_id());
  Share x;
  if (carries_top) ++team.tops_sent;
  if (carries_top && task.has_diagonal()) load_floats(x, own_top), team.tops().post(x, task.member);
  if (warp_id() < CREW) {
    sum_partials(x);
    team.sum(x, task.block);
    store_total(x);
  }
  if (carries_top)  // The sender reads it back too, since the mail costs a bit.
    team.tops().collect<1>(lowest, lowest + 1, [&](const Share& top) { store_floats(own_top, top); });
  __syncthreads();
}

// A pass's errors are relative to what is left of the columns, so the less is left, the more they may grow.
// Separating hides how little that is, so a panel keeps the most that it was allowed. One warp works it out.
constexpr float LEAST_GROWTH = 3.f, MOST_GROWTH = 1000.f;
DEVICE void allow_growth(const Pass& pass) {
  const int lane = lane_id();
  Care& care = shared().care;
  const float restore = restoring_factor();
  const float left = pass.covers(lane) ? shared().total[lane][lane] * restore * restore : 0.f;
  const float most = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(left)));
  const float shrunk = power_of_two(NORM_EXPONENT - 1) * reciprocal_root(fmaxf(most, 1.f));
  const float allowed = fminf(fmaxf(care.growth, LEAST_GROWTH) * fmaxf(shrunk, 1.f), MOST_GROWTH);
  if (lane == 0) care.pass_growth = fmaxf(care.pass_growth, allowed);
  __syncwarp();
}

// Returns whether a draft is sound. A thread block with few warps gives them both jobs.
template <bool INVERTS, bool WARY> DEVICE bool factor_gram(const Pass& pass) {
  bool sound = true;
  if (warp_id() < CREW)
    sound = cholesky<INVERTS, WARY>(pass, true, WARY && may_separate(pass) ? pass.width - FEW_COLUMNS : 0);
  if (warp_id() >= SERIAL_WARPS - CREW && warp_id() < SERIAL_WARPS) sound = lower_upper<INVERTS, WARY>(pass);
  if (INVERTS) return __all_sync(ALL_LANES, __syncthreads_and(sound));
  return __syncthreads(), false;
}

// The chosen columns become those of P times the transpose of `y`. Of V, only the part below the diagonal is of use.
template <bool SPLIT> DEVICE void combine_columns(Block& c, u32 reach, u32 chosen) {
  const SquareRows u[2] = {load_rows<true, false>(shared().y, 0), load_rows<true, false>(shared().y, 1)};
  bool done[4];
  UNROLL for (int q = 0; q < 4; ++q) done[q] = chosen >> tile_column(q) & 1;
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) {
      constexpr int AT_ONCE = SPARE_REGISTERS < 96 ? 1 : 2;
      const TileHalves p = to_halves<SPLIT>(c[i]);
      UNROLL for (int top = 0; top < 2; top += AT_ONCE) {
        u32 hi[4][AT_ONCE], lo[4][AT_ONCE];
        UNROLL for (int k = 0; k < 4 * AT_ONCE; ++k) {
          hi[k % 4][k / 4] = transpose_block(p.hi[k % 4][top + k / 4]);
          if (SPLIT) lo[k % 4][k / 4] = transpose_block(p.lo[k % 4][top + k / 4]);
        }
        float4 d[2][AT_ONCE] = {};
        add_products<LO>(d, u, hi);
        if (SPLIT) add_products<HI>(d, u, lo);
        add_products<HI>(d, u, hi);
        UNROLL for (int k = 0; k < 4 * AT_ONCE; ++k) {
          const int q = k % 4, r = 2 * (top + k / 4);
          const float4 x = d[q / 2][k / 4];
          if (done[q]) c[i].x[q][r] = q % 2 ? x.z : x.x, c[i].x[q][r + 1] = q % 2 ? x.w : x.y;
        }
      }
    }
}

// Stores this warp's part of V^T V, and V itself: for the other tasks once it is `complete`, and for this one if
// columns are left. The columns from `end` on are no reflectors, but they are finite, and T will be zero there.
template <bool SPLIT>
DEVICE void store_v(const Block& c, const Job& job, const Task& task, u32 reach, int end, bool complete) {
  const u32 index = v_index(job, task.matrix, task.block);
  const bool needed_here = PANEL * task.block + end < job.n && end < PANEL;
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& below, TileHalves& v) {
    v = below = to_halves<SPLIT>(c[i]);
    if (i == 0 && task.in_diagonal_warp())
      UNROLL for (int q = 0; q < 4; ++q)
        UNROLL for (int s = 0; s < 2; ++s) {
          const int gap = tile_column(q) - 16 * warp_id() - tile_row(2 * s);
          const u32 mask = gap < 0 ? ~0u : gap == 0 ? 0xffff0000u : 0u;
          v.lo[q][s] = below.lo[q][s] &= mask;
          v.hi[q][s] = (below.hi[q][s] &= mask) | (u32(gap) < 2 ? V_ONE << 16 * gap : 0u);
        }
    if (again) return;
    if (complete) store_tile(job.v_hi[index + task.tile(i)], v.hi);
    if (complete && SPLIT) store_tile(job.v_lo[index + task.tile(i)], v.lo);
    if (needed_here) store_tile(shared().v[0][i][warp_id()], v.hi);
    if (needed_here && SPLIT) store_tile(shared().v[1][i][warp_id()], v.lo);
  });
}

// Whether the panel had nothing below its diagonal to begin with. It then needs no more passes, however
// ill-conditioned it is.
DEVICE bool is_triangular(const Pass& pass) {
  return pass.first == 0 && __all_sync(ALL_LANES, shared().total[lane_id()][lane_id()] == 0.f);
}

// The crew gives the new rows of R their signs and their true size, builds T, and publishes a complete panel.
template <bool SPLIT> DEVICE void finish_pass(const Job& job, const Task& task, Team& team, const Pass& pass, int end) {
  const int lane = lane_id(), row = 8 * warp_id() + (lane >> 2);
  Share products;
  sum_partials(products);
  team.sum(products, task.block);
  store_total(products);
  sync_warps<CREW>();
  const float tau = lane < end ? own_tau() : 0.f, restore = restoring_factor();
  const u32 live = __ballot_sync(ALL_LANES, tau != 0.f);
  // With nothing below the diagonal there is no reflection, as in LAPACK, so the row keeps its sign.
  const u32 flips = (shared().negated ^ ~live) >> warp_id();
  // Below the diagonal lies the F of separate.cuh.
  const u32 fresh = (ALL_LANES << pass.first & ALL_LANES >> (PANEL - 1 - lane)) >> warp_id();
  float* column = shared().own.r[warp_id()] + lane;
  UNROLL for (int k = 0; k < PANEL; k += CREW)
    column[PANEL * k] *= !(fresh >> k & 1) ? 1.f : flips >> k & 1 ? -restore : restore;
  const bool complete = end == pass.width || is_triangular(pass);
  if (complete && warp_id() == 2 && task.has_diagonal() && lane < pass.width)
    job.tau[i64(task.matrix) * min(job.m, job.n) + PANEL * task.block + lane] = tau;
  const RowQuarter t = triangle_row(row, tau);
  if (end < PANEL) t.store(shared().own.t, row, lane & 3);
  if (!complete) return;
  const u32 index = panel_index(job, task.matrix, task.member, task.block);
  t.store(job.t[index], row, lane & 3);
  sync_warps<CREW>();
  if (warp_id() == CREW - 1 && lane == 0)
    set_bits_release(job.status + index, READY | (live ? LIVE : 0) | (end == pass.width ? STORED_V<SPLIT> : 0));
}

// Rows [first, last) of the columns from `end` on are part of R now.
DEVICE void retire_rows(Tile& tile, int first, int last, int end) {
  const float restore = restoring_factor();
  UNROLL for (int q = 0; q < 4; ++q) {
    float mine = from_lane(restore, tile_column(q));
    UNROLL for (int r = 0; r < 4; ++r) {
      int row = 16 * warp_id() + tile_row(r);
      if (row < first || row >= last || tile_column(q) < max(end, row)) continue;
      shared().own.r[row][tile_column(q)] = tile.x[q][r] * mine;
      tile.x[q][r] = 0.f;
    }
  }
}

// Returns whether the next task's columns are on their way.
template <bool SPLIT> DEVICE bool factor_panel(Block& c, const Job& job, const Task& task, Team& team) {
  constexpr bool HURRIES = DRAFTS != 0;
  Pass pass = {0, min(PANEL, min(job.m, job.n) - PANEL * task.block)};
  bool takes_ticket = STAYS, staged = false;
  ROLLED while (pass.first < pass.width) {
    forget_addresses();
    u32 reach = task.reach(job, task.block);
    const int rounds = from_lane(shared().rounds, 0);
    int draft = HURRIES && pass.width - pass.first == PANEL && rounds < MOST_DRAFTS ? rounds : NO_DRAFT;
    gram_matrix<SPLIT>(c, job, task, reach, team, takes_ticket, draft);
    takes_ticket = false;
    if (boost_faint_columns(c, task, reach, pass)) continue;
    if (__any_sync(ALL_LANES, HURRIES && restoring_factor() == 0.f)) draft = NO_DRAFT;  // a draft has no stand-ins
    if (warp_id() == SERIAL_WARPS - 1) allow_growth(pass);
    if (draft != NO_DRAFT) set_status(job, task, HAS_DRAFT << draft | (SPLIT ? HAS_LO : 0));
    forget_addresses();
    // Looking out for a lost column saves time on a panel that must be separated, and costs some on any other.
    const bool wary = __all_sync(ALL_LANES, shared().care.wary);
    const bool sound = draft == NO_DRAFT ? factor_gram<false, HURRIES>(pass)
                       : wary            ? factor_gram<HURRIES, HURRIES>(pass)
                                         : factor_gram<HURRIES, false>(pass);
    forget_addresses();
    const int end = pass_end(pass, shared().care.pass_growth);
    if (sound && end == PANEL) answer(job, task, draft);
    else if (draft != NO_DRAFT) post_mark(job, task, draft, REFUSED);
    if (falls_short(pass, end)) {
      separate(c, job, task, pass);
      continue;
    }
    reach = task.reach(job, task.block);  // no register is free to keep it across factor_gram
    combine_columns<SPLIT>(c, reach, ALL_LANES >> (PANEL - end) & ALL_LANES << pass.first);
    forget_addresses();
    store_v<SPLIT>(c, job, task, reach, end, end == pass.width);
    __syncthreads();
    forget_addresses();
    if (warp_id() < CREW) finish_pass<SPLIT>(job, task, team, pass, end);
    else if (EAGER && end == pass.width) set_status(job, task, STORED_V<SPLIT>);
    if (end == PANEL || PANEL * task.block + end == job.n) {
      if (STAYS) stage_columns(job, WARPS > CREW ? CREW : 0), staged = true;
      if (EAGER) __syncthreads();  // stores would delay T
      break;
    }
    __syncthreads();
    forget_addresses();
    const int last = is_triangular(pass) ? pass.width : end;
    reflect<SPLIT>(c, {task.block, 0, reach}, team, Part{pass.first, end});
    if (task.in_diagonal_warp()) retire_rows(c[0], pass.first, last, end);
    pass.first = last;
  }
  if (from_lane(shared().rounds, 0)) undo_separation(pass.width);
  return staged;
}
