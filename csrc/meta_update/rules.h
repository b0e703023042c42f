// The entry points, for whichever common/elementwise_*.h was included first.
#pragma once

#include "adam/moments.h"
#include "common/shape.h"
#include "meta_update/meta_update.h"

namespace cgl::CGL_BACKEND {

template <class T>
struct InnerStepRule {
  const T *weight, *gradient, *rate;
  T *means, *squares;
  const double* count;
  double beta1, beta2;
  T *fast, *by_rate, *by_gradient;
  T limit, leak, eps;

  using Constants = Decay<T>;
  CGL_HOST_DEVICE Constants constants() const { return Decay<T>::at(*count, beta1, beta2); }

  template <class At>
  CGL_HOST_DEVICE void operator()(At at, const Constants& k) const {
    using V = decltype(at.load(weight));
    const V w = at.load(weight), raw = at.load(gradient), r = at.load(rate);
    const V g = raw > limit ? V{} + limit : raw < -limit ? V{} - limit : raw;
    const auto [mean, square] = k.advance(at, means, squares, g);
    const V inverse = T(1) / square_root(square * k.unbias2 + eps);
    const V direction = mean * k.unbias1 * inverse;
    const V slope = r > T(0) ? V{} + T(1) : V{} + leak;
    at.store(fast, w - slope * r * direction);
    at.store(by_rate, -slope * direction);
    if (by_gradient) {
      const V gain = k.rate1 * k.unbias1 - direction * inverse * g * (k.rate2 * k.unbias2);
      at.store(by_gradient, g == raw ? -slope * r * inverse * gain : V{});
    }
  }
};

struct NoConstants {
  CGL_HOST_DEVICE int constants() const { return 0; }
};

template <class T>
struct RateGradientRule : NoConstants {
  T* by_rate;
  const T *at_fast, *at_weight;

  template <class At>
  CGL_HOST_DEVICE auto operator()(At at, int) const {
    const auto of_weight = at.load(at_weight), of_rate = at.load(by_rate) * at.load(at_fast);
    at.store(by_rate, of_rate);
    return std::make_pair(of_weight * of_weight, of_rate * of_rate);
  }
};

template <class T>
struct DescendRule : NoConstants {
  T *weight, *rate;
  const T *fast, *gradient, *at_fast, *at_weight;
  T lr;

  template <class At>
  CGL_HOST_DEVICE void operator()(At at, int) const {
    using V = decltype(at.load(weight));
    const V r = at.load(rate), moved = r + lr * at.load(at_fast) * at.load(gradient);
    at.store(weight, at.load(fast) - (r < T(0) ? V{} : r) * at.load(at_weight));
    at.store(rate, moved);
  }
};

void meta_inner_step(const Context& ctx, const Tensor& weight, const Tensor& gradient,
                     const Tensor& rate, const Tensor& mean, const Tensor& square,
                     const Tensor& count, const Tensor& fast, const Tensor& by_rate,
                     const Tensor& by_gradient, double limit, double leak, double beta1,
                     double beta2, double eps) {
  with_real(weight, [&]<class T>(T) {
    const InnerStepRule<T> rule{
        weight.data<T>(),
        shaped_like<T>(gradient, "gradient", weight),
        shaped_like<T>(rate, "rate", weight),
        shaped_like<T>(mean, "mean", weight),
        shaped_like<T>(square, "square", weight),
        shaped<double>(count, "count", {}),
        beta1,
        beta2,
        shaped_like<T>(fast, "fast", weight),
        shaped_like<T>(by_rate, "by_rate", weight),
        by_gradient ? shaped_like<T>(by_gradient, "by_gradient", weight) : nullptr,
        T(limit),
        T(leak),
        T(eps)};
    for_elements<T>(ctx, weight.numel(), rule);
  });
}

void meta_rate_gradient(const Context& ctx, const Tensor& by_rate, const Tensor& at_fast,
                        const Tensor& at_weight, const Tensor& squares, const Tensor& partials) {
  const int64_t most = std::max<int64_t>(partials.shape[0], 1);
  with_real(by_rate, [&]<class T>(T) {
    const RateGradientRule<T> rule{{},
                                   by_rate.data<T>(),
                                   shaped_like<T>(at_fast, "at_fast", by_rate),
                                   shaped_like<T>(at_weight, "at_weight", by_rate)};
    sum_elements<T>(ctx, by_rate.numel(), rule, shaped<double>(partials, "partials", {most, 2}),
                    most, shaped<double>(squares, "squares", {2}));
  });
}

void meta_descend(const Context& ctx, const Tensor& weight, const Tensor& rate, const Tensor& fast,
                  const Tensor& gradient, const Tensor& at_fast, const Tensor& at_weight,
                  double lr) {
  with_real(weight, [&]<class T>(T) {
    const DescendRule<T> rule{{},
                              weight.data<T>(),
                              shaped_like<T>(rate, "rate", weight),
                              shaped_like<T>(fast, "fast", weight),
                              shaped_like<T>(gradient, "gradient", weight),
                              shaped_like<T>(at_fast, "at_fast", weight),
                              shaped_like<T>(at_weight, "at_weight", weight),
                              T(lr)};
    for_elements<T>(ctx, weight.numel(), rule);
  });
}

}  // namespace cgl::CGL_BACKEND
