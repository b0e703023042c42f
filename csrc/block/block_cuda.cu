// A warp takes a row; marking and renumbering take an entry a thread, whatever the degrees.
#include "block/block.h"
#include "grow/bucket_cuda.h"

namespace cgl::CGL_BACKEND {
namespace {

__global__ void copy_row_a_warp(Rows in, const int64_t* first, Rows out) {
  const int64_t row = warp_in_grid();
  if (row >= in.count) return;
  const int32_t* __restrict__ from = in.begin(row), count = in.length[row];
  int32_t* __restrict__ to = out.begin(row) + (first != nullptr);
  if (first && lane_in_warp() == 0) to[-1] = int32_t(first[row]);
#pragma unroll 4
  for (int64_t i = lane_in_warp(); i < count; i += kWarp) to[i] = from[i];
}

__global__ void set_marks(const int32_t* nodes, int64_t count, unsigned* marks) {
  if (thread_in_grid() >= count) return;
  const int32_t node = nodes[thread_in_grid()];
  const unsigned bit = 1u << node % 32;
  if (!(marks[node / 32] & bit)) atomicOr(marks + node / 32, bit);  // most are set already
}

// Each of these marks is set, so subtracting it clears it.
__global__ void clear_marks(const int64_t* nodes, int64_t count, unsigned* marks) {
  if (thread_in_grid() >= count) return;
  const int64_t node = nodes[thread_in_grid()];
  atomicAdd(marks + node / 32, 0u - (1u << node % 32));
}

__global__ void count_marks(const unsigned* marks, int64_t words, int32_t* counts) {
  if (thread_in_grid() < words) counts[thread_in_grid()] = __popc(marks[thread_in_grid()]);
}

__global__ void list_marked(const int32_t* marks, const int32_t* ends, int64_t words,
                            int64_t leading, int32_t* position, int64_t* sources) {
  const int64_t node = thread_in_grid();
  if (node / 32 >= words) return;
  const unsigned from_here = unsigned(marks[node / 32]) >> node % 32;
  if (!(from_here & 1)) return;
  const int64_t at = leading + ends[node / 32] - __popc(from_here);
  sources[at] = node;
  position[node] = int32_t(at);
}

__global__ void renumber(int32_t* nodes, int64_t count, const int32_t* position) {
  if (thread_in_grid() < count) nodes[thread_in_grid()] = position[nodes[thread_in_grid()]];
}

// A row's first entry is its self loop: flagged, it sorts ahead of the others.
__global__ void emit_transposed(Rows in, int32_t* loops, Emit emit) {
  const int64_t row = warp_in_grid();
  if (row >= in.count) return;
  const int32_t* entries = in.begin(row);
  if (lane_in_warp() == 0 && !emit.columns) atomicAdd(loops + entries[0], 1);
  for (int64_t i = lane_in_warp(); i < in.length[row]; i += kWarp) {
    emit(entries[i], int32_t(row) | (i == 0 ? kFlag : 0));
  }
}

}  // namespace

void copy_rows(const Context& ctx, const Tensor& start, const Tensor& length, const Tensor& columns,
               const Tensor& first, const Tensor& out_start, const Tensor& out_columns) {
  launch(ctx, copy_row_a_warp, warp_each(length.numel()), Rows(start, length, columns),
         first.data<int64_t>(), Rows(out_start, length, out_columns));
}

void mark_sources(const Context& ctx, const Tensor& columns, const Tensor& leading,
                  const Tensor& marks, const Tensor& counts) {
  auto* bits = reinterpret_cast<unsigned*>(marks.data<int32_t>());
  const int64_t entries = columns.numel(), placed = leading.numel(), words = marks.numel();
  launch(ctx, set_marks, thread_each(entries), columns.data<int32_t>(), entries, bits);
  launch(ctx, clear_marks, thread_each(placed), leading.data<int64_t>(), placed, bits);
  launch(ctx, count_marks, thread_each(words), bits, words, counts.data<int32_t>());
}

void number_sources(const Context& ctx, const Tensor& marks, const Tensor& ends, int64_t leading,
                    const Tensor& position, const Tensor& sources, const Tensor& columns) {
  launch(ctx, list_marked, thread_each(32 * marks.numel()), marks.data<int32_t>(),
         ends.data<int32_t>(), marks.numel(), leading, position.data<int32_t>(),
         sources.data<int64_t>());
  launch(ctx, renumber, thread_each(columns.numel()), columns.data<int32_t>(), columns.numel(),
         position.data<int32_t>());
}

void transpose_rows(const Context& ctx, const Tensor& start, const Tensor& length,
                    const Tensor& columns, const Tensor& out_start, const Tensor& out_length,
                    const Tensor& out_columns, const Tensor& out_loops, const Tensor& cursors) {
  const Rows in(start, length, columns), out(out_start, out_length, out_columns);
  int32_t* loops = out_loops.data<int32_t>();
  launch(ctx, set_to_zero<int32_t>, thread_each(out.count), loops, out.count);
  bucket(ctx, out, cursors,
         [&](Emit emit) { launch(ctx, emit_transposed, warp_each(in.count), in, loops, emit); });
}

}  // namespace cgl::CGL_BACKEND
