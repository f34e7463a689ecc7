// Sums over all the rows of a task: first over a thread block's warps, then over its team. The crew does both,
// in a fixed order, so every member, and every run, gets the same bits.
#pragma once
#include "task.cuh"

// A crew thread's part of a square: x[2h + s] is at row tile_column(h), column share_column(s).
using Share = float[8];
DEVICE int share_column(int s) { return 8 * (lane_id() & 3) + 4 * s + warp_id(); }

// Members trade shares through L2. Two boxes alternate: nobody can post round r + 2 until everybody has read
// round r. The last bit of every 16 bytes flips each time that a box is filled, so no fence is needed.
struct Channel {
  static constexpr int HALF = 32 * CREW, BOX = 2 * HALF, MEMBER = 4 * BOX;  // room for two channels
  uint4* boxes;  // this thread's place in them
  u32 round;

  DEVICE u32 stamp() const { return (round + 1) >> 1 & 1; }
  DEVICE uint4* box(int member) const { return boxes + (member * MEMBER + (round & 1) * BOX); }

  DEVICE void post(const Share& x, int member) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      auto bits = [&](int k) { return __float_as_uint(x[4 * i + k]); };
      store_relaxed(box(member) + i * HALF, make_uint4(bits(0), bits(1), bits(2), (bits(3) & ~1u) | stamp()));
    }
  }

  // Calls take(share) for each of the members [first, end) in turn.
  template <int AT_ONCE, class Take> DEVICE void collect(int first, int end, Take take) const {
    ROLLED for (; first < end; first += AT_ONCE) {
      uint4 got[AT_ONCE][2];
      u32 stale;
      do {
        stale = 0;
        UNROLL for (int k = 0; k < 2 * AT_ONCE; ++k) {
          got[k / 2][k % 2] = make_uint4(0, 0, 0, stamp());
          if (k < 2 || first + k / 2 < end) got[k / 2][k % 2] = load_relaxed(box(first) + k / 2 * MEMBER + k % 2 * HALF);
        }
        // The last load is checked first. Otherwise the assembler may wait for each load before it issues the next.
        UNROLL for (int k = 2 * AT_ONCE - 1; k >= 0; --k) stale = add_difference(stale, got[k / 2][k % 2].w, stamp());
      } while (__any_sync(ALL_LANES, stale & 1));
      UNROLL for (int k = 0; k < AT_ONCE; ++k) {
        Share x;
        UNROLL for (int i = 0; i < 2; ++i) {
          const u32 bits[4] = {got[k][i].x, got[k][i].y, got[k][i].z, got[k][i].w & ~1u};
          UNROLL for (int j = 0; j < 4; ++j) x[4 * i + j] = __uint_as_float(bits[j]);
        }
        take(x);
      }
    }
  }
};

static_assert(Channel::MEMBER * sizeof(uint4) == 16384, "blocked.py gives each member this much mail");
static_assert(32 * CREW * sizeof(Share) == sizeof(float[PANEL][PANEL]), "the crew's shares make up a square");

// Four warps carry the top of a panel to the other members, beside the crew if there are enough.
constexpr int FIRST_COURIER = SERIAL_WARPS - CREW;

struct Team {
  const Job& job;
  int member;
  int first = 0;  // the lowest member that took part in the last round
  u32 sums_sent = 0, tops_sent = 0;

  DEVICE Team(const Job& job, const Task& task) : job(job), member(task.member) {}

  // Both are worked out for each round, to spare registers. A team never STAYS, so `next` is its own task.
  DEVICE Channel sums() const {
    return {job.mail + i64(shared().next.ticket - member) * Channel::MEMBER + (32 * warp_id() + lane_id()), sums_sent};
  }
  DEVICE Channel tops() const { return {sums().boxes + (2 * Channel::BOX - 32 * FIRST_COURIER), tops_sent}; }

  DEVICE bool alone() const { return !TEAMS || first == job.members - 1; }

  // Calls take(share) with the x of each member.
  template <class Take> DEVICE void trade(const Share& x, Take take) {
    ++sums_sent;
    const Channel channel = sums();
    channel.post(x, member);
    channel.collect<4>(first, job.members, take);
  }

  // Adds up x over the team. Members that hold no rows of `panel` have left, or leave with this round.
  DEVICE void sum(Share& x, int panel) {
    if (alone()) return;
    Share total = {};
    trade(x, [&](const Share& other) { UNROLL for (int i = 0; i < 8; ++i) total[i] += other[i]; });
    UNROLL for (int i = 0; i < 8; ++i) x[i] = total[i];
    first = lowest_member(job, panel);
  }

  // The couriers give every member the square of the one that holds the panel's top. That one reads it back too,
  // since the mail costs a bit. All post, so that each box is filled in each round.
  template <int PITCH> DEVICE void spread(float (*square)[PITCH], int panel) {
    const int lowest = lowest_member(job, panel), courier = warp_id() - FIRST_COURIER;
    if (!TEAMS || lowest == job.members - 1 || u32(courier) >= CREW) return;
    float* own = square[8 * courier + (lane_id() >> 2)] + 8 * (lane_id() & 3);
    Share x;
    ++tops_sent;
    load_floats(x, own), tops().post(x, member);
    tops().collect<1>(lowest, lowest + 1, [&](const Share& top) { store_floats(own, top); });
  }

  // A last round of zeros tells the others that this member has read all its mail.
  DEVICE void leave() {
    const Share zeros = {};
    ++sums_sent;
    if (warp_id() < CREW && !alone()) sums().post(zeros, member);
  }
};

// Split operands may leave registers for only half of the columns at a time.
template <bool SPLIT> constexpr int HALVES_AT_ONCE = SPLIT && SPARE_REGISTERS < 96 ? 1 : 2;

// Stores this warp's part of A^T B, over the tiles in `reach`. operands(i, again, a, b) gives tile i of each.
template <bool SPLIT, class Operands> DEVICE void store_partial(u32 reach, Operands operands) {
  constexpr int GROUPS = 2 * HALVES_AT_ONCE<SPLIT>;
  UNROLL for (int first = 0; first < 4; first += GROUPS) {
    float4 sum[2][GROUPS] = {};
    UNROLL for (int i = 0; i < TILES; ++i)
      if (reach >> i & 1) {
        TileHalves a, b;
        operands(i, first > 0, a, b);
        add_inner<SPLIT>(sum, a, b, first);
      }
    float4* to = shared().partial[warp_id()][0][first] + lane_id();
    UNROLL for (int k = 0; k < 2 * GROUPS; ++k) to[128 * (k / GROUPS) + 32 * (k % GROUPS)] = sum[k / GROUPS][k % GROUPS];
  }
}

DEVICE void sum_partials(Share& x) {
  const float* parts = &shared().partial[0][0][warp_id()][lane_id()].x;
  UNROLL for (int warp = 0; warp < WARPS; ++warp)
    UNROLL for (int p = 0; p < 2; ++p) {
      float part[4];
      load_floats(part, parts + 1024 * warp + 512 * p);
      UNROLL for (int i = 0; i < 4; ++i) x[4 * p + i] = warp ? x[4 * p + i] + part[i] : part[i];
    }
}

// `total` gets the transpose.
DEVICE void store_total(const Share& x) {
  UNROLL for (int s = 0; s < 2; ++s) {
    const float column[4] = {x[s], x[2 + s], x[4 + s], x[6 + s]};
    store_floats(shared().total[share_column(s)] + tile_column(0), column);
  }
}
