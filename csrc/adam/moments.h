// Adam's running moments, for one element or a vector of them.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "common/tensor.h"

namespace cgl::CGL_BACKEND {

// Weight decay drives unused weights towards zero, where denormals would slow every later pass.
template <class T, class V>
CGL_HOST_DEVICE V flushed(V value) {
  constexpr T tiny = std::numeric_limits<T>::min();
  return (value < tiny) & (value > -tiny) ? V{} : value;
}

template <class T>
struct Moments {
  T *mean, *square;
  const double* count;
  double beta1, beta2;

  struct Constants {
    T beta1, beta2;
    T rate1, rate2;      // 1 - beta
    T unbias1, unbias2;  // 1 / (1 - beta ^ count)
  };

  CGL_HOST_DEVICE Constants constants() const {
    return {T(beta1),
            T(beta2),
            T(1 - beta1),
            T(1 - beta2),
            T(1 / (1 - std::pow(beta1, *count))),
            T(1 / (1 - std::pow(beta2, *count)))};
  }

  // Takes in a gradient, and returns both moments corrected for their start at zero.
  template <class At, class V>
  CGL_HOST_DEVICE std::pair<V, V> advance(At at, const Constants& k, V gradient) const {
    const V first = k.beta1 * at.load(mean) + k.rate1 * gradient;
    const V second = k.beta2 * at.load(square) + k.rate2 * gradient * gradient;
    at.store(mean, flushed<T>(first));
    at.store(square, flushed<T>(second));
    return {first * k.unbias1, second * k.unbias2};
  }
};

}  // namespace cgl::CGL_BACKEND
