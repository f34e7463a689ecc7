// A short cut for the chain of panels. V and T take long to make, so the next tasks apply a panel's draft instead.
//
// With B = P^T C, the top of Q^T C is R^-T B, and the rows below it are those of C - P Z, where
// Z = (top of P - R)^-1 (top of C - R^-T B). The draft is P itself, so B is summed while P is still being factored.
// The two inverses follow as its answer. An ill-conditioned panel answers with a refusal. It may offer another draft
// after each round of separate.cuh. If none is sound, V and T are awaited.
#pragma once
#include "gram.cuh"
#include "reflect.cuh"

constexpr int MOST_DRAFTS = 3, NO_DRAFT = -1;  // a panel numbers its drafts by the rounds before them
constexpr float ANSWER_SCALE = 0x1p15f;  // of inverses whose entries are at most the root of 8 MOST_STRAIN / FAINT
constexpr float Z_SCALE = 8.f;  // when it is split

// An answer needs no fence, since no 16 bytes of it begin with either of these NaNs.
constexpr u32 AWAITED = 0xffffffffu, REFUSED = 0xfffffffeu;
constexpr int ANSWERERS = 32 * SERIAL_WARPS;
static_assert(!DRAFTS || MOST_DRAFTS * 2 * ANSWERERS * sizeof(uint4) == 24576, "blocked.py gives each panel this");

// The places are used again once the last reader has a panel of its own. A draft also takes the place of a refused one.
DEVICE u32 draft_index(const Job& job, u32 matrix, u32 panel) {
  return (matrix + 1) * job.v_tiles - (1 + panel % max(DRAFTS, 1)) * job.tiles;
}

DEVICE uint4* answer_of(const Job& job, const Task& task, u32 panel, int draft, int thread) {
  const u32 member = TEAMS ? task.matrix * job.members + task.member : task.matrix;
  return job.answers + (((member * DRAFTS + panel % max(DRAFTS, 1)) * MOST_DRAFTS + draft) * 2 * ANSWERERS + thread);
}

template <bool SPLIT> DEVICE void store_draft(const Job& job, const Task& task, int i, const TileHalves& p) {
  const u32 index = draft_index(job, task.matrix, task.block) + task.tile(i);
  store_tile(job.v_hi[index], p.hi);
  if (SPLIT) store_tile(job.v_lo[index], p.lo);
}

DEVICE void post_answer(const Job& job, const Task& task, int draft, uint4 hi, uint4 lo) {
  uint4* to = answer_of(job, task, task.block, draft, thread_id());
  store_relaxed(to, hi), store_relaxed(to + ANSWERERS, lo);
}

DEVICE void post_mark(const Job& job, const Task& task, int draft, u32 mark) {
  if (warp_id() < SERIAL_WARPS) post_answer(job, task, draft, make_uint4(mark, 0, 0, 0), make_uint4(mark, 0, 0, 0));
}

// Posts the inverses that gram.cuh has left, with the signs of R's rows.
DEVICE void answer(const Job& job, const Task& task, int draft) {
  if (warp_id() >= SERIAL_WARPS) return;
  const u32 negated = warp_id() < CREW ? shared().negated >> warp_id() : 0;
  float x[STEPS];
  UNROLL for (int k = 0; k < STEPS; ++k) x[k] = own_inverse(k) * (negated >> CREW * k & 1 ? -ANSWER_SCALE : ANSWER_SCALE);
  const RowQuarter q(x);
  post_answer(job, task, draft, make_uint4(q.hi[0], q.hi[1], q.hi[2], q.hi[3]),
              make_uint4(q.lo[0], q.lo[1], q.lo[2], q.lo[3]));
}

// The warps behind the crew bring the inverses to t[0] and t[1]. Returns false for a refusal.
DEVICE bool await_answer(const Job& job, const Task& task, int panel, int draft) {
  const int warp = warp_id() - CREW;
  const uint4* from = answer_of(job, task, panel, draft, 32 * warp + lane_id());
  uint4 hi, lo;
  do hi = load_relaxed(from), lo = load_relaxed(from + ANSWERERS);
  while (__any_sync(ALL_LANES, max(lo.x, hi.x) == AWAITED));
  StoredSquare& to = shared().t[warp / CREW];
  const int at = StoredSquare::block(lane_id() & 3, warp % CREW) + (lane_id() & 28);
  *reinterpret_cast<uint4*>(to.hi + at) = hi, *reinterpret_cast<uint4*>(to.lo + at) = lo;
  return hi.x != REFUSED;
}

// The top of C lies in `total`: as a crew thread's share, and as a row of a tile.
DEVICE float& top_entry(int i) { return shared().total[tile_column(i / 2)][share_column(i % 2)]; }
DEVICE float4& top_row(int tile, int r) {
  return *reinterpret_cast<float4*>(shared().total[16 * (tile & 1) + tile_row(r)] + tile_column(0));
}

// Gives every member the top of C, which is in the tiles `tops` of one.
template <bool SPLIT> DEVICE void spread_top(const Block& c, const Job& job, Team& team, int panel, u32 tops) {
  __syncthreads();
  UNROLL for (int i = 0; i < TILES; ++i)
    if (tops >> i & 1) {
      const Tile seen = rounded<SPLIT>(c[i]);
      UNROLL for (int r = 0; r < 4; ++r) top_row(warp_id(), r) = row_of(seen, r);
    }
  if (!TEAMS) return;
  __syncthreads();
  if (warp_id() >= CREW) return;
  Share top;
  UNROLL for (int i = 0; i < 8; ++i) top[i] = team.member == lowest_member(job, panel) ? top_entry(i) : 0.f;
  team.sum(top, panel);
  UNROLL for (int i = 0; i < 8; ++i) top_entry(i) = top[i];
}

// From B and the top of C, the crew leaves the new top in `total`, and -Z in `y`.
template <bool SPLIT> DEVICE void solve_draft(Share& x) {
  multiply<true>(shared().t[0], x, 1 / V_SCALE);
  UNROLL for (int i = 0; i < 8; ++i) {
    const float r = x[i] * (V_SCALE / ANSWER_SCALE);
    x[i] = top_entry(i) - r, top_entry(i) = r;
  }
  multiply<true>(shared().t[1], x, 1.f);
  store_y<SPLIT>(x, (SPLIT ? Z_SCALE : 1.f) / ANSWER_SCALE);
}

// Waits for the panel's first draft after `last`. Returns HAS_LO and the bits of such drafts, if any.
DEVICE u32 await_draft(const Job& job, const Task& task, int panel, int last) {
  const u32 *word = job.status + panel_index(job, task.matrix, task.member, panel), later = (0 - HAS_DRAFT) << (last + 1);
  u32 status;
  do status = load_acquire(word);
  while (__any_sync(ALL_LANES, !(status & (later | HAS_V | READY))));
  return from_lane(status & (later | HAS_LO), 0);
}

// Returns false, and leaves the columns alone, if the panel has no sound draft.
template <bool SPLIT> DEVICE bool apply_draft(Block& c, const Job& job, const Task& task, Team& team, int panel) {
  forget_addresses();
  spread_top<SPLIT>(c, job, team, panel, task.reach(job, panel) ^ task.reach(job, panel + 1));
  ROLLED for (int draft = NO_DRAFT;;) {
    forget_addresses();
    const u32 reach = task.reach(job, panel), status = await_draft(job, task, panel, draft);
    draft = __ffs(status / HAS_DRAFT) - 1;
    if (thread_id() == 0) shared().care.wary = draft != 0;
    if (draft == NO_DRAFT) return false;
    Source::of(job, task, draft_index(job, task.matrix, panel), reach, status & HAS_LO).fetch<SPLIT>(job);
    if (!SPLIT) commit_copies(), await_copies<0>(), __syncwarp();
    project<SPLIT>(c, pinned(own_rows(0)), reach);
    __syncthreads();
    Share b;
    if (warp_id() < CREW) sum_partials(b), team.sum(b, panel);
    if (!__all_sync(ALL_LANES, __syncthreads_and(warp_id() < CREW || await_answer(job, task, panel, draft)))) continue;
    if (warp_id() < CREW) solve_draft<SPLIT>(b);
    break;
  }
  forget_addresses();
  const u32 below = task.reach(job, panel + 1), tops = task.reach(job, panel) ^ below;
  __syncthreads();
  update<SPLIT>(c, pinned(own_rows(0)), below, 1 / Z_SCALE, Nothing{});
  UNROLL for (int i = 0; i < TILES; ++i)
    if (tops >> i & 1)
      UNROLL for (int r = 0; r < 4; ++r) set_row(c[i], r, copied(top_row(warp_id(), r)));
  return true;
}
