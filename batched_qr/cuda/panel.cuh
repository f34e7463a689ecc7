// Factors a task's own columns, from the diagonal down, in passes over their Gram matrix.
//
// A well-conditioned panel takes one pass. If it is even sound, it is published as in basis.cuh, and otherwise as V
// and T. In an ill-conditioned panel the pass ends early, its reflectors are applied to the other columns, and the
// next pass goes on from there. A pass of one column is plain Householder, so every pass advances. Finished rows move
// out to `own.r`, and finished columns hold V_SCALE V.
#pragma once
#include "boost.cuh"
#include "columns.cuh"
#include "draft.cuh"
#include "gram.cuh"
#include "reflect.cuh"
#include "reflectors.cuh"
#include "separate.cuh"

// After a barrier, the last warp publishes what all have stored.
DEVICE void set_status(const Job& job, const Task& task, u32 bits) {
  if (warp_id() == WARPS - 1 && lane_id() == 0)
    set_bits_release(job.status + panel_index(job, task.matrix, task.member, task.block), bits);
}

// Which draft the pass offers, if any.
DEVICE int draft_of(const Pass& pass) {
  const int rounds = from_lane(shared().rounds, 0);
  return DRAFTS && pass.is_whole() && rounds < MOST_DRAFTS ? rounds : NO_DRAFT;
}

// Leaves P^T P in `total`, and the top of P in `own.top`. The clerk has time here to take a ticket.
template <bool SPLIT>
DEVICE void gram_matrix(const Block& c, const Job& job, const Task& task, u32 reach, Team& team, const Pass& pass) {
  const bool takes_ticket = STAYS && is_clerk() && __all_sync(ALL_LANES, shared().care.lacks_ticket);
  const u32 ticket = takes_ticket ? take_ticket(job) : 0;
  if (task.in_diagonal_warp()) {
    const Tile seen = rounded<SPLIT>(c[0]);
    UNROLL for (int r = 0; r < 4; ++r)
      *reinterpret_cast<float4*>(shared().own.top[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(seen, r);
  }
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& a, TileHalves& b) {
    a = b = to_halves<SPLIT>(c[i]);
    if (STORED_AHEAD<SPLIT> && has_basis(job, pass) && !again) store_basis<SPLIT>(job, task, i, a);
  });
  if (const int draft = draft_of(pass); draft != NO_DRAFT) post_mark(job, task, draft, AWAITED);
  __syncthreads();
  if (takes_ticket && lane_id() == 0) shared().care.lacks_ticket = false;
  if (takes_ticket) announce(job, ticket);
  if (warp_id() < CREW) {
    Share x;
    sum_partials(x);
    team.sum(x, task.block);
    store_total(x);
  }
  team.spread<PANEL>(shared().own.top, task.block);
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

// Returns the square of this thread's strain. A thread block with few warps gives them both jobs.
template <bool WARY> DEVICE float solve(const Pass& pass) {
  if (warp_id() < CREW) cholesky<WARY>(pass, true, WARY && may_separate(pass) ? pass.width - FEW_COLUMNS : 0);
  return u32(warp_id() - (SERIAL_WARPS - CREW)) < CREW ? lower_upper<WARY>(pass) : 0.f;
}

// Returns whether the panel is sound.
DEVICE bool factor_gram(const Job& job, const Task& task, const Pass& pass) {
  // Looking out for a lost column saves time on a panel that must be separated, and costs some on any other.
  const float strain = __all_sync(ALL_LANES, shared().care.wary) ? solve<true>(pass) : solve<false>(pass);
  forget_addresses();
  const float allowed = allowed_strain(job, task);
  const bool fits = DRAFTS || shared().total[lane_id()][lane_id()] >= least_square(job, task);  // see boost_columns
  const bool is_tame = __all_sync(ALL_LANES, __syncthreads_and(fits && strain <= allowed * allowed));
  return is_tame && has_basis(job, pass) && has_sound_taus(job);
}

// Stores what the other tasks still lack of a sound panel, and its tau.
DEVICE void publish_basis(const Job& job, const Task& task, int draft) {
  if (warp_id() >= SERIAL_WARPS) return;
  const u32 negated = negated_rows();
  if (warp_id() < CREW) {
    const Piece piece = top_piece(negated);
    if (draft != NO_DRAFT) post_answer(job, task, draft, piece);
    const u32 index = v_index(job, task.matrix, task.block) + 2 * task.block;
    if (task.has_diagonal()) store_top_piece(piece, warp_id(), job.v_hi + index, job.v_lo + index);
  }
  if (warp_id() >= SERIAL_WARPS - CREW) {
    const RowQuarter piece = kernel_piece<false>();
    if (draft != NO_DRAFT) post_answer(job, task, draft, piece);
    const u32 index = panel_index(job, task.matrix, task.member, task.block);
    piece.store(*t_of<true>(job, index), lane_id(), warp_id() % CREW);
    kernel_piece<true>(own_amends(negated)).store(*t_of<false>(job, index), lane_id(), warp_id() % CREW);
  }
  if (warp_id() == 0) store_tau(job, task, refined_reciprocal(inverse_tau()));
}

// Sums the Gram matrix until no column is faint. The panel is then offered as a draft, if it can be.
template <bool SPLIT> DEVICE void begin_pass(Block& c, const Job& job, Task& task, Team& team, const Pass& pass) {
  Boosted boosted;
  u32 reach;
  ROLLED do {
    task.forget();
    reach = task.reach(job, task.block);
    gram_matrix<SPLIT>(c, job, task, reach, team, pass);
    boosted = boost_columns(c, job, task, reach, pass);
  } while (boosted == Boosted::SUM_AGAIN);
  if (STORED_AHEAD<SPLIT> && boosted == Boosted::ENTERED && has_basis(job, pass))
    store_basis<SPLIT>(c, job, task, reach);
  if (const int draft = draft_of(pass); draft != NO_DRAFT)
    set_status(job, task, HAS_DRAFT << draft | (SPLIT ? HAS_LO : 0));
}

// Publishes Y and M. V is made only for H.
template <bool SPLIT> DEVICE void end_sound_panel(Block& c, const Job& job, const Task& task) {
  if (!STORED_AHEAD<SPLIT>) store_basis<SPLIT>(c, job, task, task.reach(job, task.block + 1));
  publish_basis(job, task, draft_of({0, PANEL}));
  if (inverts()) invert_upper();
  __syncthreads();
  forget_addresses();
  set_status(job, task, READY | LIVE | STORED_V<SPLIT>);
  if (warp_id() < CREW) finish_rows(0, shared().negated), sync_warps<CREW>();
  combine_columns<SPLIT>(c, task.reach(job, task.block), ALL_LANES);
}

// Makes V and T for as many columns as the growth allows, or else separates them. Returns whether the panel is done.
template <bool SPLIT>
DEVICE bool end_pass(Block& c, const Job& job, const Task& task, Team& team, Pass& pass, bool sound) {
  const int draft = draft_of(pass);
  if (draft != NO_DRAFT && !sound) post_mark(job, task, draft, REFUSED);
  if (inverts()) invert_upper();
  if (warp_id() == SERIAL_WARPS - 1) allow_growth(pass);
  __syncthreads();
  forget_addresses();
  const int end = pass_end(pass, shared().care.pass_growth);
  if (draft != NO_DRAFT && sound) {
    if (end < PANEL) post_mark(job, task, draft, REFUSED);
    else if (warp_id() < CREW) post_answer(job, task, draft, top_piece(negated_rows()));
    else if (warp_id() < SERIAL_WARPS) post_answer(job, task, draft, kernel_piece<false>());
    __syncthreads();
  }
  if (falls_short(pass, end)) return separate(c, job, task, pass), false;
  const u32 reach = task.reach(job, task.block);
  combine_columns<SPLIT>(c, reach, ALL_LANES >> (PANEL - end) & ALL_LANES << pass.first);
  forget_addresses();
  store_v<SPLIT>(c, job, task, reach, end, end == pass.width);
  __syncthreads();
  forget_addresses();
  if (warp_id() < CREW) finish_pass<SPLIT>(job, task, team, pass, end);
  else if (EAGER && end == pass.width) set_status(job, task, STORED_V<SPLIT>);
  if (end == PANEL || PANEL * task.block + end == job.n) {
    if (EAGER) __syncthreads();  // stores would delay T
    return true;
  }
  __syncthreads();
  forget_addresses();
  const int last = is_triangular(pass) ? pass.width : end;
  reflect<SPLIT>(c, {task.block, 0, reach}, team, Part{pass.first, end});
  if (task.in_diagonal_warp()) retire_rows(c[0], pass.first, last, end);
  pass.first = last;
  if (STAYS && last == pass.width) __syncthreads();
  return last == pass.width;
}

// In a thread block that STAYS, this takes the next ticket, and leaves `v` free for that task's columns.
template <bool SPLIT> DEVICE void factor_panel(Block& c, const Job& job, Task& task, Team& team) {
  Pass pass = {0, min(PANEL, min(job.m, job.n) - PANEL * task.block)};
  ROLLED for (bool done = false; !done;) {
    begin_pass<SPLIT>(c, job, task, team, pass);
    task.forget();
    const bool sound = factor_gram(job, task, pass);
    forget_addresses();
    if ((done = sound && !job.needs_v)) end_sound_panel<SPLIT>(c, job, task);
    else if ((done = end_pass<SPLIT>(c, job, task, team, pass, sound))) {
      forget_addresses();
      const u32 reach = task.reach(job, task.block);
      UNROLL for (int i = 0; i < TILES; ++i)
        if (reach >> i & 1) c[i] = rounded<SPLIT>(c[i]);  // T belongs to V as it was rounded
    }
  }
  if (from_lane(shared().rounds, 0)) undo_separation(pass.width);
}
