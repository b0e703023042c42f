// The biased squared discrepancy of many splits of the same rows into two samples, in one pass.
//
// With mmd.h's kernel matrix K and a split's weights w, its statistic is w' K w. Each tile of K is
// computed once, serves every split, and is dropped.
//
// Split 0 is drawn like the others, and the rows are then arranged so that it is the true one. The
// observed statistic therefore rounds just as the others do, which keeps the test exact.
#pragma once

#include "common/workspace.h"
#include "mmd/mmd.h"

namespace cgl {

// Bit b of word(w)[s] says whether split s puts position 32 w + b in the first sample.
struct Splits {
  uint32_t* bits;
  int64_t count, n, m;

  Splits(const Tensor& words, int64_t n, int64_t m)
      : bits(reinterpret_cast<uint32_t*>(words.data<int32_t>())),
        count(words.shape[1]),
        n(n),
        m(m) {
    CGL_CHECK(words.shape[0] == ceil_div(n + m, 32), "expected a row of words for 32 positions");
  }

  CGL_HOST_DEVICE uint32_t* word(int64_t w) const { return bits + w * count; }

  // Draws n of the positions, with every choice equally likely: each in turn is taken with the
  // probability (how many are still needed) / (how many are left). `order`, unless it is null, gets
  // the pooled row that belongs at each position.
  template <class Draws>
  CGL_HOST_DEVICE void draw(int64_t split, Draws draws, int64_t* order) const {
    int64_t taken = 0;
    for (int64_t first = 0; first < n + m; first += 32) {
      uint32_t chosen = 0;
      for (int64_t at = first; at < first + 32 && at < n + m; ++at) {
        const bool take = draws.up_to(int32_t(n + m - 1 - at)) < n - taken;
        if (order) order[at] = take ? taken : n + at - taken;
        chosen |= uint32_t(take) << (at - first);
        taken += take;
      }
      word(first / 32)[split] = chosen;
    }
  }
};

}  // namespace cgl

// Returns the size in bytes of mmd_test's workspace for this many splits.
CGL_KERNEL(int64_t, mmd_test_workspace,
           (const Context& ctx, const Tensor& x, const Tensor& y, int64_t splits));

// Draws the splits from the seed, the same on every backend, into words (int32 [ceil((n + m) / 32),
// splits]) and order (int64 [n + m]), and sets statistics (float64 [splits]). x, y and the kernel
// are as for mmd2, but the rows must be finite and n + m is under 2^31.
CGL_KERNEL(void, mmd_test,
           (const Context& ctx, const Tensor& x, const Tensor& y, const std::vector<double>& alphas,
            const Tensor& scale, bool laplacian, int64_t seed, const Tensor& words,
            const Tensor& order, const Tensor& statistics, const Tensor& workspace));
