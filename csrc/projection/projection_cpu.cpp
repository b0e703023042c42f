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

// Adds to the lower triangle of sums the products of a run's row i with its rows up to i.
template <class T>
void add_row_of_run(const GramOfRuns<T>& in, int64_t first, int64_t i, double* sums) {
  constexpr int kWays = 8;
  const T* const own = in.rows + i * in.width;
  const auto add = [&]<int Ways>(int64_t j) {
    Vec<T> products[Ways] = {};
    for_vectors<T>(0, in.width, [&](auto at) __attribute__((always_inline)) {
      for (int k = 0; k < Ways; ++k)
        products[k] += at.load(own) * at.load(in.rows + (j + k) * in.width);
    });
    for (int k = 0; k < Ways; ++k)
      sums[in.groups[i] * in.size + in.groups[j + k]] += sum(products[k]);
  };
  int64_t j = first;
  for (; j + kWays <= i + 1; j += kWays) add.template operator()<kWays>(j);
  for (; j + 3 <= i + 1; j += 3) add.template operator()<3>(j);
  for (; j <= i; ++j) add.template operator()<1>(j);
}

// Adds the lower triangles of the parts, in order, to both triangles of sums.
void add_parts(const double* partials, int64_t parts, int64_t size, double* sums) {
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double& total = sums[i * size + j];
      for (int64_t p = 0; p < parts; ++p) total += partials[(p * size + i) * size + j];
      sums[j * size + i] = total;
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
    add_parts(in.partials, parts, in.size, in.sums);
  });
}

void add_gram_of_runs(const Context& ctx, const Tensor& rows, const Tensor& runs,
                      const Tensor& groups, const Tensor& gram, const Tensor& partials) {
  with_real(rows, [&]<class T>(T) {
    const GramOfRuns<T> in(rows, runs, groups, gram, partials, 32);
#pragma omp parallel for schedule(dynamic) num_threads(ctx.threads) if (rows.numel() > 1 << 15)
    for (int64_t part = 0; part < in.parts; ++part) {
      const FlushDenormals flush;
      double* const sums = in.partials + part * in.size * in.size;
      std::fill_n(sums, in.size * in.size, 0.0);
      for (int64_t run = in.count * part / in.parts; run < in.count * (part + 1) / in.parts;
           ++run) {
        for (int64_t i = in.runs[run]; i < in.runs[run + 1]; ++i) {
          add_row_of_run(in, in.runs[run], i, sums);
        }
      }
    }
    add_parts(in.partials, in.parts, in.size, in.sums);
  });
}

void gem_coefficients(const Context&, const Tensor& gram, const Tensor& products, double margin,
                      double ridge, const Tensor& coefficients, const Tensor& workspace) {
  ActiveSet(gram, products, margin, ridge, coefficients, workspace).solve(Alone{});
}

}  // namespace cgl::CGL_BACKEND
