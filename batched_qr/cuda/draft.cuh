// A short cut for the chain of panels: the next tasks start on a panel while it is still being factored.
//
// Below its top, the Y of basis.cuh is the panel itself. That is its draft, and most of Y^T C can be summed from it.
// The top of Y follows with M, as the answer. An unsound panel answers with a refusal. It may offer another draft
// after each round of separate.cuh. If none is sound, V and T are awaited.
#pragma once
#include "basis.cuh"
#include "reflect.cuh"

constexpr int MOST_DRAFTS = 3, NO_DRAFT = -1;  // a panel numbers its drafts by the rounds before them

// An answer needs no fence, since no 16 bytes of it begin with either of these NaNs.
constexpr u32 AWAITED = 0xffffffffu, REFUSED = 0xfffffffeu;
constexpr int ANSWERERS = 32 * SERIAL_WARPS;
static_assert(!DRAFTS || MOST_DRAFTS * 2 * ANSWERERS * sizeof(uint4) == 24576, "blocked.py gives each panel this");

// The places are used again once the last reader has a panel of its own.
DEVICE uint4* answer_of(const Job& job, const Task& task, u32 panel, int draft, int thread) {
  const u32 member = TEAMS ? task.matrix * job.members + task.member : task.matrix;
  const u32 place = member * job.drafts + draft_place(job, panel);
  return job.answers + ((place * MOST_DRAFTS + draft) * 2 * ANSWERERS + thread);
}

DEVICE void post_answer(const Job& job, const Task& task, int draft, uint4 hi, uint4 lo) {
  uint4* to = answer_of(job, task, task.block, draft, thread_id());
  store_relaxed(to, hi), store_relaxed(to + ANSWERERS, lo);
}

DEVICE void post_mark(const Job& job, const Task& task, int draft, u32 mark) {
  if (warp_id() < SERIAL_WARPS) post_answer(job, task, draft, make_uint4(mark, 0, 0, 0), make_uint4(mark, 0, 0, 0));
}

// The crew posts the top of Y, and the next four warps M.
DEVICE void post_answer(const Job& job, const Task& task, int draft, const Piece& x) {
  post_answer(job, task, draft, make_uint4(x.hi[0], x.hi[1], x.hi[2], x.hi[3]),
              make_uint4(x.lo[0], x.lo[1], x.lo[2], x.lo[3]));
}

// The two tiles of the top of Y lie in t[0], with their low halves behind them.
DEVICE StoredTile* answered_top() { return reinterpret_cast<StoredTile*>(shared().t); }

// The warps behind the crew bring the top of Y, also to its place in `v`, and M to t[1]. Returns false for a refusal.
DEVICE bool await_answer(const Job& job, const Task& task, int panel, int draft) {
  const int warp = warp_id() - CREW;
  const uint4* from = answer_of(job, task, panel, draft, 32 * warp + lane_id());
  const u32 tile = 2 * panel - task.top, place = min(tile - task.shift, tile - task.shift + SPAN);
  uint4 hi, lo;
  do hi = load_relaxed(from), lo = load_relaxed(from + ANSWERERS);
  while (__any_sync(ALL_LANES, max(lo.x, hi.x) == AWAITED));
  if (warp < CREW) {
    const Piece piece = {{hi.x, hi.y, hi.z, hi.w}, {lo.x, lo.y, lo.z, lo.w}};
    store_top_piece(piece, warp, answered_top(), answered_top() + 2);
    if (tile < SPAN) store_top_piece(piece, warp, shared().v[0][0] + place, shared().v[1][0] + place);
  } else {
    const int at = StoredSquare::block(lane_id() & 3, warp - CREW) + (lane_id() & 28);
    *reinterpret_cast<uint4*>(shared().t[1].hi + at) = hi, *reinterpret_cast<uint4*>(shared().t[1].lo + at) = lo;
  }
  return hi.x != REFUSED;
}

// The warps that hold the top of C, in the tiles `tops`, lay it in `total`.
DEVICE void lay_out_top(const Block& c, u32 tops) {
  auto* rows = shared().total + 16 * (warp_id() & 1);
  UNROLL for (int i = 0; i < TILES; ++i)
    if (tops >> i & 1)
      UNROLL for (int r = 0; r < 4; ++r)
        *reinterpret_cast<float4*>(rows[tile_row(r)] + tile_column(0)) = copied(row_of(c[i], r));
}

// From Y^T C below the top, the crew leaves Z in `y`.
template <bool SPLIT> DEVICE void solve_draft(Share& x) {
  float4 sum[2][1] = {{make_float4(x[0], x[1], x[2], x[3])}, {make_float4(x[4], x[5], x[6], x[7])}};
  UNROLL for (int i = 0; i < 2; ++i) {
    TileHalves y, c;
    load_tile<false>(y.hi, reinterpret_cast<const uint4*>(answered_top() + i) + lane_id());
    load_tile<false>(y.lo, reinterpret_cast<const uint4*>(answered_top() + 2 + i) + lane_id());
    UNROLL for (int s = 0; s < 2; ++s) {
      const auto* rows = shared().total + (16 * i + tile_row(2 * s));
      to_halves<true>(rows[0][tile_column(warp_id())], rows[1][tile_column(warp_id())], c.hi[0][s], c.lo[0][s]);
    }
    add_inner<true>(sum, y, c, 0);
  }
  UNROLL for (int p = 0; p < 2; ++p)
    x[4 * p] = sum[p]->x, x[4 * p + 1] = sum[p]->y, x[4 * p + 2] = sum[p]->z, x[4 * p + 3] = sum[p]->w;
  multiply<true>(shared().t[1], x, 1 / V_SCALE);
  store_y<SPLIT>(x, -(SPLIT ? Z_SCALE : 1.f) / (T_SCALE * V_SCALE));
}

// Waits for the panel's first draft after `last`. Returns HAS_LO and the bits of such drafts, if any.
DEVICE u32 await_draft(const Job& job, const Task& task, int panel, int last) {
  const u32* word = job.status + panel_index(job, task.matrix, task.member, panel);
  const u32 later = (0 - HAS_DRAFT) << (last + 1);
  u32 status;
  do status = load_acquire(word);
  while (__any_sync(ALL_LANES, !(status & (later | HAS_V | READY))));
  return from_lane(status & (later | HAS_LO), 0);
}

// Returns false, and leaves the columns alone, if the panel has no sound draft.
template <bool SPLIT> DEVICE bool apply_draft(Block& c, const Job& job, const Task& task, Team& team, int panel) {
  forget_addresses();
  __syncthreads();
  lay_out_top(c, task.reach(job, panel) ^ task.reach(job, panel + 1));
  ROLLED for (int draft = NO_DRAFT;;) {
    forget_addresses();
    const u32 reach = task.reach(job, panel + 1), status = await_draft(job, task, panel, draft);
    draft = __ffs(status / HAS_DRAFT) - 1;
    if (warp_id() + lane_id() == 0) shared().care.wary = draft != 0;
    if (draft == NO_DRAFT) return false;
    Source::of(job, task, basis_index(job, task.matrix, panel), reach, status & HAS_LO ? reach : 0).fetch<SPLIT>(job);
    if (!SPLIT) commit_copies(), await_copies<0>(), __syncwarp();
    project<SPLIT>(c, pinned(own_rows(0)), reach);
    __syncthreads();
    Share b;
    if (warp_id() < CREW) sum_partials(b), team.sum(b, panel);
    team.spread<PANEL + 4>(shared().total, panel);
    if (!__all_sync(ALL_LANES, __syncthreads_and(warp_id() < CREW || await_answer(job, task, panel, draft)))) continue;
    if (warp_id() < CREW) solve_draft<SPLIT>(b);
    break;
  }
  forget_addresses();
  const u32 reach = task.reach(job, panel);
  __syncthreads();
  update<SPLIT>(c, pinned(own_rows(0)), reach, Nothing{});
  return true;
}
