// The sampler's random numbers: a hash of (seed, node, step), so no thread carries any state.
//
// Both backends run Floyd's algorithm on them. To keep k of n positions, for `last` from n - k to
// n - 1: take up_to(last), or `last` itself if that was taken already.
#pragma once

#include "common/tensor.h"

namespace cgl::CGL_BACKEND {

class Draws {
 public:
  CGL_HOST_DEVICE Draws(int64_t seed, int64_t node) : key_(mix(mix(uint64_t(seed), 1), node + 1)) {}

  // Uniform on 0 to `last`: the top of a 64 x 32-bit product, so the bias is under 2^-33.
  CGL_HOST_DEVICE int32_t up_to(int32_t last) const {
    const uint64_t choices = uint64_t(last) + 1, bits = mix(key_, choices);
    return int32_t(((bits >> 32) * choices + ((bits & 0xffffffffu) * choices >> 32)) >> 32);
  }

 private:
  // Output number `step` of SplitMix64 started at `state`.
  CGL_HOST_DEVICE static uint64_t mix(uint64_t state, uint64_t step) {
    uint64_t z = state + step * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
  }

  uint64_t key_;
};

}  // namespace cgl::CGL_BACKEND
