// The distances and kernel values of a strip of points against a range of others, for mmd2 and
// mmd_test. A matrix product gives the distances, and the few near pairs are then summed again.
#pragma once

#include <numeric>

#include "common/distance_cpu.h"
#include "common/gemm_tile.h"
#include "mmd/mmd.h"

namespace cgl::CGL_BACKEND {

// A product keeps kStrip points by kGroup points, or by kGroup columns, in registers.
inline constexpr int kStrip = 3 * kRegisters / 8;
template <class T>
inline constexpr int64_t kStep = std::lcm(kStrip, kGroup<T>);

// Pairs are visited in square tiles of this side, which every backend's kStep divides.
inline constexpr int64_t kTile = 96;

// The rows in the three layouts that the products need, each filled up to a multiple of kStep.
template <class T>
class Points {
 public:
  int64_t count, width;

  Points(Workspace& workspace, int64_t count, int64_t width)
      : count(count),
        width(width),
        given_(workspace.take<T>(padded() * pitch())),
        slices_(workspace.take<T>((padded() + kStrip) * pitch())),
        groups_{workspace.take<T>(padded() * width), width},
        norms_(workspace.take<T>(padded())),
        centre_(workspace.take<T>(pitch())) {}

  int64_t padded() const { return round_up(count, kStep<T>); }
  int64_t pitch() const { return round_up(width, kGroup<T>); }

  // Returns a point as it was given, followed by zeros up to the pitch.
  T* given(int64_t point) const { return given_ + point * pitch(); }

  // Returns kGroup centred columns of a point, which those of the next point follow. The spare
  // strip after each slice keeps the slices from sharing the same few sets of the cache.
  T* slice(int64_t point, int64_t column) const {
    return slices_ + column * (padded() + kStrip) + point * kGroup<T>;
  }

  // Call this on one thread, then `fill` for each group. copy(point, to) writes a point's columns.
  // The count and the width may have been lowered since the workspace was cut.
  template <class Copy>
  void find_centre(Copy copy) {
    groups_.width = width;
    // Any point among the rows serves as a centre, so a few rows are enough.
    const int64_t sample = std::min<int64_t>(count, 32);
    std::fill_n(centre_, pitch(), 0);
    for (int64_t s = 0; s < sample; ++s) {
      copy(s * count / sample, given_);
      for (int64_t k = 0; k < width; ++k) centre_[k] += given_[k] * (T(1) / sample);
    }
  }

  template <class Copy>
  void fill(int64_t first, Copy copy) const {
    const int64_t pitch = this->pitch();
    for (int64_t point = first; point < first + kGroup<T>; ++point) {
      T* row = given(point);
      // The points that fill up the last step lie at the centre, and a norm of 1 keeps them apart.
      point < count ? copy(point, row) : void(std::copy_n(centre_, width, row));
      std::fill(row + width, row + pitch, 0);
      Vec<T> squares[2] = {};
      for (int64_t k = 0; k < pitch; k += kGroup<T>) {
        for (int v = 0; v < 2; ++v) {
          const Vec<T> centred = load(row + k + v * L) - load(centre_ + k + v * L);
          store(slice(point, k) + v * L, centred);
          squares[v] += centred * centred;
        }
      }
      norms_[point] = point < count ? sum(squares[0] + squares[1]) : 1;
    }
    groups_.fill(first, [&](int64_t point, int64_t k) {
      return load(slice(point, k & -kGroup<T>) + (k & L));
    });
  }

  // Sets out[r * kTile + c] to the squared distance of points strip + r and columns.begin + c, and
  // calls on_tight(r, c) for each tight pair. Both ends of `columns` are multiples of kGroup.
  //
  // Where points lie in tight clusters, so many pairs are near that it is quicker to sum the whole
  // strip from centred differences, which are exact enough for all but the tight pairs. `crowded`
  // carries that finding from one strip of a tile to the next.
  template <class OnTight>
  void measure(int64_t strip, Range columns, T* out, bool& crowded, OnTight on_tight) const {
    uint64_t close[kStrip][2];
    if (!crowded) crowded = 3 * survey<false>(strip, columns, out, close) > kStrip * columns.size();
    if (crowded) survey<true>(strip, columns, out, close);
    for (int r = 0; r < kStrip; ++r) {
      for (int half = 0; half < 2; ++half) {
        for (uint64_t bits = close[r][half]; bits; bits &= bits - 1) {
          const int c = half * kTile / 2 + __builtin_ctzll(bits);
          const int64_t i = strip + r, j = columns.begin + c;
          out[r * kTile + c] = by_difference(i, j);
          if (out[r * kTile + c] < (norms_[i] + norms_[j]) * T(kTight)) on_tight(r, c);
        }
      }
    }
  }

 private:
  static constexpr int L = kLanes<T>;
  static constexpr int64_t kDepth = 128;  // Summing this many columns at a time limits rounding.

  // Fills in a strip's squared distances. Returns how many are too small to trust, and gives each
  // of those a bit in `close`, which has a word for each half of a row.
  template <bool Differences>
  int survey(int64_t strip, Range columns, T* out, uint64_t (&close)[kStrip][2]) const {
    for (int64_t j = columns.begin; j < columns.end; j += kGroup<T>) {
      sum_columns<Differences>(strip, j, out + (j - columns.begin));
    }
    const T* column_norms = norms_ + columns.begin;
    int count = 0;
    for (int r = 0; r < kStrip; ++r, out += kTile) {
      const T norm = norms_[strip + r];
      for (int half = 0; half < 2; ++half) {
        const int64_t first = half * kTile / 2, end = std::min(first + kTile / 2, columns.size());
        uint64_t trusted = 0;
        for (int64_t c = end - L; c >= first; c -= L) {
          const Vec<T> norms = load(column_norms + c) + norm;
          const Vec<T> squared = Differences ? load(out + c) : norms - 2 * load(out + c);
          store(out + c, squared);
          // A norm that overflowed fails the comparison too.
          trusted = trusted << L | lane_bits(squared > norms * T(Differences ? kTight : kNear));
        }
        close[r][half] = end > first ? trusted ^ ((1ull << (end - first)) - 1) : 0;
        count += __builtin_popcountll(close[r][half]);
      }
    }
    return count;
  }

  // Sums the products, or the squared differences, of a strip with a group. The strip stays in the
  // first-level cache while the groups stream past it.
  template <bool Differences>
  void sum_columns(int64_t strip, int64_t group, T* out) const {
    const int64_t width = this->width, next_slice = slice(0, kGroup<T>) - slices_;
    const T *left = slice(strip, 0), *right = groups_.at(group, 0);
    for (int64_t first = 0; first == 0 || first < width; first += kDepth) {
      Vec<T> sums[kStrip][2] = {};
      for (int64_t k = first; k < std::min(first + kDepth, width); k += kGroup<T>) {
        const int64_t depth = std::min<int64_t>(kGroup<T>, width - k);
        if constexpr (Differences) {
          add_squared_differences(sums, left, right + k * kGroup<T>, depth);
        } else {
          gemm_tile(sums, left, kGroup<T>, 1, right + k * kGroup<T>, kGroup<T>, depth);
        }
        left += next_slice;
      }
#pragma GCC unroll 24
      for (int e = 0; e < 2 * kStrip; ++e) {
        T* to = out + e / 2 * kTile + e % 2 * L;
        store(to, first ? load(to) + sums[e / 2][e % 2] : sums[e / 2][e % 2]);
      }
    }
  }

  static CGL_INLINE void add_squared_differences(Vec<T> (&sums)[kStrip][2], const T* left,
                                                 const T* right, int64_t depth) {
    for (int64_t k = 0; k < depth; ++k, right += kGroup<T>) {
      const Vec<T> others[] = {in_register(load(right)), in_register(load(right + L))};
#pragma GCC unroll 24
      for (int e = 0; e < 2 * kStrip; ++e) {
        const Vec<T> difference = others[e % 2] - left[e / 2 * kGroup<T> + k];
        sums[e / 2][e % 2] += difference * difference;
      }
    }
  }

  T by_difference(int64_t i, int64_t j) const {
    const T *a = given(i), *b = given(j);
    Vec<T> squares[2] = {};
    for (int64_t k = 0; k < width; k += kGroup<T>) {
      for (int v = 0; v < 2; ++v) {
        const Vec<T> difference = load(a + k + v * L) - load(b + k + v * L);
        squares[v] += difference * difference;
      }
    }
    return sum(squares[0] + squares[1]);
  }

  T *given_, *slices_;
  Groups<T> groups_;
  T *norms_, *centre_;
};

// Returns 2^x for x <= 0, to about two ulps, and 0 from x = -127 down. It takes half the operations
// of simd.h's exponential, which bound the speed of narrow points.
CGL_INLINE Vec<float> power_of_two(Vec<float> x) {
  constexpr float kRound = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  // The bits of negative numbers rise as they fall, and an integer minimum is one instruction.
  const Vec<uint32_t> bits = Vec<uint32_t>(x), floor = Vec<uint32_t>(splat(-127.f));
  x = Vec<float>(bits < floor ? bits : floor);
  const Vec<float> shifted = x + kRound, rest = x - (shifted - kRound);
  Vec<float> series = splat(0.00132647269f);  // These terms have the least error on [-0.5, 0.5].
  for (float term : {0.00967151266f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.f}) {
    series = series * rest + term;
  }
  return Vec<float>(Vec<uint32_t>(series) + (Vec<uint32_t>(shifted) << 23));
}

CGL_INLINE Vec<double> power_of_two(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp2(x[lane]);
  return x;
}

// The kernel values and pulls of one vector from each row of a strip's squared distances. The rows
// go together because each exponential is a long chain of dependent operations.
template <class T>
struct KernelTerms {
  Vec<T> values[kStrip] = {}, pulls[kStrip] = {};

  CGL_INLINE KernelTerms(const Bandwidths<T>& kernel, const T* squared) {
    Vec<T> u[kStrip];
#pragma GCC unroll 12
    for (int r = 0; r < kStrip; ++r) {
      u[r] = load(squared + r * kTile);
      if (kernel.laplacian) u[r] = square_root(u[r]);
    }
    for (int a = 0; a < kernel.count; ++a) {
      const T alpha = kernel.alpha(a);
#pragma GCC unroll 12
      for (int r = 0; r < kStrip; ++r) {
        const Vec<T> term = power_of_two(u[r] * (alpha * -kernel.kLog2e));
        values[r] += term;
        pulls[r] += term * alpha;
      }
    }
    if (!kernel.laplacian) return;
#pragma GCC unroll 12
    for (int r = 0; r < kStrip; ++r) pulls[r] = u[r] > 0 ? pulls[r] / u[r] : Vec<T>{};
  }
};

}  // namespace cgl::CGL_BACKEND
