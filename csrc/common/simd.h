// One SIMD vector of the instruction set being compiled, on GCC/Clang vector extensions.
// Arithmetic, comparisons and `mask ? a : b` work on it directly.
#pragma once

#include <cmath>
#include <cstring>
#include <new>
#include <utility>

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

// e^x for x <= 0, to about an ulp; zero below the least normal number.
CGL_INLINE Vec<float> exponential(Vec<float> x) {
  constexpr float kRound = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const Vec<float> shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  const Vec<float> r = x - n * 0.693359375f + n * 2.12194440e-4f;  // This is x - n ln 2.
  Vec<float> series = splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  const auto power = Vec<float>((Vec<uint32_t>(shifted) + 127) << 23);
  return x < -87.f ? Vec<float>{} : series * power;
}

// ln x for normal x > 0, to a few ulps, as e ln 2 + 2 atanh((m - 1) / (m + 1)) with x = m 2^e.
CGL_INLINE Vec<float> logarithm(Vec<float> x) {
  const Vec<int32_t> e = Vec<int32_t>(Vec<uint32_t>(x) - 0x3f3504f3) >> 23;  // m >= sqrt(1/2)
  const auto m = Vec<float>(Vec<uint32_t>(x) - (Vec<uint32_t>(e) << 23));
  const Vec<float> s = (m - 1) / (m + 1);
  Vec<float> series = splat(2.f / 9);
  for (float term : {2.f / 7, 2.f / 5, 2.f / 3, 2.f}) series = series * (s * s) + term;
  return x == x ? __builtin_convertvector(e, Vec<float>) * 0.693147181f + s * series : x;
}

CGL_INLINE Vec<double> exponential(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::exp(x[i]);
  return x;
}

CGL_INLINE Vec<double> logarithm(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::log(x[i]);
  return x;
}

// While one lives, its thread takes denormal numbers for zero: x86 chips can spend a hundred cycles
// on each.
struct FlushDenormals {
#if defined(__SSE2__)
  const unsigned before = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(before); }
#else
  FlushDenormals() {}
#endif
};

// Uninitialised working memory that starts on a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(::operator new(count * sizeof(T), kLine)) {}
  Scratch(Scratch&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  ~Scratch() { ::operator delete(data_, kLine); }
  T* get() const { return static_cast<T*>(data_); }

 private:
  static constexpr std::align_val_t kLine{64};
  void* data_;
};

}  // namespace cgl::CGL_BACKEND
