// Threads take fixed parts of the gradients, a run at a time, so that memory is read once for all
// pairs. The programme is solved by one thread: an exchange is too short to share.
#include "common/elementwise_cpu.h"

#include "projection/active_set.h"
#include "projection/rules.h"

namespace cgl::CGL_BACKEND {
namespace {

struct Alone {
  static constexpr int rank = 0, size = 1, row = 0, rows = 1, lane = 0, lanes = 1;
  void wait() const {}
};

constexpr int64_t kRun = 1024;  // elements summed in their own type

// Adds to the lower triangle of sums [size, size] a tile of the products over [begin, end).
template <class T, int Tile>
void add_tile(const Gram<T>& in, int64_t top, int64_t left, int64_t begin, int64_t end,
              double* sums) {
  const T *a[Tile], *b[Tile];
  for (int i = 0; i < Tile; ++i) {
    a[i] = in.rows[std::min(top + i, in.size - 1)], b[i] = in.rows[std::min(left + i, in.size - 1)];
  }
  Vec<T> tile[Tile][Tile] = {};
  for_vectors<T>(begin, end, [&](auto at) __attribute__((always_inline)) {
    for (int i = 0; i < Tile; ++i) {
      if (left == 0) __builtin_prefetch(a[i] + std::min(at.first + kRun, in.length), 0, 2);
      for (int j = 0; j < Tile; ++j) tile[i][j] += at.load(a[i]) * at.load(b[j]);
    }
  });
  for (int i = 0; i < Tile; ++i) {
    for (int j = 0; j < Tile; ++j) {
      if (top + i < in.size && left + j <= top + i) {
        sums[(top + i) * in.size + left + j] += sum(tile[i][j]);
      }
    }
  }
}

}  // namespace

void add_gram(const Context& ctx, const std::vector<Tensor>& rows, const Tensor& gram,
              const Tensor& partials) {
  with_real(rows.at(0), [&]<class T>(T) {
    constexpr int kTile = kRegisters == 32 ? 4 : 3;
    const Gram<T> in(rows, gram, partials);
    const int64_t cells = in.size * in.size;
    const auto sum_part = [&](int64_t part, int64_t begin, int64_t end) {
      double* const sums = in.partials + part * cells;
      std::fill_n(sums, cells, 0.0);
      for (; begin < end; begin += kRun) {
        for (int64_t top = 0; top < in.size; top += kTile) {
          for (int64_t left = 0; left <= top; left += kTile) {
            add_tile<T, kTile>(in, top, left, begin, std::min(begin + kRun, end), sums);
          }
        }
      }
    };
    const int64_t parts = for_parts(ctx, in.length, kLeastElements, in.most_parts, sum_part);
    for (int64_t i = 0; i < in.size; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        double& total = in.sums[i * in.size + j];
        for (int64_t p = 0; p < parts; ++p) total += in.partials[p * cells + i * in.size + j];
        in.sums[j * in.size + i] = total;
      }
    }
  });
}

void gem_coefficients(const Context&, const Tensor& gram, const Tensor& products, double margin,
                      double ridge, const Tensor& coefficients, const Tensor& workspace) {
  ActiveSet(gram, products, margin, ridge, coefficients, workspace).solve(Alone{});
}

}  // namespace cgl::CGL_BACKEND
