// Applies a matrix's earlier panels to a task's columns, in order, as they are published.
#pragma once
#include "draft.cuh"
#include "reflect.cuh"

// All members of a team must choose the same panels, whenever they look. So the choice rests on what cannot change.
DEVICE bool comes_late(const Task& task, int panel) { return EAGER && panel == task.block - 1; }

// How many panels reach this member's rows.
DEVICE int earlier_panels(const Job& job, const Task& task) {
  return min(min(task.block, job.panels), (task.top + SPAN) / 2);
}

// The clerk looks at the panels from `base` on for all warps, and may wait until the first is ready.
DEVICE void gather_news(const Job& job, const Task& task, int base, bool waits) {
  const int count = earlier_panels(job, task), panel = min(base + lane_id(), count - 1);
  if (!is_clerk() || !count) return;
  const u32* word = job.status + panel_index(job, task.matrix, task.member, panel);
  const u32 live = comes_late(task, panel) ? HAS_V : LIVE;
  u32 status, ready;
  do status = load_acquire(word), ready = __ballot_sync(ALL_LANES, status & (READY | live));
  while (waits && !(ready & 1));
  const News news = {ready, __ballot_sync(ALL_LANES, status & live), __ballot_sync(ALL_LANES, status & HAS_LO)};
  if (lane_id() == 0) shared().news = news;
  if (STAYS && lane_id() == 31) shared().care.wary = status & SEPARATED;  // the last look is at the last panel
  if (BULK) order_fetches();
}

// Up to 32 panels from `base` on. The first `ready` are known, and bit i of `todo` asks for panel base + i.
struct Window {
  int base, size, ready;
  u32 todo, has_lo;

  DEVICE void read_news() {
    const News news = shared().news;
    const u32 waiting = from_lane(~news.ready, 0), unseen = ALL_LANES << ready;
    ready = min(waiting ? __ffs(waiting) - 1 : 32, size);
    todo |= from_lane(news.live, 0) & unseen & ALL_LANES >> (32 - ready), has_lo = from_lane(news.has_lo, 0);
  }
};

// The tiles in which this warp has only zeros, as it has far from a band. Looking pays only in the tallest tasks.
DEVICE u32 blank_tiles(const Block& c) {
  if (ROWS < 1024) return 0;
  u32 blank = 0;
  UNROLL for (int i = 0; i < TILES; ++i) {
    u32 bits = 0;
    UNROLL for (int k = 0; k < 16; ++k) bits |= __float_as_uint(c[i].x[k / 4][k % 4]);
    blank |= u32(bits << 1 == 0) << i;
  }
  return __reduce_and_sync(ALL_LANES, blank);
}

// Applies panels until none is known to be ready. Lane i holds the `reach` of the window's i-th.
// The `blank` tiles add nothing to W, so V is fetched for them only once there is an update.
// Stops at a panel that finds the columns quiet when the one before did not, and returns it. Otherwise returns -1.
template <bool SPLIT> DEVICE int apply_ready_panels(
    Block& c, const Job& job, const Task& task, Team& team, Window& window, u32 reach, u32 blank, u32& fetches,
    bool& quiet) {
  constexpr bool IN_BULK = BULK && !SPLIT;
  Reflectors next;
  Source source;
  auto source_of = [&](const Reflectors& v, u32 tiles) {
    const u32 lows = SPLIT ? lows_of(job, task, v.panel, tiles, window.has_lo >> (v.panel - window.base) & 1) : 0;
    return Source::of(job, task, v_index(job, task.matrix, v.panel), tiles, lows, SPLIT ? 0 : v.side);
  };
  auto choose_next = [&](int side) {
    const int i = __ffs(window.todo) - 1;
    next = {window.base + i, side, from_lane(reach, i)};
    window.todo &= window.todo - 1;
    const bool with_t = !comes_late(task, next.panel);
    if (IN_BULK) return fetch_in_bulk(job, task, next.panel, side, with_t);
    source = source_of(next, next.reach & ~blank);
    if (with_t && fetches_t()) fetch_t<SPLIT>(job, panel_index(job, task.matrix, task.member, next.panel), side);
    if (!SPLIT) source.fetch<false>(job), commit_copies();
  };
  choose_next(fetches & 1);
  if (SPLIT) source.fetch<true>(job);
  bool more;
  ROLLED do {
    const Reflectors v = {next.panel, int(fetches & 1), next.reach};
    more = window.todo;
    const bool runs_out = more && !(window.todo & (window.todo - 1)) && window.ready < window.size;
    const bool late = comes_late(task, v.panel), was_quiet = quiet;
    if (!SPLIT && more) choose_next(v.side ^ 1);
    if (IN_BULK) await_fetch(fetches);
    else if (!SPLIT) more ? await_copies<1>() : await_copies<0>(), __syncwarp();
    ++fetches;
    // Split operands leave no room to fetch ahead, so each tile takes the place of one that is done with.
    auto refill = [&](int i) {
      if (!SPLIT || !more) return;
      if (i == 0) choose_next(v.side ^ 1);
      __syncwarp(), source.fetch_tile<true>(job, i);
    };
    auto meanwhile = [&] {
      if (runs_out) gather_news(job, task, window.base, false);
      if (!late || !fetches_t()) return;
      const u32 index = panel_index(job, task.matrix, task.member, v.panel);
      while (__any_sync(ALL_LANES, !(load_acquire(job.status + index) & READY))) {}
      fetch_t<SPLIT>(job, index, v.side), commit_copies(), await_copies<0>();
      sync_warps<2 * CREW>();
    };
    const uint4* rows = rows_of<SPLIT>(v);
    quiet = find_z<SPLIT, false>(c, rows, {v.panel, v.side, v.reach & ~blank}, team, Whole{}, meanwhile, late);
    if (SPLIT && !quiet) {
      if (v.reach & blank) source_of(v, v.reach & blank).template fetch<true>(job), await_copies<0>(), __syncwarp();
      blank = 0;
    }
    update<SPLIT>(c, rows, SPLIT && quiet ? 0 : v.reach, refill);
    if (!SPLIT && quiet && !was_quiet) {
      if (IN_BULK && more) await_fetch(fetches++);
      return await_copies<0>(), v.panel;
    }
    if (runs_out) window.read_news();
  } while (more);
  return -1;
}

// Clears the rows that a panel reaches if they hold nothing but rounding noise, and returns whether it did.
DEVICE bool drop_noise(Block& c, const Job& job, const Task& task, Team& team, int panel) {
  const u32 reach = from_lane(task.reach(job, panel), 0);
  store_partial<false>(reach, [&](int i, bool, TileHalves& a, TileHalves& b) { a = b = to_halves<false>(c[i]); });
  __syncthreads();
  bool faint = true;
  if (warp_id() < CREW) {
    Share x;
    sum_partials(x);
    team.sum(x, panel);
    UNROLL for (int i = 0; i < 8; ++i)
      faint &= tile_column(i / 2) != share_column(i % 2) || x[i] <= shared().care.noise[share_column(i % 2)];
  }
  if (!__all_sync(ALL_LANES, __syncthreads_and(faint))) return false;
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) c[i] = {};
  return true;
}

// Applies the panels [first, count). The task's last `drafts` are taken one by one, as drafts if they can be.
// Returns false if the columns were used up on the way, as those that depend on earlier ones are.
template <bool SPLIT>
DEVICE bool apply_earlier_panels(Block& c, const Job& job, const Task& task, Team& team, int first, int count) {
  u32 fetches = 0;
  bool quiet = true;
  ROLLED for (int base = first, ready; base < count; base += ready) {
    const bool drafted = DRAFTS && base >= task.block - job.drafts;
    ready = 1;
    if (drafted && apply_draft<SPLIT>(c, job, task, team, base)) continue;
    const int end = drafted ? base + 1 : DRAFTS ? min(count, task.block - job.drafts) : count;
    const u32 reach = task.reach(job, min(base + lane_id(), end - 1)), blank = SPLIT ? blank_tiles(c) : 0;
    if (base || __all_sync(ALL_LANES, !(shared().news.ready & 1)))
      __syncthreads(), gather_news(job, task, base, true), __syncthreads();
    Window window = {base, min(end - base, 32)};
    window.read_news();
    const int stop =
        window.todo ? apply_ready_panels<SPLIT>(c, job, task, team, window, reach, blank, fetches, quiet) : -1;
    ready = window.ready;
    if (SPLIT || stop < 0) continue;
    if (drop_noise(c, job, task, team, stop)) return false;
    ready = stop + 1 - base;
  }
  return true;
}
