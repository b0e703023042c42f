// Neighbours that the rows of one thread block share.
//
// Adjacent rows tend to name the same sources: hubs, and the members of their own community. A
// block keeps some sources in shared memory, so that it reads each of them from L2 only once.
// Source s can only live in slot s % kSlots, which makes a look-up one comparison. To fill the
// slots, the threads write a sample of the tile's entries to them. The more rows name a source, the
// likelier it is to win its slot, and each winner is used at least once, so no copy is wasted.
//
// This needs no preparation of the graph. Which source wins may vary from run to run, but the sums
// do not: a source has the same values in both places, and is added at the same point.
#pragma once

#include "grow/grid_cuda.h"
#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

inline constexpr int kTileLaneBits = 3;  // A team of 8 lanes reads one 128-byte line of a source.
inline constexpr int kTileLanes = 1 << kTileLaneBits, kTileTeams = kRowThreads / kTileLanes;
inline constexpr int kTileItems = 128;  // A tile has this many rows or chunks.
inline constexpr int kSlots = 256;      // These take 32 KB, so six blocks fit on an H100's SM.

__device__ __forceinline__ int team_in_tile() { return threadIdx.x >> kTileLaneBits; }
__device__ __forceinline__ int lane_in_team() { return threadIdx.x & (kTileLanes - 1); }

// All threads of a block call `choose` and then `copy`. A Piece is one lane's share of a source.
template <class Piece>
struct SharedSources {
  Piece pieces[kSlots][kTileLanes];
  int32_t tenant[kSlots];  // This is the source in each slot, or -1.

  // Each lane offers one entry of each of its team's rows, evenly spaced along the row. Where
  // several threads write to one slot, CUDA lets one of the writes stand.
  __device__ void choose(const Rows& rows, int64_t first_row) {
    for (int slot = threadIdx.x; slot < kSlots; slot += kRowThreads) tenant[slot] = -1;
    __syncthreads();
    for (int item = team_in_tile(); item < kTileItems; item += kTileTeams) {
      const int64_t row = first_row + item, length = row >= 0 ? rows.size(row) : 0;
      if (length == 0) continue;
      const int32_t source = rows.begin(row)[(2 * lane_in_team() + 1) * length / (2 * kTileLanes)];
      tenant[unsigned(source) % kSlots] = source;
    }
    __syncthreads();
  }

  // in_global(source) points to this lane's piece, if the lane is `inside` the width.
  template <class InGlobal>
  __device__ void copy(bool inside, InGlobal in_global) {
#pragma unroll
    for (int slot = team_in_tile(); slot < kSlots; slot += kTileTeams) {
      if (inside && tenant[slot] >= 0) pieces[slot][lane_in_team()] = *in_global(tenant[slot]);
    }
    __syncthreads();
  }

  // Choosing between two pointers, instead of two branches, keeps the teams of a warp together.
  __device__ const Piece* find(int32_t source, const Piece* in_global) const {
    const unsigned slot = unsigned(source) % kSlots;
    return tenant[slot] == source ? &pieces[slot][lane_in_team()] : in_global;
  }
};

}  // namespace cgl::CGL_BACKEND
