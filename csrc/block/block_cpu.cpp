// Sources are found in a bitmap of the nodes, which stays in cache and lists them in order.
#include <bit>

#include "block/block.h"
#include "grow/bucket_cpu.h"

namespace cgl::CGL_BACKEND {

void copy_rows(const Context& ctx, const Tensor& start, const Tensor& length, const Tensor& columns,
               const Tensor& first, const Tensor& out_start, const Tensor& out_columns) {
  const Rows in(start, length, columns), out(out_start, length, out_columns);
  const int64_t* firsts = first.data<int64_t>();
  const int threads = threads_for(ctx, out_columns.numel());
#pragma omp parallel for num_threads(threads) schedule(dynamic, 512)
  for (int64_t row = 0; row < in.count; ++row) {
    __builtin_prefetch(in.begin(std::min(row + 8, in.count - 1)));
    int32_t* to = out.begin(row);
    if (firsts) *to++ = int32_t(firsts[row]);
    std::copy_n(in.begin(row), in.length[row], to);
  }
}

void mark_sources(const Context& ctx, const Tensor& columns, const Tensor& leading,
                  const Tensor& marks, const Tensor& counts) {
  const int32_t* nodes = columns.data<int32_t>();
  const int64_t entries = columns.numel(), words = marks.numel();
  auto* merged = reinterpret_cast<uint32_t*>(marks.data<int32_t>());
  // Each part marks a bitmap of its own, which costs no more than its entries do.
  const int parts = int(std::min<int64_t>(threads_for(ctx, entries), 1 + entries / words));
  std::vector<uint32_t> others((parts - 1) * words);
#pragma omp parallel for num_threads(parts > 1 ? ctx.threads : 1) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    uint32_t* bits = part ? &others[(part - 1) * words] : merged;
    for (int64_t e = entries * part / parts, end = entries * (part + 1) / parts; e < end; ++e) {
      bits[nodes[e] >> 5] |= 1u << (nodes[e] & 31);
    }
  }
  for (int part = 1; part < parts; ++part) {
    for (int64_t w = 0; w < words; ++w) merged[w] |= others[(part - 1) * words + w];
  }
  const int64_t* placed = leading.data<int64_t>();
  for (int64_t i = 0; i < leading.shape[0]; ++i) merged[placed[i] >> 5] ^= 1u << (placed[i] & 31);
  int32_t* bits_set = counts.data<int32_t>();
  for (int64_t w = 0; w < words; ++w) bits_set[w] = std::popcount(merged[w]);
}

void number_sources(const Context& ctx, const Tensor& marks, const Tensor&, int64_t leading,
                    const Tensor& position, const Tensor& sources, const Tensor& columns) {
  const int32_t* words = marks.data<int32_t>();
  int32_t *positions = position.data<int32_t>(), *nodes = columns.data<int32_t>();
  int64_t* listed = sources.data<int64_t>();
  for (int64_t w = 0, end = marks.numel(), next = leading; w < end; ++w) {
    for (uint32_t bits = words[w]; bits; bits &= bits - 1, ++next) {
      listed[next] = w * 32 + std::countr_zero(bits);
      positions[listed[next]] = int32_t(next);
    }
  }
  const int64_t entries = columns.numel();
#pragma omp parallel for num_threads(threads_for(ctx, entries)) schedule(static)
  for (int64_t e = 0; e < entries; ++e) nodes[e] = positions[nodes[e]];
}

void transpose_rows(const Context& ctx, const Tensor& start, const Tensor& length,
                    const Tensor& columns, const Tensor& out_start, const Tensor& out_length,
                    const Tensor& out_columns, const Tensor& out_loops, const Tensor& cursors) {
  const Rows in(start, length, columns), out(out_start, out_length, out_columns);
  int32_t* loops = out_loops.data<int32_t>();
  int64_t* ends = cursors.data<int64_t>();
  std::fill_n(loops, out.count, 0);
  for (int64_t row = 0; row < in.count; ++row) ++loops[*in.begin(row)];

  // A row belongs to the part in which it starts.
  bucket(ctx, columns.numel(), loops, out, ends, [in](int64_t begin, int64_t end, auto emit) {
    int64_t row = std::lower_bound(in.start, in.start + in.count, begin) - in.start;
    for (; row < in.count && in.start[row] < end; ++row) {
      const int32_t *entry = in.begin(row), *last = entry + in.length[row];
      while (++entry < last) emit(*entry, int32_t(row));
    }
  });

  for (int64_t row = 0; row < out.count; ++row) {
    out.length[row] = int32_t(ends[row] - out.start[row]);
    ends[row] = out.start[row];
  }
  for (int64_t row = 0; row < in.count; ++row) out.columns[ends[*in.begin(row)]++] = int32_t(row);
}

}  // namespace cgl::CGL_BACKEND
