// Sums over all the rows of a task: first over a thread block's warps, then over its team.
// Both go in a fixed order, so every member, and every run, gets the same bits.
#pragma once
#include "task.cuh"

constexpr int PAIRS = PANEL * PANEL / 2 / THREADS;  // of a square's entries, for each thread
constexpr int MAILBOX = 2 * PAIRS * THREADS;        // room for two squares

// Members trade words through L2. Each word travels with the number of its round, so no fence is needed.
// Two mailboxes alternate: nobody can post round r + 2 until everybody has read round r.
struct Team {
  ulonglong2* mail;
  int warp, member, members;
  int first = 0;  // the lowest member that took part in the last round
  u32 round = 0;

  DEVICE Team(const Job& job, const Task& task)
      : mail(job.mail + i64(task.ticket - task.member) * 2 * MAILBOX + thread_id()),
        warp(task.warp), member(task.member), members(job.members) {}

  DEVICE bool alone() const { return !TEAMS || first == members - 1; }

  template <int N> DEVICE void post(const float2 (&x)[N]) {
    u64 stamp = u64(++round) << 32;
    UNROLL for (int i = 0; i < N; ++i)
      store_relaxed(box(member) + i * THREADS, stamp | __float_as_uint(x[i].x), stamp | __float_as_uint(x[i].y));
  }

  // Call take(i, value) for pair i of each member in turn.
  template <int N, class Take> DEVICE void collect(Take take) {
    constexpr int AT_ONCE = N <= 2 ? 4 : N <= 4 ? 2 : 1;
    for (int from = first; from < members; from += AT_ONCE) {
      ulonglong2 got[AT_ONCE][N];
      bool complete;
      do {
        complete = true;
        UNROLL for (int k = 0; k < AT_ONCE; ++k)
          UNROLL for (int i = 0; i < N; ++i) {
            got[k][i].x = got[k][i].y = u64(round) << 32;
            if (from + k < members) got[k][i] = load_relaxed(box(from + k) + i * THREADS);
          }
        UNROLL for (int k = 0; k < AT_ONCE; ++k)
          UNROLL for (int i = 0; i < N; ++i)
            complete &= u32(got[k][i].x >> 32) == round && u32(got[k][i].y >> 32) == round;
      } while (!__all_sync(ALL_LANES, complete));
      UNROLL for (int k = 0; k < AT_ONCE; ++k)
        UNROLL for (int i = 0; i < N; ++i)
          take(i, make_float2(__uint_as_float(u32(got[k][i].x)), __uint_as_float(u32(got[k][i].y))));
    }
  }

  // Add up x over the team. Members below `lowest` have left, or leave with this round.
  template <int N> DEVICE void sum(float2 (&x)[N], int lowest) {
    if (alone()) return;
    post(x);
    UNROLL for (int i = 0; i < N; ++i) x[i] = make_float2(0.f, 0.f);
    collect<N>([&](int i, float2 other) { x[i].x += other.x, x[i].y += other.y; });
    first = lowest;
  }

  // A last round of zeros tells the others that this member has read all its mail.
  DEVICE void leave() {
    float2 zeros[2 * PAIRS] = {};
    if (!alone()) post(zeros);
  }

 private:
  DEVICE ulonglong2* box(int of) const { return mail + (2 * of + (round & 1)) * MAILBOX; }
};

// The lowest member that holds rows of a panel.
DEVICE int lowest_member(int panel) { return 2 * panel / SPAN; }

DEVICE void store_partial(int p, const float4 (&sum)[4]) {
  float4* to = shared().partial[warp_id()][p][0] + lane_id();
  UNROLL for (int q = 0; q < 4; ++q) to[32 * q] = sum[q];
}

// Where pair i of this thread lies in a square.
struct Pair {
  int row_group, column_group, lane;
  DEVICE explicit Pair(int i) {
    int index = thread_id() + i * THREADS;
    row_group = (index >> 8) * 2 + (index & 1), column_group = index >> 6 & 3, lane = index >> 1 & 31;
  }
  DEVICE int row() const { return (lane & 28) + row_group; }
  DEVICE int column(int second) const { return 8 * (lane & 3) + 4 * second + column_group; }
};

// The sums of the warps' partial squares, in x[0 .. PAIRS).
template <int N> DEVICE void sum_partials(float2 (&x)[N]) {
  __syncthreads();
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    const float2* parts = reinterpret_cast<const float2*>(shared().partial) + thread_id() + i * THREADS;
    float2 sum[2] = {parts[0], parts[512]};
    UNROLL for (int warp = 2; warp < WARPS; ++warp)
      sum[warp & 1].x += parts[512 * warp].x, sum[warp & 1].y += parts[512 * warp].y;
    x[i] = make_float2(sum[0].x + sum[1].x, sum[0].y + sum[1].y);
  }
}

template <int N> DEVICE void store_total(const float2 (&x)[N]) {
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    Pair pair(i);
    shared().total[pair.row()][pair.column(0)] = x[i].x;
    shared().total[pair.row()][pair.column(1)] = x[i].y;
  }
  __syncthreads();
}
