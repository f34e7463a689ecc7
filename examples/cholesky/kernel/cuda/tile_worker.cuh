// The eight warps that do the arithmetic. Warp p has row p of blocks, in the tile to solve and in the tile to factor.
#pragma once
#include "tile_rows.cuh"

// X with X L^T = S. The attempt may use an inverse, because it measures what comes of that.
DEVICE Operand solve_block(const Block& negated, const Pivots& pivots) {
#if SPLIT
  return Operand::of(pivots.columns.solve(negated));
#else
  return Operand::of(plus_product(Block{}, Operand::of(negated), pivots.negated_inverse.load<true>()));
#endif
}

struct Worker : Rows {
  Turn& turn;
  int& factored;  // how many tiles this thread block has factored
  const int p = warp_id();

  Block under[BLOCKS];  // of the tile to solve
  // Of the tile to factor. To even out the work, each warp but the first sums the products for four blocks of its
  // row: the first, and the three before the diagonal, counted round. One above the diagonal stands for its mirror image.
  Block diagonal, around[BLOCKS / 2];
  DEVICE int column_of(int i) const { return i == 0 ? 0 : p > i ? p - i : p - i + BLOCKS - 1; }

  DEVICE void fetch_diagonal_tile() {
    diagonal = load_diagonal();
    ROLLED for (int b = 0; b < p; ++b) fetch(shared().cell(p, b).unsolved, TILE * task.row + SIDE * b);
    commit_copies();
  }

  // Every block starts from A, and takes its products in the order of the columns. So equal entries get equal
  // rounding errors, and a matrix of equal correlations stays definite about as long as in plain FP32.
  DEVICE void take_diagonal_tile() {
    const int left = TILE * task.row;
    diagonal = scaled(diagonal, first);
    await_copies<0>();
    ROLLED for (int b = 0; b < p; ++b) {
      StoredFloats& block = shared().cell(p, b).unsolved;
      block.store(scaled(block.load(), left + SIDE * b));
    }
    meet_at(ALL_WORKERS, WORKERS);
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i) {
      if (p == 0) around[i] = {};
      else if (p > i) around[i] = shared().cell(p, column_of(i)).unsolved.load();
      else around[i] = shared().cell(column_of(i), p).unsolved.load_transposed();
    }
    if (PANELS && job.first) {
      add_product(diagonal, first);
      UNROLL for (int i = 0; i < BLOCKS / 2; ++i) add_product(around[i], left + SIDE * column_of(i));
    }
  }

  DEVICE void put_diagonal_tile_back() {
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i) {
      if (p > i) shared().cell(p, column_of(i)).unsolved.store(around[i]);
      else shared().cell(column_of(i), p).unsolved.store_transposed(around[i]);
    }
  }

  DEVICE void take_tile_under() {
    const int left = TILE * task.column;
    UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = load(left + SIDE * b);
    store_zeros(task.column, 0);
    UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = scaled(under[b], left + SIDE * b);
    if (PANELS && job.first) UNROLL for (int b = 0; b < BLOCKS; ++b) add_product(under[b], left + SIDE * b);
  }

  DEVICE const Stage& take_stage() {
    shared().full[turn.stage].await(turn.round);
    return shared().stages[turn.stage];
  }

  DEVICE void release_stage() { order_loads(), shared().empty[turn.stage].arrive(), turn.advance(); }

  DEVICE void update_around(const Operand& own, const Slab& slab) {
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i)
      around[i] = plus_product(around[i], own, slab.block[column_of(i)].load());
  }

  template <bool FACTORS> DEVICE void apply_earlier_columns() {
    ROLLED for (int slab = BLOCKS * job.first; slab < BLOCKS * task.column; slab += DEPTH) {
      const auto& slabs = take_stage().slabs;
      UNROLL for (int d = 0; d < DEPTH; ++d) {
        const Operand own = slabs.left[d].block[p].load();
        UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = plus_product(under[b], own, slabs.top[d].block[b].load());
        if (FACTORS) diagonal = plus_product(diagonal, own, own), update_around(own, slabs.left[d]);
      }
      release_stage();
    }
  }

  // Right-looking, 16 columns at a time, as the packets of the diagonal tile above arrive.
  template <bool FACTORS> DEVICE void solve_tile() {
    Slab* published = task.slabs(job, task.row) + BLOCKS * task.column;
    UNROLL for (int step = 0; step < BLOCKS; ++step) {
      const Packet& packet = take_stage().packet;
      const Operand x = solve_block(under[step], packet.pivots);
      if (FACTORS) shared().solved[step & 1].block[p].store(x), diagonal = plus_product(diagonal, x, x);
      published[step].block[p].store(x);
      if (step & 1) desk.stored[step / 2].arrive();
      if (PANELS && !FACTORS && task.row >= job.last) store_halves(TILE * task.column + SIDE * step, x.part[0]);
      UNROLL for (int b = step + 1; b < BLOCKS; ++b) under[b] = plus_product(under[b], x, packet.below[b - step - 1].load());
      finish(under[step], x, packet.pivots, false, step);
      release_stage();
      if (FACTORS && step + 1 == BLOCKS && p == 0) pass_at(ALL_WORKERS, WORKERS);  // its pivots are due
      else if (FACTORS) meet_at(ALL_WORKERS, WORKERS), update_around(x, shared().solved[step & 1]);
    }
  }

  // Left-looking. A warp solves its blocks left of the diagonal as their pivots appear, and then makes the next pivots.
  // Its last block is finished after that, as all the others wait for those.
  DEVICE void factor_tile() {
    Shared& s = shared();
    Packet* published = task.packets(job, task.row);
    Operand x;
    Block negated;
    if (p > 0) {
      negated = s.cell(p, 0).unsolved.load();
      ROLLED for (int step = 0;; ++step) {
        meet_at(PIVOTS_READY, BLOCKS - step);
        x = solve_block(negated, s.pivots[step]);
        diagonal = plus_product(diagonal, x, x);
        s.cell(p, step).solved.store(x), published[step].below[p - step - 1].store(x);
        s.column_solved[step].arrive();
        if (step + 1 == p) break;
        Block next = s.cell(p, step + 1).unsolved.load();
        ROLLED for (int j = 0; j < step; ++j)
          next = plus_product(next, s.cell(p, j).solved.load(), s.cell(step + 1, j).solved.load());
        s.column_solved[step].await(factored);
        next = plus_product(next, x, s.cell(step + 1, step).solved.load());
        finish(negated, x, s.pivots[step], true, step);
        negated = next;
      }
    }
    make_pivots(s.pivots[p], published[p].pivots);
    const Rounded<2> factor = s.pivots[p].diagonal.load<false>();
    store(first, factor.value());
    if (p > 0) finish(negated, x, s.pivots[p - 1], true, p - 1);
    count_along(plus_product(diagonal, factor, factor));
    if (WHOLE || first + SIDE < job.n) store_zeros(task.row, SIDE * (p + 1));
    ++factored;
  }

  DEVICE void make_pivots(Pivots& own, Pivots& published) {
    Shared& s = shared();
    float row[SIDE];
    s.board.to_rows(row, diagonal);
#if SPLIT
    const float least_pivot = own.columns.factor(row);
    pass_at(PIVOTS_READY, BLOCKS - p);
    own.columns.copy_to(published.columns);
#else
    const float least_pivot = eliminate(row, s.board);
    own.negated_inverse.store(lane_id() >= SIDE, row);
    pass_at(PIVOTS_READY, BLOCKS - p);
    published.negated_inverse.store(lane_id() >= SIDE, row);
#endif
    tidy(row, least_pivot);
    published.diagonal.store(lane_id() < SIDE, row), own.diagonal.store(lane_id() < SIDE, row);
    if (p > 0) s.column_solved[p - 1].await(factored);
    s.column_solved[p].arrive();
    if (p == BLOCKS - 3) s.nearly_factored.arrive();
    s.column_solved[p].await(factored);
    if (task.row + 1 < job.tiles) raise_counter(task.progress(job, task.row), BLOCKS * task.row + p + 1);
  }

  template <bool FACTORS> DEVICE void work() {
    const bool solves = !FACTORS || task.solves();
    if (FACTORS) fetch_diagonal_tile();
    if (solves) take_tile_under();
    if (FACTORS) take_diagonal_tile();
#if !SPLIT
    report(desk.norms, norms);
#endif
    if (solves) apply_earlier_columns<FACTORS>(), solve_tile<FACTORS>();
    if (FACTORS && p > 0) put_diagonal_tile_back();
    if (FACTORS) factor_tile();
#if !SPLIT
    report(desk.rows, residuals);
#endif
    desk.done.arrive();
    if (FACTORS) meet_at(ALL_WORKERS, WORKERS);
  }
};

DEVICE void run_worker(const BlockedJob& job) {
  Turn turn;
  for (int count = 0, factored = 0;; ++count) {
    Desk& desk = shared().desks[count & 1];
    desk.ready.await(count / 2);
    // After a shuffle the compiler knows that all lanes agree, and keeps these out of the lanes' own registers.
    const Task task = {from_lane(desk.task.matrix, 0), from_lane(desk.task.row, 0), from_lane(desk.task.column, 0)};
    if (!task.exists()) return;
    Worker worker{{job, desk, task}, turn, factored};
    if (task.factors(job)) worker.work<true>();
    else worker.work<false>();
  }
}
