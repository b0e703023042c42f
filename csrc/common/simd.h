// One SIMD vector of the instruction set being compiled, on GCC/Clang vector extensions.
// Arithmetic, comparisons and `mask ? a : b` work on it directly.
#pragma once

#include <cmath>
#include <cstring>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "common/tensor.h"

#define CGL_INLINE inline __attribute__((always_inline))

namespace cgl::CGL_BACKEND {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::type;

template <class T>
CGL_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
CGL_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
CGL_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
CGL_INLINE __m256i first_words(int words) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// The first `count` (0 to kLanes) elements of 4 or 8 bytes, then zeros. Touches nothing after them.
template <class T>
CGL_INLINE Vec<T> load(const T* from, int count) {
  static_assert(sizeof(T) % 4 == 0);
#if defined(__AVX512F__)
  return Vec<T>(_mm512_maskz_loadu_epi32(_bzhi_u32(~0u, count * (sizeof(T) / 4)), from));
#elif defined(__AVX2__)
  const __m256i mask = first_words(count * (sizeof(T) / 4));
  return Vec<T>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask));
#else
  if (count == kLanes<T>) return load(from);
  Vec<T> v{};
  for (int i = 0; i < kLanes<T>; ++i) v[i] = i < count ? from[i] : T(0);
  return v;
#endif
}

template <class T>
CGL_INLINE void store(T* to, Vec<T> v, int count) {
  static_assert(sizeof(T) % 4 == 0);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, _bzhi_u32(~0u, count * (sizeof(T) / 4)), __m512i(v));
#elif defined(__AVX2__)
  const __m256i mask = first_words(count * (sizeof(T) / 4));
  _mm256_maskstore_epi32(reinterpret_cast<int*>(to), mask, __m256i(v));
#else
  if (count == kLanes<T>) return store(to, v);
  for (int i = 0; i < count; ++i) to[i] = v[i];
#endif
}

// The sum of the lanes, by halves.
template <class V>
CGL_INLINE auto sum(V v) {
  using T = std::decay_t<decltype(v[0])>;
  constexpr int lanes = sizeof(V) / sizeof(T);
  if constexpr (lanes == 2) {
    return T(v[0] + v[1]);
  } else {
    typename VectorOf<T, lanes / 2>::type halves[2];
    std::memcpy(halves, &v, sizeof v);
    return sum(halves[0] + halves[1]);
  }
}

template <class V>
CGL_INLINE V square_root(V v) {
  V root;
#pragma omp simd
  for (size_t i = 0; i < sizeof(V) / sizeof(v[0]); ++i) root[i] = std::sqrt(v[i]);
  return root;
}

}  // namespace cgl::CGL_BACKEND
