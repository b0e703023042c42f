// Adam's update, for one element or a vector of them. `at` says which, through load and store.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "adam/adam.h"
#include "common/shape.h"

namespace cgl::CGL_BACKEND {

// Weight decay drives unused weights towards zero, where denormals would slow every later pass.
// Vectors on x86 need no help, because every kernel there runs under FlushDenormals.
template <class T, class V>
CGL_HOST_DEVICE V flushed(V value) {
#if defined(__SSE2__)
  if constexpr (!std::is_same_v<V, T>) return value;
#endif
  constexpr T tiny = std::numeric_limits<T>::min();
  return (value < tiny) & (value > -tiny) ? V{} : value;
}

// The factors of one step's moments.
template <class T>
struct Decay {
  T beta1, beta2;
  T rate1, rate2;      // These are 1 - beta.
  T unbias1, unbias2;  // These are 1 / (1 - beta ^ count), which corrects for the start at zero.

  static CGL_HOST_DEVICE Decay at(double count, double beta1, double beta2) {
    return {T(beta1),
            T(beta2),
            T(1 - beta1),
            T(1 - beta2),
            T(1 / (1 - std::pow(beta1, count))),
            T(1 / (1 - std::pow(beta2, count)))};
  }

  // Takes a gradient into the stored moments, and returns them.
  template <class At, class V>
  CGL_HOST_DEVICE std::pair<V, V> advance(At at, T* mean, T* square, V gradient) const {
    const V first = beta1 * at.load(mean) + rate1 * gradient;
    const V second = beta2 * at.load(square) + rate2 * gradient * gradient;
    at.store(mean, flushed<T>(first));
    at.store(square, flushed<T>(second));
    return {first, second};
  }
};

// The numbers of one step. The corrections of the moments are folded into `lr` and `eps`.
template <class T>
struct AdamStep {
  Decay<T> decay;
  T lr, eps, weight_decay;
};

// The checked settings.
struct AdamClock {
  const double* count;
  double lr, beta1, beta2, eps, weight_decay;

  explicit AdamClock(const AdamSettings& s)
      : count(shaped<double>(s.count, "count", {})),
        lr(s.lr),
        beta1(s.beta1),
        beta2(s.beta2),
        eps(s.eps),
        weight_decay(s.weight_decay) {}

  template <class T>
  CGL_HOST_DEVICE AdamStep<T> step(double number) const {
    const auto exact = Decay<double>::at(number, beta1, beta2);
    const double root = std::sqrt(exact.unbias2);
    return {{T(beta1), T(beta2), T(exact.rate1), T(exact.rate2), 1, 1},
            T(lr * exact.unbias1 / root),
            T(eps / root),
            T(weight_decay)};
  }
};

// The checked tensors of one weight. All are null for a weight that is None.
template <class T>
struct AdamArrays {
  T *weight = nullptr, *mean = nullptr, *square = nullptr;
  const T *importance = nullptr, *anchor = nullptr;

  AdamArrays() = default;
  explicit AdamArrays(const AdamTensors& t) {
    if (!t.weight) return;
    CGL_CHECK(bool(t.importance) == bool(t.anchor), "give both importance and anchor, or neither");
    weight = t.weight.data<T>();
    mean = shaped_like<T>(t.mean, "mean", t.weight);
    square = shaped_like<T>(t.square, "square", t.weight);
    if (!t.importance) return;
    importance = shaped_like<T>(t.importance, "importance", t.weight);
    anchor = shaped_like<T>(t.anchor, "anchor", t.weight);
  }

  // Takes a step, and returns the new weight.
  template <class At, class V>
  CGL_HOST_DEVICE V update(At at, const AdamStep<T>& step, V gradient) const {
    const V w = at.load(weight);
    gradient += step.weight_decay * w;
    if (importance) gradient += T(2) * at.load(importance) * (w - at.load(anchor));
    const auto [first, second] = step.decay.advance(at, mean, square, gradient);
    const V moved = flushed<T>(w - step.lr * first / (square_root(second) + step.eps));
    at.store(weight, moved);
    return moved;
  }
};

}  // namespace cgl::CGL_BACKEND
