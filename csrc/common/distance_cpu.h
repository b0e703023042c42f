// What the distance ops share on the CPU: points laid out for a product in SIMD registers.
#pragma once

#include <algorithm>
#include <utility>

#include "common/simd.h"
#include "common/workspace.h"

namespace cgl::CGL_BACKEND {

// A product's inner loop holds one column of this many points in two vectors.
template <class T>
inline constexpr int kGroup = 2 * kLanes<T>;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Returns one bit for each lane of a comparison's result, with the first lane in the lowest bit.
template <class Mask>
CGL_INLINE unsigned lane_bits(Mask mask) {
  [[maybe_unused]] constexpr bool kWide = sizeof(mask[0]) == 8;
#if defined(__AVX512F__)
  return kWide ? _mm512_movepi64_mask(__m512i(mask)) : _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__)
  return kWide ? _mm256_movemask_pd(__m256d(mask)) : _mm256_movemask_ps(__m256(mask));
#elif defined(__SSE2__)
  return kWide ? _mm_movemask_pd(__m128d(mask)) : _mm_movemask_ps(__m128(mask));
#else
  unsigned bits = 0;
  for (size_t lane = 0; lane < sizeof mask / sizeof mask[0]; ++lane) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

template <int Offset, class V, size_t... Lane>
CGL_INLINE V interleave(V a, V b, std::index_sequence<Lane...>) {
  return V{(Lane % 2 ? b : a)[Offset + Lane / 2]...};
}

template <class V, int Lanes>
CGL_INLINE void transpose(V (&rows)[Lanes]) {
  constexpr std::make_index_sequence<Lanes> lanes;
#pragma GCC unroll 4
  for (int round = 1; round < Lanes; round *= 2) {
    V next[Lanes];
#pragma GCC unroll 8
    for (int r = 0; r < Lanes / 2; ++r) {
      next[2 * r] = interleave<0>(rows[r], rows[r + Lanes / 2], lanes);
      next[2 * r + 1] = interleave<Lanes / 2>(rows[r], rows[r + Lanes / 2], lanes);
    }
#pragma GCC unroll 16
    for (int r = 0; r < Lanes; ++r) rows[r] = next[r];
  }
}

// Points stored a group at a time, and column by column within a group.
template <class T>
struct Groups {
  T* data;  // [groups, width, kGroup]
  int64_t width;

  T* at(int64_t point, int64_t column) const {
    const int64_t lane = point & (kGroup<T> - 1);
    return data + (point - lane) * width + column * kGroup<T> + lane;
  }

  // Fills the group that starts at point `first`. read(point, column) returns a point's columns
  // from that one on as a vector, in which the lanes past the width are ignored.
  template <class Read>
  void fill(int64_t first, Read read) const {
    for (int64_t point = first; point < first + kGroup<T>; point += kLanes<T>) {
      for (int64_t column = 0; column < width; column += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        for (int r = 0; r < kLanes<T>; ++r) square[r] = read(point + r, column);
        transpose(square);
        T* to = at(point, column);
        const int count = std::min<int64_t>(kLanes<T>, width - column);
        for (int c = 0; c < count; ++c) store(to + c * kGroup<T>, square[c]);
      }
    }
  }
};

}  // namespace cgl::CGL_BACKEND
