// Grouping sends each edge's place in the list to its row, and sorts the places within each row.
// That makes the rows repeatable, and the same as the CPU's. Every array has a size that the length
// of the list fixes, so the host never has to wait for a count.
//
// A product belongs to a team of lanes, so the work is even whatever the degrees are.
#include <algorithm>
#include <bit>

#include "aggregate/aggregate.h"
#include "edge_list/edge_list.h"
#include "edge_list/ends.h"
#include "grow/bucket_cuda.h"

namespace cgl::CGL_BACKEND {
namespace {

struct Hubs {
  Chunk* chunks;
  int64_t capacity;
  int32_t length;
  Cursor* claimed;
};

__global__ void clear_loops_and_hubs(int32_t* last_loop, int64_t rows, Hubs hubs) {
  const int64_t at = thread_in_grid();
  if (last_loop && at < rows) last_loop[at] = 0;
  if (at < hubs.capacity) hubs.chunks[at] = {Chunk::kNoRow, 0, hubs.length};
  if (at == 0) *hubs.claimed = 0;
}

// A self loop's place is noted with its bits flipped: the latest is then the least, and 0 is none.
template <class Id>
__global__ void emit_places(Ends<Id> ends, bool drop_loops, int32_t* last_loop, Emit emit) {
  const int64_t place = thread_in_grid();
  if (place >= ends.count) return;
  const Entry entry = ends.at(place);
  if (!ends.has(entry)) {
    stop_device("edge_index names a node that is out of range");
  } else if (!drop_loops || entry.row != entry.column) {
    emit(entry.row, int32_t(place));
  } else if (last_loop) {
    atomicMin(last_loop + entry.row, ~int32_t(place));
  }
}

// A warp turns its row's places into nodes, which may overwrite them, and cuts a hub into chunks.
template <class Id>
__global__ void finish_rows(Ends<Id> ends, Rows places, int32_t* columns, int32_t* last_loop,
                            Hubs hubs) {
  const int64_t row = warp_in_grid();
  if (row >= places.count) return;
  const int64_t start = places.start[row], length = places.length[row];
#pragma unroll 4
  for (int64_t at = start + lane_in_warp(); at < start + length; at += kWarp) {
    columns[at] = int32_t(ends.column_ids[places.columns[at] * ends.stride]);
  }
  if (lane_in_warp() != 0) return;
  if (last_loop) last_loop[row] = last_loop[row] ? ~last_loop[row] : int32_t(ends.count + row);
  if (length <= hubs.length) return;
  Chunk* chunk = hubs.chunks + atomicAdd(hubs.claimed, Cursor(ceil_div(length, hubs.length)));
  for (int64_t begin = 0; begin < length; begin += hubs.length) {
    *chunk++ = {int32_t(row), int32_t(begin), int32_t(min(begin + hubs.length, length))};
  }
}

// The 2^lane_bits lanes of a team read adjacent pieces of N elements from both rows.
template <class T, class Id, int N>
__global__ void multiply_ends(Products<T, Id> job, int lane_bits) {
  const int64_t place = thread_in_grid() >> lane_bits;
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  T total = 0;
  Entry entry;
  if (place < job.count && job.find(place, entry)) {
    const T* left = job.at_target + entry.row * job.width;
    const T* right = job.at_source + entry.column * job.width;
    for (int64_t at = lane * N; at < job.width; at += lanes * N) {
      const Pack<T, N> a = *reinterpret_cast<const Pack<T, N>*>(left + at);
      const Pack<T, N> b = *reinterpret_cast<const Pack<T, N>*>(right + at);
#pragma unroll
      for (int k = 0; k < N; ++k) total += a.at[k] * b.at[k];
    }
  }
  for (int step = 1; step < lanes; step *= 2) total += __shfl_xor_sync(kAllLanes, total, step);
  if (place < job.count && lane == 0) job.out[place] = total;
}

}  // namespace

bool group_edges(const Context& ctx, const Tensor& edge_index, bool by_source, int64_t other_ends,
                 bool drop_loops, const Matrix& out, const Tensor& last_loop,
                 const Tensor& cursors) {
  const Rows places(out.start, out.length, out.order ? out.order : out.columns);
  int32_t* loops = last_loop.data<int32_t>();
  const int64_t mean_degree = out.columns.numel() / std::max<int64_t>(places.count, 1);
  const Hubs hubs{reinterpret_cast<Chunk*>(out.chunks.data<int32_t>()), out.chunks.numel() / 3,
                  int32_t(std::min<int64_t>(hub_length(ctx, edge_index, mean_degree), INT32_MAX)),
                  reinterpret_cast<Cursor*>(cursors.data<int64_t>()) + places.count + 1};
  launch(ctx, clear_loops_and_hubs, thread_each(std::max(places.count, hubs.capacity)), loops,
         places.count, hubs);
  with_ids(edge_index, [&]<class Id>(Id) {
    const Ends<Id> ends(edge_index, by_source, places.count, other_ends);
    CGL_CHECK(ends.count == out.columns.numel(), "the pool must have an entry for each edge");
    bucket(ctx, places, cursors, [&](Emit emit) {
      launch(ctx, emit_places<Id>, thread_each(ends.count), ends, drop_loops, loops, emit);
    });
    launch(ctx, finish_rows<Id>, warp_each(places.count), ends, places, out.columns.data<int32_t>(),
           loops, hubs);
  });
  return true;
}

void edge_products(const Context& ctx, const Tensor& at_target, const Tensor& at_source,
                   const Tensor& edge_index, bool self_loops, const Tensor& out) {
  with_real(at_target, [&]<class T>(T) {
    with_ids(edge_index, [&]<class Id>(Id) {
      constexpr int N = 16 / sizeof(T);
      const Products<T, Id> job(at_target, at_source, edge_index, self_loops, out);
      const bool whole =
          job.width % N == 0 && (uintptr_t(job.at_target) | uintptr_t(job.at_source)) % 16 == 0;
      const uint64_t pieces = std::max<int64_t>(whole ? job.width / N : job.width, 1);
      const int lane_bits = std::min(5, int(std::bit_width(pieces - 1)));
      launch(ctx, whole ? multiply_ends<T, Id, N> : multiply_ends<T, Id, 1>,
             thread_each(job.count << lane_bits), job, lane_bits);
    });
  });
}

}  // namespace cgl::CGL_BACKEND
