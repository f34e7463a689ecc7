// Each column that depends on its neighbours would end a pass. So an ill-conditioned panel P is separated first, by
// rounds of shifted CholeskyQR (Fukaya et al., SIAM J. Sci. Comput. 42, 2020). A round replaces P by P S^-1, where
// S^T S is P^T P with a slightly larger diagonal. That leaves Q as it is, and divides the condition number by up to
// 256. The division by S is a substitution, which is backward stable however ill-conditioned S is.
//
// No number of rounds would part columns that are exact copies, or whose roundings are alike. So the first round also
// dithers each column, by as much as may be dropped of it, and at least by one rounding.
//
// The panel as it came is the present one times an upper triangular F, so R is multiplied by F at the end.
#pragma once
#include "boost.cuh"
#include "columns.cuh"

constexpr float SHIFT = 0x1p-16f;  // of the diagonal: more than the Gram matrix's rounding errors
constexpr int MOST_ROUNDS = 4;  // FP32 holds little that is worse than 256^3
constexpr float SEPARATED_NORM = 0.8f * (1 << NORM_EXPONENT);  // so what the shift leaves of a copy is not FAINT
constexpr int FEW_COLUMNS = 2;  // these are left to further passes
constexpr float CLEAR = 0.98f;  // the share of a squared norm that the earlier columns leave
constexpr float LEAST_DITHER = 0x1p-24f * STAND_IN;  // a norm, before any boost
constexpr float MOST_DITHER = 0x1p-9f;  // of what is left of a column: under the root of SHIFT, so S still fits
constexpr u32 MIXER = 0x9e3779b1u;

// F waits below the diagonal of `own.r`, turned by half a circle.
DEVICE float& kept(int row, int column) { return shared().own.r[PANEL - row][PANEL - 1 - column]; }

// A triangular panel needs only one pass, so one that begins like it gets that chance.
DEVICE bool may_separate(const Pass& pass) {
  const int rounds = shared().rounds;
  const float corner = shared().own.top[0][0];
  const bool flat = pass.first == 0 && shared().total[0][0] < (1 + 2 * SHIFT) * corner * corner;
  const bool goes_on = (rounds < MOST_ROUNDS) & (shared().separated_at == pass.first);
  return rounds ? goes_on : !flat;
}

// Whether the panel had better be separated than have a pass end here. A round costs about as much as a pass, and
// mends all columns at once. It cannot help a column that is clear of the earlier ones already.
DEVICE bool falls_short(const Pass& pass, int end) {
  if (pass.width - end <= FEW_COLUMNS || __all_sync(ALL_LANES, !may_separate(pass))) return false;
  const float pivot = shared().own.r[end][end], growth = shared().total[end][PANEL];
  return __all_sync(ALL_LANES, !(pivot * pivot > CLEAR * shared().total[end][end] && growth >= 0.f));
}

// A row times F. Lane c holds column c of both, from the diagonal on.
DEVICE float times_kept(float x, int row, int width) {
  const int lane = lane_id();
  float sum = 0.f;
  _Pragma("unroll 4") for (int i = row; i < width; ++i) {
    const float factor = from_lane(x, i);
    if (i <= lane && lane < width) sum = fmaf(factor, kept(i, lane), sum);
  }
  return sum;
}

// `y` is free during a round.
DEVICE float* dithers() { return reinterpret_cast<float*>(shared().y.lo); }

// The size of each entry of this lane's column's dither, when it has `rows` rows left.
DEVICE float dither_of(float restore, int rows) {
  const int room = shared().care.room[lane_id()];
  const float harmless = fmaxf(sqrtf(FAINT) * power_of_two(-room), LEAST_DITHER * reciprocal(restore));
  return fminf(harmless, MOST_DITHER * sqrtf(shared().total[lane_id()][lane_id()])) * reciprocal_root(rows);
}

// Moves S from `own.r` to `total`, with the inverse of its diagonal, and updates F. If Cholesky broke down, I stands
// in for S.
OUT_OF_LINE void plan_round(const Pass pass, int rows) {
  hold_ids();
  const int lane = lane_id(), rounds = from_lane(shared().rounds, 0);
  auto& r = shared().own.r;
  const float pivot = r[lane][lane] * r[lane][lane], restore = restoring_factor();
  const bool sound = __all_sync(ALL_LANES, !pass.covers(lane) || pivot > SHIFT / 4 * shared().total[lane][lane]);
  if (warp_id() == 0) dithers()[lane] = pass.covers(lane) && !rounds ? dither_of(restore, rows) : 0.f;
  __syncthreads();
  ROLLED for (int row = warp_id(); row < PANEL; row += WARPS) {
    const bool known = sound && pass.covers(row) && pass.covers(lane) && row <= lane;
    const float entry = known ? r[row][lane] * (1 / SEPARATED_NORM) : float(row == lane);
    shared().total[row][lane] = row == lane ? refined_reciprocal(entry) : entry;
    if (!pass.covers(row)) continue;
    const float product = rounds ? times_kept(entry * restore, row, pass.width) : entry * restore;
    if (row <= lane) r[row][lane] = product;
  }
  __syncthreads();
  ROLLED for (int row = pass.first + warp_id(); row < pass.width; row += WARPS)
    if (row <= lane) kept(row, lane) = r[row][lane];
  if (thread_id() == 0) shared().rounds = rounds + 1, shared().separated_at = pass.first, shared().care.wary = true;
  // What is dropped of a column would now be missing in the later ones too, which may have been far larger.
  if (warp_id() == 0 && pass.covers(lane)) shared().care.room[lane] = MOST_ROOM, shared().care.boost[lane] = 0;
}

// Divides the matrix's rows [first, end) by S, where they are staged. A thread takes whole rows, and several at once
// to share the loads of S. The dither comes last, where no rounding swallows it. Its signs follow from the places.
OUT_OF_LINE void divide_rows(const Task task, int first, int end) {
  hold_ids();
  constexpr int EACH = (TILES + 1) / 2;
  float x[EACH][8][4], s[4], dither[4];
  u32 places[EACH] = {}, seeds[EACH], wanted = 0;
  auto at = [&](int j, int group) { return &staged(places[j] / 16, places[j] % 16, group)->x; };
  UNROLL for (int j = 0; j < EACH; ++j) {
    places[j] = 32 * (EACH * warp_id() + j) + lane_id();
    const int row = 16 * task.tile_at(places[j] / 16) + places[j] % 16;
    wanted |= u32(places[j] < ROWS && row >= first && row < end) << j;
    seeds[j] = row + (first << 18) + 1;
    UNROLL for (int k = 0; k < 2; ++k) seeds[j] *= MIXER, seeds[j] ^= seeds[j] >> 15;
  }
  if (!__any_sync(ALL_LANES, wanted)) return;
  UNROLL for (int k = 0; k < 8 * EACH; ++k) {
    UNROLL for (int q = 0; q < 4; ++q) x[k / 8][k % 8][q] = 0.f;
    if (wanted >> k / 8 & 1) load_floats(x[k / 8][k % 8], at(k / 8, k % 8));
  }
  UNROLL for (int column = 0; column < PANEL; ++column) {
    const int group = column / 4, q = column % 4;
    if (q == 0) load_floats(dither, dithers() + column);
    UNROLL for (int k = column; k < PANEL; ++k) {
      if (k == column || k % 4 == 0) load_floats(s, shared().total[column] + (k & -4));
      UNROLL for (int j = 0; j < EACH; ++j) {
        float& entry = x[j][k / 4][k % 4];
        if (k > column) entry = fmaf(-x[j][group][q], s[k % 4], entry);
        else entry = (entry + copysignf(dither[q], __uint_as_float(seeds[j] *= MIXER))) * s[q];
      }
    }
    UNROLL for (int j = 0; j < EACH; ++j)
      if (q == 3 && wanted >> j & 1) store_floats(at(j, group), x[j][group]);
  }
}

// One round. `total` holds P^T P, and is used up.
DEVICE void separate(Block& c, const Job& job, const Task& task, const Pass& pass) {
  const int lane = lane_id(), first = PANEL * task.block + pass.first;
  if (pass_end(pass, 1 / (4 * SHIFT)) < pass.width) {  // or else the factor at hand will do
    __syncthreads();
    if (warp_id() == 0) shared().total[lane][lane] *= 1 + SHIFT;
    __syncthreads();
    if (warp_id() < CREW) cholesky<true>(pass, false, 0);
  }
  UNROLL for (int k = 0; k < 4 * TILES; ++k) staged_row(k / 4, k % 4) = copied(row_of(c[k / 4], k % 4));
  __syncthreads();
  plan_round(pass, job.m - first);
  divide_rows(task, first, job.m);
  __syncthreads();
  UNROLL for (int k = 0; k < 4 * TILES; ++k) set_row(c[k / 4], k % 4, copied(staged_row(k / 4, k % 4)));
}

// Multiplies the rows of R that belong to the separated panel by F.
OUT_OF_LINE void undo_separation(int width) {
  hold_ids();
  const int lane = lane_id();
  __syncthreads();
  ROLLED for (int row = shared().separated_at + warp_id(); row < width; row += WARPS) {
    const bool mine = row <= lane && lane < width;
    const float product = times_kept(mine ? shared().own.r[row][lane] : 0.f, row, width);
    if (mine) shared().own.r[row][lane] = product;
  }
  __syncthreads();
}
