// One thread takes one row of tiles, from the diagonal on, and keeps its own sum for each split.
//
// A split gives each row one of only two weights, so four rows of a tile have just 16 weighted
// sums. These are tabled once, and each split then looks up one where a matrix product would take
// four multiplications.
#include "mmd/points_cpu.h"
#include "mmd_test/mmd_test.h"
#include "sample/draws.h"

namespace cgl::CGL_BACKEND {
namespace {

// The tables for a piece of a tile's columns. An entry is one cache line, and all of them together
// fit the first-level cache.
template <class T>
class Tables {
 public:
  static constexpr int kPiece = 64 / sizeof(T);

  Tables(const Splits& splits, Range rows) : splits_(splits), rows_(rows) {}

  // `values` is the piece of the kernel matrix, of which only `columns` columns count.
  void fill(const T* values, int64_t columns) {
    for (int64_t table = 0; table < round_up(rows_.size(), 32) / 4; ++table) {
      for (int v = 0; v < kVectors; ++v) {
        Vec<T> halves[2][4] = {};  // These are the four weighted sums of each two rows.
        for (int r = 0; r < 4 && 4 * table + r < rows_.size(); ++r) {
          const int lanes = std::clamp<int64_t>(columns - v * L, 0, L);
          const Vec<T> row = load(values + (4 * table + r) * kTile + v * L, lanes);
          for (int bits = 0; bits < 4; ++bits) {
            halves[r / 2][bits] += row * (bits >> r % 2 & 1 ? of_x_ : of_y_);
          }
        }
        for (int bits = 0; bits < 16; ++bits) {
          sums_[table][bits][v] = halves[0][bits % 4] + halves[1][bits / 4];
        }
      }
    }
  }

  // Adds `times` the piece's share of each split's statistic to `totals`. A vector's worth of
  // splits go together, so that a transposition can add up their lanes.
  void look_up(int64_t first_column, double times, double* totals) const {
    for (int64_t first = 0; first < splits_.count; first += L) {
      const int count = std::min<int64_t>(L, splits_.count - first);
      Vec<T> shares[L] = {}, together{};
      for (int s = 0; s < count; ++s) shares[s] = share(first + s, first_column);
      transpose(shares);
      for (const Vec<T>& lane : shares) together += lane;
      for (int s = 0; s < count; ++s) totals[first + s] += times * together[s];
    }
  }

 private:
  static constexpr int L = kLanes<T>, kVectors = kPiece / L;

  CGL_INLINE Vec<T> share(int64_t split, int64_t first_column) const {
    Vec<T> sums[2][kVectors] = {}, total{};
#pragma GCC unroll 3
    for (int w = 0; w < kTile / 32; ++w) {
      if (32 * w >= rows_.size()) break;
      const uint64_t offsets = uint64_t(splits_.word(rows_.begin / 32 + w)[split]) << 6;
#pragma GCC unroll 8
      for (int t = 0; t < 8; ++t) {
        const char* entry =
            reinterpret_cast<const char*>(sums_[8 * w + t]) + (offsets >> 4 * t & 15 << 6);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          // Loads of the same part of two cache lines conflict, so one line's loads stay together.
          sums[t % 2][v] = in_register(sums[t % 2][v] + reinterpret_cast<const Vec<T>*>(entry)[v]);
        }
      }
    }
    using Bits = decltype(Vec<T>{} != 0);
    Bits lane_bit;
    for (int lane = 0; lane < L; ++lane) lane_bit[lane] = 1 << lane;
    const Bits columns =
        Bits{} + int32_t(splits_.word(first_column / 32)[split] >> first_column % 32);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      total += (sums[0][v] + sums[1][v]) *
               ((columns & lane_bit << v * L) == 0 ? splat(of_y_) : splat(of_x_));
    }
    return total;
  }

  alignas(64) Vec<T> sums_[kTile / 4][16][kVectors];
  const Splits splits_;
  const Range rows_;
  const T of_x_ = T(1) / splits_.n, of_y_ = T(-1) / splits_.m;
};

template <class T>
struct Test {
  Points<T> points;
  int64_t blocks;
  double* totals;  // [blocks, splits]

  Test(Workspace& workspace, int64_t count, int64_t width, int64_t splits)
      : points(workspace, count, width),
        blocks(ceil_div(count, kTile)),
        totals(workspace.take<double>(blocks * splits)) {}

  void sum_tile_row(const Context& ctx, const Bandwidths<T>& kernel, const Splits& splits,
                    int64_t block) const {
    const FlushDenormals flush;  // Far pairs have values under the least normal number.
    const Range rows{block * kTile, std::min((block + 1) * kTile, points.count)};
    double* own = totals + block * splits.count;
    std::fill_n(own, splits.count, 0);
    Tables<T> tables(splits, rows);
    alignas(64) T values[kTile * kTile];
    for (int64_t first = rows.begin; first < points.count && !ctx.interrupted(); first += kTile) {
      const int64_t size = std::min(kTile, points.count - first), span = round_up(size, kGroup<T>);
      bool crowded = false;
      for (int64_t i = 0; i < rows.size(); i += kStrip) {
        T* strip = values + i * kTile;
        points.measure(rows.begin + i, {first, first + span}, strip, crowded, [](int, int) {});
        for (int64_t j = 0; j < span; j += kLanes<T>) {
          const KernelTerms<T> terms(kernel, strip + j);
#pragma GCC unroll 12
          for (int r = 0; r < kStrip; ++r) store(strip + r * kTile + j, terms.values[r]);
        }
      }
      for (int64_t j = 0; j < size; j += tables.kPiece) {
        tables.fill(values + j, size - j);
        tables.look_up(first + j, first == rows.begin ? 1 : 2, own);
      }
    }
  }
};

}  // namespace

int64_t mmd_test_workspace(const Context&, const Tensor& x, const Tensor& y, int64_t splits) {
  Workspace workspace;
  with_real(x,
            [&]<class T>(T) { Test<T>(workspace, x.shape[0] + y.shape[0], x.shape[1], splits); });
  return workspace.bytes();
}

void mmd_test(const Context& ctx, const Tensor& x, const Tensor& y,
              const std::vector<double>& alphas, const Tensor& scale, bool laplacian, int64_t seed,
              const Tensor& words, const Tensor& order, const Tensor& statistics,
              const Tensor& bytes) {
  with_real(x, [&]<class T>(T) {
    const int64_t n = x.shape[0], m = y.shape[0], width = x.shape[1];
    const Splits splits(words, n, m);
    const Bandwidths<T> kernel(alphas, scale, laplacian);
    Workspace workspace(bytes);
    Test<T> test(workspace, n + m, width, splits.count);
    const T *first = x.data<T>(), *second = y.data<T>();
    int64_t* row_at = order.data<int64_t>();
    const auto copy = [&](int64_t position, T* to) {
      const int64_t row = row_at[position];
      std::copy_n(row < n ? first + row * width : second + (row - n) * width, width, to);
    };
    splits.draw(0, Draws(seed, 0), row_at);
    test.points.find_centre(copy);
#pragma omp parallel num_threads(ctx.threads)
    {
#pragma omp for schedule(static) nowait
      for (int64_t s = 1; s < splits.count; ++s) splits.draw(s, Draws(seed, s), nullptr);
#pragma omp for schedule(static)
      for (int64_t p = 0; p < test.points.padded(); p += kGroup<T>) test.points.fill(p, copy);
#pragma omp for schedule(dynamic) nowait
      for (int64_t block = 0; block < test.blocks; ++block) {
        test.sum_tile_row(ctx, kernel, splits, block);
      }
    }
    double* out = statistics.data<double>();
    std::fill_n(out, splits.count, 0);
    for (int64_t block = 0; block < test.blocks; ++block) {
      for (int64_t s = 0; s < splits.count; ++s) out[s] += test.totals[block * splits.count + s];
    }
  });
}

}  // namespace cgl::CGL_BACKEND
