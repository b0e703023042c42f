// The filter for dense rows. It rounds each centred row to 16-bit integers, which a CPU multiplies
// twice as fast as floats, and knows how far that moved the row, so the counts stay exact. A tile
// of products serves both its rows and its columns, and only tiles between classes are computed.
#pragma once

#include "coverage/tally_cpu.h"

namespace cgl::CGL_BACKEND {

using Words = Vec<int32_t>;  // Each lane holds two 16-bit integers.

// Returns, in each lane, the product of the low halves plus that of the high halves.
CGL_INLINE Words multiply_halves(Words a, Words b) {
#if defined(__AVX512F__)
  return Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  return Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

template <class T>
class DenseFilter {
 public:
  DenseFilter(Workspace& workspace, int threads, DenseRows<T> rows)
      : rows_(rows),
        words_{workspace.take<int32_t>(round_up(rows.count, kWide) * words(rows.width)),
               words(rows.width)},
        centre_(workspace.take<T>(rows.width)),
        tiles_(workspace.take<float>(threads * kSide * kStride)),
        tally_(workspace, threads, rows.count) {}

  void count(const Context& ctx, const Classes& classes, int64_t* counts) {
    const double scale = filter_scale(classes.squared_radius);
    const float limit = float(classes.squared_radius * scale * scale);
    find_centre();
    tally_.start(classes.count, limit);
    int64_t side = kSide;  // Large tiles reuse more of the cache, but every thread needs a few.
    while (side > 64 && classes.count * classes.count < 16 * ctx.threads * side * side) side /= 2;
    const int64_t tasks = ceil_div(classes.count, side) * ctx.threads;
#pragma omp parallel num_threads(ctx.threads)
    {
#pragma omp for schedule(static)
      for (int64_t first = 0; first < classes.count; first += kWide) {
        round_group(classes, first, T(scale), std::min(std::sqrt(limit), 1e18f));
      }
#pragma omp for schedule(dynamic)
      for (int64_t task = 0; task < tasks; ++task) {
        const int64_t i = task / ctx.threads * side, first = classes.ends[i] / kWide * kWide;
        for (int64_t j = first + task % ctx.threads * side; j < classes.count && !ctx.interrupted();
             j += ctx.threads * side) {
          count_tile(classes, {i, std::min(i + side, classes.count)},
                     {j, std::min(j + side, classes.count)});
        }
      }
    }
    tally_.finish(classes, counts);
  }

 private:
  // The products of kTall rows with kWide rows stay in registers for kDepth words, and are then
  // added up as floats.
  static constexpr int L = kLanes<float>, kWide = kGroup<float>, kTall = kRegisters / 4;
  static constexpr int64_t kDepth = 128, kSide = 256, kStride = kSide + 16;

  // Two vectors of columns make one vector of words: the first gives the low halves.
  static int64_t words(int64_t width) {
    return width / kWide * L + std::min<int64_t>(width % kWide, L);
  }

  void find_centre() {
    const T share = T(1) / rows_.sample_size();
    std::fill_n(centre_, rows_.width, 0);
    for (int64_t s = 0; s < rows_.sample_size(); ++s) {
      const T* row = rows_.sampled(s);
      for (int64_t k = 0; k < rows_.width; ++k) centre_[k] += share * row[k];
    }
  }

  // Returns a row's centred and scaled columns from k on, with zeros past the width.
  CGL_INLINE Vec<float> centred(const T* row, int64_t k, T scale) const {
    if constexpr (std::is_same_v<T, float>) {
      if (k + L <= rows_.width) return (load(row + k) - load(centre_ + k)) * scale;
    }
    Vec<float> some{};
    for (int lane = 0; lane < std::min<int64_t>(L, rows_.width - k); ++lane) {
      some[lane] = float((row[k + lane] - centre_[k + lane]) * scale);
    }
    return some;
  }

  // Returns the largest factor for a row at which each entry fits 16 bits and, by the
  // Cauchy-Schwarz inequality, each product over kDepth words fits 32. It is 0 for a row too long
  // for float32.
  float largest_factor(const T* row, T scale) const {
    Vec<float> peaks{};
    float most = 1e-12f;
    for (int64_t first = 0; first < rows_.width; first += 2 * kDepth) {
      Vec<float> squares{};
      for (int64_t k = first; k < std::min(first + 2 * kDepth, rows_.width); k += L) {
        const Vec<float> value = centred(row, k, scale), square = value * value;
        squares += square;
        peaks = square > peaks ? square : peaks;
      }
      if (!(sum(squares) < 1e24f)) return 0;
      most = std::max(most, sum(squares));
    }
    for (int lane = 0; lane < L; ++lane) most = std::max(most, 2 * peaks[lane]);
    return 46300 / std::sqrt(most);
  }

  // If rounding moves two rows by a and b, their distance changes by at most a + b. At the radius
  // r its square then changes by at most (2 r a + 2 a^2) + (2 r b + 2 b^2), a slack for each row.
  void round_group(const Classes& classes, int64_t first, T scale, float radius) const {
    const int size = std::min<int64_t>(kWide, classes.count - first);
    float factors[kWide] = {};
    for (int p = 0; p < size; ++p)
      factors[p] = largest_factor(rows_[classes.order[first + p]], scale);
    Vec<float> norms[kWide] = {}, moves[kWide] = {};
    words_.fill(first, [&](int64_t position, int64_t word) {
      const int p = position - first;
      if (factors[p] == 0) return Words{};
      Vec<uint32_t> halves[2];
      for (int v = 0; v < 2; ++v) {
        constexpr float kRound =
            0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
        const T* row = rows_[classes.order[position]];
        const Vec<float> value = centred(row, 2 * word + v * L, scale) * factors[p];
        const Vec<float> shifted = value + kRound, whole = shifted - kRound;
        norms[p] += whole * whole;
        moves[p] += (value - whole) * (value - whole);
        halves[v] = Vec<uint32_t>(shifted);
      }
      return Words((halves[0] & 0xffff) | halves[1] << 16);
    });
    // This bounds the relative error of all the float32 sums, here and in the tally.
    const float error = (rows_.width / L + rows_.width / kDepth + 32) * 0x1p-24f;
    for (int p = 0; p < size; ++p) {
      const float unit = factors[p] ? 1 / factors[p] : NAN, norm = sum(norms[p]) * unit * unit;
      const float move = std::sqrt(sum(moves[p])) * unit * (1 + error) + std::sqrt(norm) * 0x1p-21f;
      tally_.describe(first + p, unit, norm,
                      2 * move * (radius + move) + error * norm + kUnderflow);
    }
  }

  // A group of columns stays in the first-level cache while the rows stream past it, and the next
  // group is fetched a little with each strip of rows.
  void multiply(const int64_t* ends, Range rows, Range columns, float* out) const {
    for (int64_t k = 0; k == 0 || k < words_.width; k += kDepth) {
      const int64_t depth = std::min(kDepth, words_.width - k);
      for (int64_t j = columns.begin; j < columns.end; j += kWide) {
        for (int64_t i = rows.begin; i < rows.end && ends[i] < j + kWide; i += kTall) {
          const bool wrap = j + kWide >= columns.end;
          const int64_t ahead = (wrap ? k + depth : k) + (i - rows.begin) % kDepth;
          if (ahead + kTall <= words_.width) {
            const int32_t* next = words_.at(wrap ? columns.begin : j + kWide, ahead);
            for (int e = 0; e < kTall * kWide; e += 16) __builtin_prefetch(next + e, 0, 2);
          }
          Words sums[kTall][2] = {};
          const int32_t *a = words_.at(i, k), *b = words_.at(j, k);
#pragma GCC unroll 2
          for (int64_t at = 0; at < depth * kWide; at += kWide) {
            const Words right[] = {load(b + at), load(b + at + L)};
#pragma GCC unroll 16
            for (int e = 0; e < 2 * kTall; ++e) {
              sums[e / 2][e % 2] += multiply_halves(splat(a[at + e / 2]), right[e % 2]);
            }
          }
          float* corner = out + (i - rows.begin) * kStride + (j - columns.begin);
#pragma GCC unroll 16
          for (int e = 0; e < 2 * kTall; ++e) {
            float* to = corner + e / 2 * kStride + e % 2 * L;
            const auto part = __builtin_convertvector(sums[e / 2][e % 2], Vec<float>);
            store(to, k ? load(to) + part : part);
          }
        }
      }
    }
  }

  void count_tile(const Classes& classes, Range rows, Range columns) const {
    const int64_t *ends = classes.ends, *order = classes.order;
    rows.end = std::lower_bound(ends + rows.begin, ends + rows.end, columns.end) - ends;
    float* products = tiles_ + omp_get_thread_num() * kSide * kStride;
    multiply(ends, rows, columns, products);
    for (int64_t i = rows.begin; i < rows.end; ++i, products += kStride) {
      const Range later{std::max(columns.begin, ends[i]), columns.end};
      tally_.add(i, later, products, columns.begin, [&](int64_t j) {
        return rows_.squared_distance(order[i], order[j]) < classes.squared_radius;
      });
    }
  }

  DenseRows<T> rows_;
  Groups<int32_t> words_;
  T* centre_;
  float* tiles_;
  Tally<float> tally_;
};

}  // namespace cgl::CGL_BACKEND
