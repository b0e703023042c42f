// The entry point, for whichever common/elementwise_*.h was included first.
#pragma once

#include "adam/adam.h"
#include "adam/moments.h"
#include "common/shape.h"

namespace cgl::CGL_BACKEND {

template <class T>
struct AdamRule {
  T* weight;
  const T *gradient, *importance, *anchor;
  const double* scale;
  Moments<T> moments;
  T lr, eps, weight_decay;

  struct Constants {
    typename Moments<T>::Constants moments;
    T scale;
  };

  CGL_HOST_DEVICE Constants constants() const {
    return {moments.constants(), scale ? T(*scale) : T(1)};
  }

  template <class At>
  CGL_HOST_DEVICE void operator()(At at, const Constants& k) const {
    const auto w = at.load(weight);
    auto total = k.scale * at.load(gradient) + weight_decay * w;
    if (importance) total += T(2) * at.load(importance) * (w - at.load(anchor));
    const auto [mean, square] = moments.advance(at, k.moments, total);
    at.store(weight, flushed<T>(w - lr * mean / (square_root(square) + eps)));
  }
};

void adam_step(const Context& ctx, const Tensor& weight, const Tensor& gradient, const Tensor& mean,
               const Tensor& square, const Tensor& count, const Tensor& importance,
               const Tensor& anchor, const Tensor& scale, double lr, double beta1, double beta2,
               double eps, double weight_decay) {
  CGL_CHECK(bool(importance) == bool(anchor), "give both importance and anchor, or neither");
  with_real(weight, [&]<class T>(T) {
    const AdamRule<T> rule{
        weight.data<T>(),
        shaped_like<T>(gradient, "gradient", weight),
        importance ? shaped_like<T>(importance, "importance", weight) : nullptr,
        anchor ? shaped_like<T>(anchor, "anchor", weight) : nullptr,
        scale ? shaped<double>(scale, "scale", {}) : nullptr,
        {shaped_like<T>(mean, "mean", weight), shaped_like<T>(square, "square", weight),
         shaped<double>(count, "count", {}), beta1, beta2},
        T(lr),
        T(eps),
        T(weight_decay)};
    for_elements<T>(ctx, weight.numel(), rule);
  });
}

}  // namespace cgl::CGL_BACKEND
