// A thread draws the positions for a run of rows, prefetching each, and only then reads them: the
// cache misses overlap. A bitmap of the positions taken keeps a row's cost linear in the fan-out.
#include <omp.h>

#include "grow/bucket_cpu.h"
#include "sample/draws.h"
#include "sample/sample.h"

namespace cgl::CGL_BACKEND {

void sample_rows(const Context& ctx, const Tensor& start, const Tensor& length,
                 const Tensor& columns, const Tensor& nodes, int64_t seed, const Tensor& out_start,
                 const Tensor& out_length, const Tensor& out_columns) {
  const Rows in(start, length, columns), out(out_start, out_length, out_columns);
  if (in.count == 0) return;
  const int64_t* ids = nodes.data<int64_t>();
  const int threads = threads_for(ctx, 4 * out_columns.numel());
  const int64_t words = *std::max_element(in.length, in.length + in.count) / 64 + 16;
  std::vector<uint64_t> bitmaps(threads * words);  // The 16 keeps threads a cache line apart.
  constexpr int64_t kRun = 32;

#pragma omp parallel for num_threads(threads) schedule(dynamic, 4)
  for (int64_t first = 0; first < in.count; first += kRun) {
    uint64_t* taken = &bitmaps[omp_get_thread_num() * words];
    const int64_t end = std::min(first + kRun, in.count);
    for (int64_t row = first; row < end; ++row) {
      const int32_t degree = in.length[row], kept = out.length[row] - 1, *from = in.begin(row);
      int32_t* picks = out.begin(row) + 1;
      picks[-1] = int32_t(ids[row]);
      __builtin_prefetch(from);
      if (kept == degree) continue;
      const Draws draws(seed, ids[row]);
      for (int32_t i = 0, last = degree - kept; i < kept; ++i, ++last) {
        const int32_t drawn = draws.up_to(last);
        const int32_t pick = picks[i] = taken[drawn >> 6] >> (drawn & 63) & 1 ? last : drawn;
        taken[pick >> 6] |= uint64_t(1) << (pick & 63);
        __builtin_prefetch(from + pick);
      }
      for (int32_t i = 0; i < kept; ++i) taken[picks[i] >> 6] = 0;
    }
    for (int64_t row = first; row < end; ++row) {
      const int32_t kept = out.length[row] - 1, *from = in.begin(row);
      int32_t* picks = out.begin(row) + 1;
      if (kept == in.length[row]) {
        std::copy_n(from, kept, picks);
      } else {
        for (int32_t i = 0; i < kept; ++i) picks[i] = from[picks[i]];
      }
    }
  }
}

}  // namespace cgl::CGL_BACKEND
