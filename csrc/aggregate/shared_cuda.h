// Neighbours that the rows of one thread block share.
//
// Adjacent rows tend to name the same sources: hubs, and the members of their own community. A
// block keeps some sources in shared memory, so that it reads each of them from L2 only once.
// Source s can only live in slot s % kSlots, which makes a look-up one comparison. To fill the
// slots, the threads write a sample of the tile's entries to them. The more rows name a source, the
// likelier it is to win its slot, and each winner is used at least once, so no copy is wasted.
//
// How much there is to share depends on how the nodes are numbered, so each block goes by its own
// sample, and neither copies nor looks up anything unless that promises enough.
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

inline constexpr int kWorthOneIn = 8;  // Sharing must save one in this many of the sample's reads.

__device__ __forceinline__ int team_in_tile() { return threadIdx.x >> kTileLaneBits; }
__device__ __forceinline__ int lane_in_team() { return threadIdx.x & (kTileLanes - 1); }

// All threads of a block call `choose`, and then `copy` if that returned true. A Piece is one
// lane's share of a source.
template <class Piece>
struct SharedSources {
  Piece pieces[kSlots][kTileLanes];
  int32_t tenant[kSlots];  // This is the source in each slot, or -1.
  int balance;             // This is kWorthOneIn times the sample's saved reads, less its size.

  // Each lane offers one entry of each of its team's rows, evenly spaced along the row. Where
  // several threads write to one slot, CUDA lets one of the writes stand.
  __device__ bool choose(const Rows& rows, int64_t first_row) {
    static_assert(kSlots == kRowThreads, "each thread looks after one slot");
    tenant[threadIdx.x] = -1;
    if (threadIdx.x == 0) balance = 0;
    __syncthreads();
    int32_t offers[kTileItems / kTileTeams];
#pragma unroll
    for (int i = 0; i < kTileItems / kTileTeams; ++i) {
      const int64_t row = first_row + i * kTileTeams + team_in_tile();
      const int64_t length = row >= 0 ? rows.size(row) : 0, lane = lane_in_team();
      const int64_t at = length <= kTileLanes ? lane : (2 * lane + 1) * length / (2 * kTileLanes);
      offers[i] = at < length ? rows.begin(row)[at] : -1;
      if (offers[i] >= 0) tenant[unsigned(offers[i]) % kSlots] = offers[i];
    }
    __syncthreads();
    int mine = tenant[threadIdx.x] >= 0 ? -kWorthOneIn : 0;  // Filling a slot costs a read.
#pragma unroll
    for (const int32_t source : offers) {
      if (source >= 0) mine += kWorthOneIn * (tenant[unsigned(source) % kSlots] == source) - 1;
    }
    mine = warp_sum(mine);
    if (lane_in_warp() == 0) atomicAdd(&balance, mine);
    __syncthreads();
    return balance > 0;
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
