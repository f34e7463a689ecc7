// Brings a task's columns into registers, measures them, and takes them out again.
#pragma once
#include "team.cuh"

// On their way in, the columns wait in `v`. The swizzle keeps the banks apart.
DEVICE float4* staged(int place, int row, int group) {
  return reinterpret_cast<float4*>(shared().v) + 128 * place + 8 * row + (group ^ (row & 6));
}

// This lane's part of row r of tile i.
DEVICE float4& staged_row(int i, int r) { return staged(warp_id(), tile_row(r), lane_id() >> 2)[128 * WARPS * i]; }

// Columns are copied in aligned groups of four where they can be. A `ragged` row starts inside a group and reaches
// into a ninth. That way is for the inner blocks only, so that nothing beyond a row's ends is read.
struct Rows {
  int first, width, height;  // the task's first column in A, the columns from there on, and A's rows
  const float* a;
  bool aligned, ragged;

  DEVICE Rows(const Job& job, const Task& task)
      : first(PANEL * task.block - border_of(job)), width(job.n - PANEL * task.block), height(job.m - border_of(job)),
        a(job.a + task.matrix * job.a_matrix + first * job.a_column),
        aligned(job.a_column == 1 && ((job.a_matrix | job.a_row | job.n | u64(job.a) >> 2) & 3) == 0),
        ragged(job.a_column == 1 && !aligned && task.block > 0 && width >= PANEL + 4) {}

  DEVICE bool has_column(int column) const { return column < width && (!MAY_HAVE_BORDER || first + column >= 0); }

  // How far into its first group a row starts. Rows four apart agree.
  DEVICE int offset(const Job& job, int row) const { return ((u32(u64(a)) >> 2) + row * u32(job.a_row)) & 3; }
};

// The ninth groups wait in `partial`, behind all else that shares it.
DEVICE float4* ninth(int place, int row) { return shared().partial[2][0][0] + 16 * place + row; }
static_assert(sizeof(Shared::desk) <= 8192 && sizeof(Shared::norms) <= 8192, "the ninths begin there");
static_assert(8192 + 16 * ROWS <= sizeof(Shared::partial), "each row has one");

// All warps start to copy the next task's columns. The crew, once done with `partial`, adds the ninths.
DEVICE void stage_columns(const Job& job) {
  const Task task = next_task();
  if (!task.exists(job)) return;
  const Rows source(job, task);
  const int lane = lane_id();
  const float* a = source.a;
  auto top_row = [&](int place) { return 16 * task.tile_at(place) - border_of(job); };
  if (source.ragged && warp_id() < CREW) {
    ROLLED for (int place = 2 * warp_id() + (lane >> 4); place < SPAN; place += 2 * CREW) {
      const int row = top_row(place) + (lane & 15);
      const float* from = a + row * job.a_row + (PANEL - source.offset(job, row));
      copy_async_or_zero(ninth(place, lane & 15), from, u32(row) < source.height);
    }
    commit_copies();
  }
  if (source.aligned || source.ragged) {
    const int group = lane & 7, down = lane >> 3, rows = source.has_column(4 * group) ? source.height : 0;
    a += 4 * group - source.offset(job, down);
    _Pragma("unroll 2") for (int place = warp_id(); place < SPAN; place += WARPS) {
      const int top = top_row(place) + down;
      const float* from = a + top * job.a_row;
      UNROLL for (int k = 0; k < 16; k += 4)
        copy_async_or_zero(staged(place, down + k % 8, group) + 8 * (k & 8), from + k * job.a_row, u32(top + k) < rows);
    }
  } else {
    // A float at a time: the lanes lie along a row, or along two columns.
    auto copy = [&](int row, int column, int down, int across) {
      const i64 step = down * job.a_row + across * job.a_column;
      ROLLED for (int place = warp_id(); place < SPAN; place += WARPS) {
        const int top = top_row(place), rows = top < 0 ? 0 : source.height - top;
        const float* from = a + (top + row) * job.a_row + column * job.a_column;
        UNROLL for (int k = 0; k < 16; ++k, from = settled(from + step)) {
          const int r = row + k * down, c = column + k * across;
          copy_async_or_zero(&staged(place, r, c >> 2)->x + (c & 3), from, r < rows && source.has_column(c));
        }
      }
    };
    if (job.a_column <= job.a_row) copy(0, lane, 1, 0);
    else copy(lane & 15, lane >> 4, 0, 2);
  }
  commit_copies();
}

// Asks for a task's columns in L2. That is coherent, so it may be done before the kernel ahead has ended.
DEVICE void prefetch_columns(const Job& job, const Task& task) {
  const int column = max(min(PANEL * task.block + 8 * (thread_id() & 3), job.n - 1) - border_of(job), 0);
  const float* a = job.a + task.matrix * job.a_matrix + column * job.a_column;
  ROLLED for (int row = thread_id() >> 2; row < job.m - border_of(job); row += THREADS / 4)
    prefetch(a + row * job.a_row);
}

// Moves this warp's ragged rows to the start of their places.
DEVICE void straighten(const Job& job, const Rows& source) {
  ROLLED for (int r = 0; r < 4; ++r) {
    const int group = (lane_id() >> 2) + 1, offset = source.offset(job, tile_row(r));
    const float4* from = group < 8 ? staged(warp_id(), tile_row(r), group) : ninth(warp_id(), tile_row(r));
    float x[TILES][5];
    UNROLL for (int i = 0; i < TILES; ++i, from += (group < 8 ? 128 : 16) * WARPS) {
      const float4 own = staged_row(i, r), more = *from;
      const float both[7] = {own.x, own.y, own.z, own.w, more.x, more.y, more.z};
      UNROLL for (int q = 0; q < 5; ++q) x[i][q] = offset & 2 ? both[q + 2] : both[q];
      UNROLL for (int q = 0; q < 4; ++q) x[i][q] = offset & 1 ? x[i][q + 1] : x[i][q];
    }
    __syncwarp();
    UNROLL for (int i = 0; i < TILES; ++i) staged_row(i, r) = make_float4(x[i][0], x[i][1], x[i][2], x[i][3]);
  }
}

DEVICE void load_columns(Block& c, const Job& job, const Task& task) {
  await_copies<0>();
  __syncthreads();
  if (const Rows source(job, task); source.ragged) straighten(job, source);
  UNROLL for (int k = 0; k < 4 * TILES; ++k) set_row(c[k % TILES], k / TILES, staged_row(k % TILES, k / TILES));
}

// Stores value(i) as tile i.
template <class Value> DEVICE void store_columns(const Job& job, const Task& task, Value value) {
  const int border = border_of(job), height = job.m - border;
  const u32 pitch = job.out_pitch >> 2;
  const u32 column = PANEL / 4 * task.block + (lane_id() >> 2) - border / 4;
  const u32 top = tile_row(0) - border, m = column < pitch ? height : 0;
  float4* out = reinterpret_cast<float4*>(job.out) + u64(task.matrix) * height * pitch + column;
  UNROLL for (int i = 0; i < TILES; ++i) {
    const Tile tile = value(i);
    UNROLL for (int r = 0; r < 4; ++r) {
      const u32 row = 16 * task.tile(i) + top + 8 * (r >> 1) + (r & 1);
      store_if(row < m, out + u64(row) * pitch, row_of(tile, r));
    }
  }
}

DEVICE void fill_columns(const Job& job, const Task& task, float value) {
  Tile tile;
  UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] = value;
  store_columns(job, task, [&](int) { return tile; });
}

// Multiplies each column by a power of two.
struct ColumnScales {
  Scale of[4];
  bool extreme;

  // `exponent` belongs to the column of this lane's number.
  DEVICE explicit ColumnScales(int exponent) : extreme(__any_sync(ALL_LANES, exponent < -126 || exponent > 126)) {
    UNROLL for (int q = 0; q < 4; ++q) of[q] = Scale::of(from_lane(exponent, tile_column(q)));
  }

  DEVICE void apply(Tile& tile) const {
    UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= of[k / 4].first;
    if (extreme)
      UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= of[k / 4].second;
  }
};

// The upper word of a double keeps its range and 20 bits, and sorts as an integer with NaN on top.
DEVICE u32 upper_word(double x) { return __double2hiint(x) & 0x7fffffff; }
DEVICE double from_upper_word(u32 word) { return __hiloint2double(word, 0); }
constexpr u32 INFINITE = 0x7ff00000;

// Over this warp's rows, the 1-norm and the squared 2-norm of the column of this lane's number.
template <bool SCALED> DEVICE double2 partial_norms(const Block& c) {
  float2 mine = {};
  int own_exponent = 0;
  UNROLL for (int q = 0; q < 4; ++q) {
    float largest = 0.f, sum = 0.f, squares = 0.f;
    if (SCALED) {
      UNROLL for (int k = 0; k < 4 * TILES; ++k) largest = fmaxf(largest, fabsf(c[k / 4].x[q][k % 4]));
      UNROLL for (int d = 1; d < 4; d *= 2) largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, d));
    }
    const int exponent = SCALED ? exponent_of(largest) : 0;
    UNROLL for (int k = 0; k < 4 * TILES; ++k) {
      const float x = SCALED ? c[k / 4].x[q][k % 4] * power_of_two(-exponent) : c[k / 4].x[q][k % 4];
      sum += fabsf(x), squares = fmaf(x, x, squares);
    }
    UNROLL for (int d = 1; d < 4; d *= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, d), squares += __shfl_xor_sync(ALL_LANES, squares, d);
    if ((lane_id() & 3) == q) mine = make_float2(sum, squares), own_exponent = exponent;
  }
  const double unit = from_upper_word((own_exponent + 1023) << 20);
  return make_double2(mine.x * unit, mine.y * unit * unit);
}

// The same over all rows, in the crew.
DEVICE double2 column_norms(Team& team) {
  double2 norms = {};
  UNROLL for (int warp = 0; warp < WARPS; ++warp)
    norms.x += shared().norms[warp][lane_id()].x, norms.y += shared().norms[warp][lane_id()].y;
  if (!team.alone()) {
    const Share words = {__uint_as_float(upper_word(norms.x)), __uint_as_float(upper_word(norms.y))};
    norms = double2{};
    team.trade(words, [&](const Share& other) {
      norms.x += from_upper_word(__float_as_uint(other[0])), norms.y += from_upper_word(__float_as_uint(other[1]));
    });
  }
  return norms;
}

// A first look at the norms of the blocks before a task's, which may still be zeros.
DEVICE u32 peek_norms(const Job& job, const Task& task) {
  if (warp_id() || !task.block) return 0;
  return load_relaxed(job.norms + u32(task.matrix * job.blocks + min(lane_id(), task.block - 1)));
}

// The 1-norm of the first `blocks` blocks of a matrix, as an upper word.
DEVICE u32 leading_norm(const Job& job, int matrix, int blocks, u32 word = 0) {
  u32 largest = 1;
  ROLLED for (int first = 0; first < blocks; first += 32) {
    const u32* mine = job.norms + u32(matrix * job.blocks + min(first + lane_id(), blocks - 1));
    while (__any_sync(ALL_LANES, word == 0)) word = load_relaxed(mine);
    largest = max(largest, word), word = 0;
  }
  return __reduce_max_sync(ALL_LANES, largest) - 1;
}

// Of doubles that may lie outside the range of a float, at the speed of floats. 0 / 0 is 0.
DEVICE float quotient(double a, double b) {
  const double scale = from_upper_word(0x7fe00000 - (upper_word(b) & INFINITE));
  return a == 0. ? 0.f : float(a * scale) * reciprocal(float(b * scale));
}

constexpr float FP16_SHARE = 12.f;  // of the tolerance, over dropping's. Dropping may have what FP16 leaves unused.
constexpr float TIGHT = 0.8f;  // of FP16's limit
constexpr float MOST_NOISE = 0x1p-10f;  // of a column's norm: two of FP16's roundings

// How much care a task's columns need. The tolerance is a multiple of the matrix's 1-norm, which is at least
// that of the columns up to these. An error of relative size e in these columns has a 1-norm of at most
// e sqrt(m) times their largest 2-norm. `risk` is the ratio of the two, so it errs on the safe side.
DEVICE void judge(double2 norms, const Job& job, const Task& task, u32 peeked) {
  const u32 own = __reduce_max_sync(ALL_LANES, upper_word(norms.x)), square = upper_word(norms.y);
  if (thread_id() == 0 && task.member == 0)
    store_relaxed(job.norms + i64(task.matrix) * job.blocks + task.block, own + 1);
  const u32 leading = max(own, leading_norm(job, task.matrix, task.block, peeked));
  const double norm = from_upper_word(leading);
  const float risk = sqrtf(job.m * quotient(norms.y, norm * norm));
  // Where a few entries make up a column, their roundings do not average out.
  const float spikiness = 1.f + fminf(4.f * quotient(norms.y, norms.x * norms.x), 0.6f);
  const bool negligible = own == 0 || __all_sync(ALL_LANES, risk < (1 + FP16_SHARE) * job.drop_limit);
  const bool split = !__all_sync(ALL_LANES, risk * spikiness < job.fp16_limit);
  const bool tight = !__all_sync(ALL_LANES, risk * spikiness < TIGHT * job.fp16_limit);
  const float largest = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(risk)));
  Care& care = shared().care;
  const int exponent = square ? NORM_EXPONENT - 1 - ((int(square >> 20) - 1023) >> 1) : 0;
  const float unused = 1.f - risk * spikiness * reciprocal(job.fp16_limit);
  const float noise = fminf(MOST_NOISE, (1.f + FP16_SHARE * unused) * job.drop_limit * reciprocal(risk));
  care.exponent[lane_id()] = exponent;
  care.noise[lane_id()] = noise * noise * float(from_upper_word(square + (u32(2 * exponent) << 20)));
  care.room[lane_id()] = square ? min(max(exponent_of(risk * reciprocal(job.drop_limit)) - 7, 0), MOST_ROOM) : 0;
  care.boost[lane_id()] = 0;
  if (lane_id()) return;
  if (!STAYS || task.block == 0) care.wary = false;  // or else gather_news sets it
  care.pass_growth = 0.f, care.lacks_ticket = true, shared().rounds = 0;
  care.finite = leading < INFINITE, care.negligible = negligible, care.split = split, care.tight = tight;
  care.growth = (split ? 4.f : 1.f) * job.growth_budget / largest;  // FP16 has left its share unused
}

// Fills in `care`. Once the columns have left `v`, all warps call meanwhile().
template <class Meanwhile>
DEVICE void assess(const Block& c, const Job& job, const Task& task, Team& team, u32 peeked, Meanwhile meanwhile) {
  double2 part = partial_norms<false>(c);
  const bool in_range = part.x == 0. || (part.x > 0x1p-45 && part.x < 0x1p60);  // or else squares were lost
  if (!__all_sync(ALL_LANES, in_range)) part = partial_norms<true>(c);
  shared().norms[warp_id()][lane_id()] = part;
  __syncthreads();
  meanwhile();
  if (warp_id() < (TEAMS ? CREW : 1)) {
    const double2 norms = column_norms(team);
    if (warp_id() == 0) judge(norms, job, task, peeked);
  }
  __syncthreads();
}
