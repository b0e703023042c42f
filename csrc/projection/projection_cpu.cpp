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

// Adds to the lower triangle of sums the products within one slice. Lanes are added up at the end,
// from a table with a vector for each pair of groups. Width is the slice's, or 0 if it is unusual.
template <class T, int64_t Width>
void add_slice(const GramOfRuns<T>& in, const T* rows, Vec<T>* table, double* sums) {
  constexpr int64_t kRunsAtOnce = 512;
  const int64_t width = Width ? Width : in.width, size = in.size;
  const int32_t* const groups = in.groups;
  for (int64_t begin = 0; begin < in.count; begin += kRunsAtOnce) {
    std::fill_n(table, size * size, Vec<T>{});
    for (int64_t run = begin; run < std::min(in.count, begin + kRunsAtOnce); ++run) {
      for (int64_t first = in.runs[run], end = in.runs[run + 1], i = first; i < end; ++i) {
        Vec<T>* const line = table + groups[i] * size;
        for (int64_t j = first; j <= i; ++j) {
          Vec<T> product = line[groups[j]];
          for_vectors<T>(0, width, [&](auto at) __attribute__((always_inline)) {
            product += at.load(rows + i * width) * at.load(rows + j * width);
          });
          line[groups[j]] = product;
        }
      }
    }
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j <= i; ++j) sums[i * size + j] += sum(table[i * size + j]);
    }
  }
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
    constexpr int64_t kUsual = 128 / sizeof(T);
    const GramOfRuns<T> in(rows, runs, groups, gram, partials, std::max<int64_t>(rows.shape[0], 1));
    const auto add = in.width == kUsual ? add_slice<T, kUsual> : add_slice<T, 0>;
    // A thread reads the same slices that it has just written.
#pragma omp parallel for schedule(static) num_threads(ctx.threads) if (rows.numel() > 1 << 15)
    for (int64_t part = 0; part < in.parts; ++part) {
      const FlushDenormals flush;
      const Scratch<Vec<T>> table(in.size * in.size);
      double* const sums = in.partials + part * in.size * in.size;
      std::fill_n(sums, in.size * in.size, 0.0);
      for (int64_t slice = part; slice < in.slices; slice += in.parts) {
        add(in, in.rows + slice * in.height * in.width, table.get(), sums);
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
