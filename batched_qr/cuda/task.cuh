// A task is one block of 32 columns of one matrix, kept in registers from its load to its store.
// When the rows outnumber one thread block's registers, a team of thread blocks shares the task.
// WARPS, TILES (of 16 rows, per warp), RESIDENT (thread blocks per SM), TEAMS, STAYS and DRAFTS come from the launcher.
#pragma once
#include "fragments.cuh"
#include "householder.cuh"
#include "signals.cuh"

constexpr int THREADS = 32 * WARPS, SPAN = WARPS * TILES, ROWS = 16 * SPAN;
constexpr int SPARE_REGISTERS = 65536 / (RESIDENT * THREADS) - 16 * TILES;

// The first warps are the crew, which does the work on 32 x 32 data.
constexpr int CREW = 4;
static_assert(WARPS >= CREW && SPAN % 2 == 0, "a member holds a crew, and whole panels");

// Powers of two that keep both halves of each operand within FP16's normal range.
constexpr int NORM_EXPONENT = 12;  // every column's 2-norm starts just under 2^12
constexpr float V_SCALE = 4096.f;  // |v| <= 1
constexpr float T_SCALE = 4.f;     // see basis.cuh
constexpr float Z_SCALE = 256.f;   // of what V is multiplied by in an update, when that is split

// What a panel says of itself. V is stored before T, and READY is for both. Draft k has HAS_DRAFT << k.
constexpr u32 READY = 1, LIVE = 2, HAS_LO = 4, HAS_V = 8, SEPARATED = 16, HAS_DRAFT = 32;

// Whether a task starts on the panel just before its own as soon as that has V, while T is still being worked out.
constexpr bool EAGER = WARPS >= 2 * CREW && !STAYS;

struct Job {
  const float* a;
  float* out;  // H or Q: row-major, with a pitch that is a multiple of 4
  float* tau;
  StoredTile* v_hi;
  StoredTile* v_lo;
  StoredSquare* t;  // see t_of
  uint4* answers;  // see draft.cuh
  // The next four start as zeros.
  u32* status;  // [matrix][member][block]
  u32* norms;   // [matrix][block]: the block's 1-norm, as the upper word of a double, plus one
  u32* ticket;
  uint4* mail;
  i64 a_matrix, a_row, a_column;  // strides
  int out_columns, out_pitch, batch, m, n, members;
  int tickets;
  int lead, head, wave;  // see Task::of
  int tiles, blocks, panels, v_tiles;  // in one matrix
  int vacant;  // tiles that a team's first member lacks
  float fp16_limit, drop_limit, growth_budget;  // see columns.cuh
  int drafts;  // see earlier.cuh
  int first_short, needs_v;  // see basis.cuh, as for the next two
  float strain, short_strain;
  int border;  // see border_of
};

// A panel with only a few more rows than columns is ill-conditioned, and so slow that it shows in a small matrix. The
// launcher avoids that by giving A a border: the kernel then factors diag(I, A), and leaves the border out of H and tau.
// `m` and `n` count the border, which is one tile wide or none.
constexpr bool MAY_HAVE_BORDER = !STAYS && !TEAMS;
DEVICE int border_of(const Job& job) { return MAY_HAVE_BORDER ? job.border : 0; }

// What the warps of gram.cuh tell each other. Where Cholesky has warps of its own, they may run far ahead.
constexpr int STEPS = PANEL / CREW, SERIAL_WARPS = WARPS < 2 * CREW ? CREW : 2 * CREW;
struct Board {
  struct Step {  // four rows of each, as [column][row]; those `before` belong to the step before
    union {
      float gram[PANEL][CREW];
      float kernel[CREW][PANEL];  // see kernel_entry
    };
    float top[PANEL][CREW], r_before[PANEL][CREW];
    float pivots_before[12], upper_before[12];  // the pivot blocks of R and of U
  } steps[STEPS + 1];
  float units[CREW][CREW], squares[CREW][STEPS];  // UNIT I, and each warp's part of the diagonal of P^T P
  bool lost;
};

// Barrier 0 is the thread block's, and the next two belong to sync_warps. Then each step has one, and each side of `v`.
constexpr int STEP_BARRIER = 3, SIDE_BARRIER = STEP_BARRIER + STEPS, CORNER_BARRIER = SIDE_BARRIER + 2;

constexpr int MOST_ROOM = 30;  // far below FP32's rounding

// How to treat a task's columns. See columns.cuh.
struct Care {
  bool finite, negligible, split;
  bool tight;  // whether FP16 would use most of its share of the tolerance
  bool wary;  // whether a panel was separated just before, or had no sound draft
  bool lacks_ticket;  // for the next task
  float growth, pass_growth;  // see allow_growth
  float noise[PANEL];  // a squared norm: if FP16 leaves no more of any column, the rest may be dropped
  short exponent[PANEL];  // times 2^exponent, a column's norm is in [2^11, 2^12)
  signed char room[PANEL];  // what is left of it under 2^-(8 + room) of that norm may be dropped
  signed char boost[PANEL];  // see boost.cuh
};

// What the clerk has seen of 32 earlier panels, as a bit for each.
struct News { u32 ready, live, has_lo; };

// The first tile of a member. Members leave from the top, so it is the first that holds fewer than the others.
DEVICE int top_tile(const Job& job, int member) { return TEAMS ? member * SPAN - job.vacant : 0; }

// The lowest member that holds rows of a panel.
DEVICE int lowest_member(const Job& job, int panel) { return u32(2 * panel - top_tile(job, 0)) / SPAN; }

struct Task {
  u32 ticket;
  int matrix, block, member;
  int top;    // the member's first tile
  int shift;  // rotates the tiles, so that the diagonal is in tile 0 of warps 0 and 1

  // Tasks start in ticket order and wait only for lower tickets or for their own team, so none waits for ever.
  //
  // A wave of matrices advances block by block, which keeps their V in L2. Early blocks wait for memory and for
  // each other, and late ones are busy with V. So the early half of one wave takes turns with the late half of another,
  // `head` matrices behind it. The whole batch takes its first `lead` blocks together, while V is still small.
  DEVICE static Task of(const Job& job, u32 ticket, bool last_first = false) {
    Task task;
    task.ticket = ticket;
    u32 members = TEAMS ? job.members : 1, index = task.ticket / members;
    // No ticket has the top bit. Adding it keeps all this from being worked out early, and held in scarce registers.
    const u32 all = (job.out_columns + PANEL - 1) / PANEL + (ticket >> 31);
    const u32 lead = min(u32(job.lead), all), blocks = all - lead;
    const bool leads = index < job.batch * lead;
    if (!leads) index -= job.batch * lead;
    const u32 early = (blocks + 1) / 2, rest = job.batch - job.head, since = index - job.head * early;
    task.member = task.ticket % members;
    if (!leads && since < rest * blocks) {
      const u32 first = since / (job.wave * blocks) * job.wave, within = since - first * blocks;
      const u32 size = min(u32(job.wave), rest - first), turn = within / size;
      task.block = turn / 2 + (turn & 1 ? early : 0);
      task.matrix = first + within % size + (turn & 1 ? 0 : job.head);
    } else {
      const u32 behind = leads || index < job.head * early ? 0 : rest, within = index - behind * blocks;
      const u32 size = leads ? job.batch : job.head;
      task.block = within / size;
      task.matrix = behind + within % size;
    }
    if (!leads) task.block += lead;
    if (last_first) task.block = all - 1 - task.block;
    task.top = top_tile(job, task.member);
    task.shift = task.has_diagonal() ? 2 * task.block - task.top : 0;
    return task;
  }

  // What follows from the task is then worked out anew, and not kept in scarce registers.
  DEVICE void forget() { forget_addresses(), ::forget(matrix), ::forget(block), ::forget(shift); }

  DEVICE bool exists(const Job& job) const { return ticket < job.tickets; }
  DEVICE bool has_diagonal() const { return u32(2 * block - top) < SPAN; }
  DEVICE bool in_diagonal_warp() const { return has_diagonal() && warp_id() < 2; }

  // Which 16 rows of the matrix are at a place in the registers. Vacant tiles are negative.
  DEVICE int tile_at(u32 place) const { return top + min(shift + place, shift + place - SPAN); }
  DEVICE int tile(int i) const { return tile_at(i * WARPS + warp_id()); }

  // Bit i says whether the panel's reflectors reach tile i.
  DEVICE u32 reach(const Job& job, int panel) const {
    u32 mask = 0;
    UNROLL for (int i = 0; i < TILES; ++i) mask |= u32(tile(i) >= 2 * panel && tile(i) < job.tiles) << i;
    return mask;
  }
};

// What lives when. A task goes through these phases in order, and repeats the last three for each pass.
// A sound panel leaves out the last.
//
//   phase                    | v              | first union | total         | y           | second union
//   assess (columns.cuh)     | the columns    | norms       |               |             |
//   reflect (reflect.cuh)    | earlier panels | partial     |               | Z           | t[0], t[1]
//   apply_draft (draft.cuh)  | the draft      | partial     | the top of C  | Z           | the answer
//   gram_matrix (panel.cuh)  |                | partial     | P^T P         |             | own.top, own.r
//   gram.cuh                 |                | board       | P^T P, growth | columns,    | own.top, own.r
//                            |                |             |               | then U^-T   |
//   reflectors.cuh           | own V          | partial,    | V^T V         |             | own.t, own.r
//                            |                | then taus   |               |             |
//
// Between two passes `reflect` applies the task's own V, and finds own.t as t[0]. own.r lasts until the store.
// separate.cuh may follow factor_gram. It uses up `v`, `total` and `y`, and its F lasts in own.r.
// A task with no panel may use `desk` as it ends. The next task's ninth groups (columns.cuh) lie behind that.
struct Shared {
  StoredTile v[2][TILES][WARPS];  // V's hi and lo, or this panel's hi and the next's
  union {
    float4 partial[WARPS][2][4][32];
    double2 norms[WARPS][PANEL];
    Board board;
    float taus[CREW][PANEL];
    Desk<PANEL> desk;
  };
  float total[PANEL][PANEL + 4];
  union {
    StoredSquare y;
    float columns[STEPS + 1][CREW][STEPS - 1][CREW];  // see lower_upper
  };
  union {
    StoredSquare t[2];
    struct {
      union {
        float top[PANEL][PANEL];  // the panel's first rows
        StoredSquare t;
      };
      float r[PANEL + 1][PANEL];  // R, and below it the F of separate.cuh
    } own;
  };
  Signal landed[2];  // each side of `v` and `t`
  News news;
  Care care;  // here, and not in scarce registers
  Task next;
  u32 negated;
  int rounds, separated_at;  // see separate.cuh
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");
static_assert(RESIDENT * THREADS * (16 * TILES + 64) <= 65536, "the columns leave each thread 64 registers");
static_assert(sizeof(Board) <= sizeof(Shared::partial), "Shape.shared_bytes counts only `partial` of its union");
static_assert(sizeof(Shared::own) - sizeof(Shared::own.r) == sizeof(StoredSquare), "own.t is t[0], and own.r follows");
static_assert(sizeof(Shared::total[0]) == 4 * (PANEL + CREW), "each crew warp keeps a growth beside a row");
static_assert(sizeof(Shared::partial[0]) == 4 * 1024, "sum_partials steps from warp to warp by 1024 floats");
static_assert(CORNER_BARRIER < 16, "the hardware has no more barriers");
static_assert(!DRAFTS || WARPS == 3 * CREW, "eight warps await an answer, beside the crew");
static_assert(!TEAMS || !STAYS, "team.cuh takes `next` for the present task");
static_assert(TILES <= 32, "`reach` has a bit for each tile");
static_assert(PANEL == 32 && sizeof(StoredTile) == 1024 && sizeof(StoredSquare) == 4096,
              "blocked.py sizes the scratch memory by these, and fetch.cuh copies this much");

DEVICE Shared& shared() { return fixed_shared_memory<Shared>(); }

using Block = Tile[TILES];

DEVICE void set_row(Tile& tile, int r, float4 x) {
  tile.x[0][r] = x.x, tile.x[1][r] = x.y, tile.x[2][r] = x.z, tile.x[3][r] = x.w;
}

// For a row on its way between a tile and memory. Adding zero gives it registers of its own. Otherwise the assembler
// may keep the tile by rows, and then rearrange it for every product.
DEVICE float4 copied(float4 x) { return make_float4(x.x + 0.f, x.y + 0.f, x.z + 0.f, x.w + 0.f); }

// The last warp takes the tickets. A thread block that STAYS takes its next one while it factors its panel.
DEVICE bool is_clerk() { return warp_id() == WARPS - 1; }
DEVICE u32 take_ticket(const Job& job) { return is_clerk() ? count_once(job.ticket) : 0; }

// The task shows in `next_task` after a barrier.
DEVICE void announce(const Job& job, u32 ticket, bool last_first = false) {
  if (!is_clerk()) return;
  const Task task = Task::of(job, ticket, last_first);
  if (lane_id() == 0) shared().next = task;
  __syncwarp();
}

DEVICE Task next_task() {
  const Task& next = shared().next;
  return {from_lane(next.ticket, 0), from_lane(next.matrix, 0), from_lane(next.block, 0),
          TEAMS ? from_lane(next.member, 0) : 0, TEAMS ? from_lane(next.top, 0) : 0, from_lane(next.shift, 0)};
}

DEVICE Task first_task(const Job& job, bool last_first = false) {
  hold_ids();
  check_shared_start();
  announce(job, take_ticket(job), last_first);
  __syncthreads();
  return next_task();
}

// Stores tau for the task's column of this lane's number, if it has one.
DEVICE void store_tau(const Job& job, const Task& task, float tau) {
  const u32 steps = min(job.m, job.n) - border_of(job), column = PANEL * task.block + lane_id() - border_of(job);
  if (task.has_diagonal() && column < steps) job.tau[u64(task.matrix) * steps + column] = tau;
}

// Where a member keeps a panel's status and T.
DEVICE u32 panel_index(const Job& job, u32 matrix, int member, int panel) {
  return (TEAMS ? matrix * job.members + member : matrix) * job.panels + panel;
}

// A panel has one T for the tasks that split their operands, and one for the others. `index` is its `panel_index`.
template <bool SPLIT> DEVICE StoredSquare* t_of(const Job& job, u32 index) { return job.t + (2 * index + SPLIT); }

// Where tile 0 of a panel's V would be. Tiles above the diagonal take no room.
DEVICE u32 v_index(const Job& job, u32 matrix, int panel) {
  return matrix * job.v_tiles + panel * (job.tiles - panel - 1);
}
