// 16-bit floats to and from float, without branches, so that loops over them are vectorised.
#pragma once

#include <bit>

#include "common/simd.h"

namespace cgl::CGL_BACKEND {

template <class T>
CGL_INLINE Sum<T> to_sum(T x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<float>(uint32_t(x.bits) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
    const uint32_t size = x.bits & 0x7fffu, sign = (x.bits & 0x8000u) << 16;
    const uint32_t normal = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
    const uint32_t tiny = std::bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24f);
    const uint32_t is_tiny = -uint32_t(size < 0x400);
    return std::bit_cast<float>(sign | (tiny & is_tiny) | (normal & ~is_tiny));
  } else {
    return x;
  }
}

// Rounds to the nearest, ties to even.
template <class T>
CGL_INLINE T from_sum(Sum<T> x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const uint32_t bits = std::bit_cast<uint32_t>(x);
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    return {uint16_t(nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (std::is_same_v<T, Half>) {
    const uint32_t bits = std::bit_cast<uint32_t>(x), size = bits & 0x7fffffff;
    const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // Floats just above 0.5 are as far apart as the subnormal halves are.
    const uint32_t tiny = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5f) - 0x3f000000;
    const uint32_t large = size > 0x7f800000 ? 0x7e00 : normal < 0x7c00 ? normal : 0x7c00;
    const uint32_t is_tiny = -uint32_t(size < 113u << 23);
    return {uint16_t((bits >> 16 & 0x8000) | (tiny & is_tiny) | (large & ~is_tiny))};
  } else {
    return x;
  }
}

}  // namespace cgl::CGL_BACKEND
