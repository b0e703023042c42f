// A step is one pass, a vector at a time, with a fixed share of the weights for each thread. Idle
// rows take all their steps while they are in the first-level cache, so the divider sets the pace.
#include <vector>

#include "common/elementwise_cpu.h"

#include "adam/arguments.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kStepsBetweenLooks = 16;

// Whether a row without a penalty has decayed as far as it can: its first moments are zero, and
// its decay is too small to move them or its second moments. From then on only the latter shrink.
template <class T>
bool at_rest(const AdamArrays<T>& arrays, const AdamStep<T>& step, int64_t begin, int64_t end) {
  decltype(Vec<T>{} != 0) moving{};
  for_vectors<T>(begin, end, [&](auto at) {
    const Vec<T> push = step.decay.rate1 * (step.weight_decay * at.load(arrays.weight));
    moving |= (at.load(arrays.mean) != 0) | (push != 0);
  });
  return !arrays.importance && sum(moving) == 0;
}

template <class T>
void take_idle_steps(const AdamArrays<T> arrays, const std::vector<AdamStep<T>>& steps,
                     int64_t begin, int64_t end) {
  size_t done = 0;
  for (; done < steps.size(); ++done) {
    const AdamStep<T> step = steps[done];
    if (done % kStepsBetweenLooks == 0 && at_rest(arrays, step, begin, end)) break;
    for_vectors<T>(begin, end, [=](auto at) { arrays.update(at, step, Vec<T>{}); });
  }
  for (; done < steps.size(); ++done) {
    const T beta2 = steps[done].decay.beta2;
    for_vectors<T>(begin, end, [=](auto at) {
      at.store(arrays.square, flushed<T>(beta2 * at.load(arrays.square)));
    });
  }
}

}  // namespace

void adam_step(const Context& ctx, const std::vector<AdamTensors>& weights,
               const std::vector<Tensor>& gradients, const AdamSettings& settings,
               const Tensor& scale) {
  CGL_CHECK(weights.size() == gradients.size(), "each weight needs one gradient");
  const AdamClock clock(settings);
  const double factor = scale ? *shaped<double>(scale, "scale", {}) : 1;
  for (size_t i = 0; i < weights.size(); ++i) {
    with_real(weights[i].weight, [&]<class T>(T) {
      const Descent<T> in(weights[i], gradients[i]);
      const AdamStep<T> step = clock.step<T>(*clock.count);
      for_parts(ctx, in.size, 4 * kLeastElements, INT32_MAX, [&](int64_t, auto begin, auto end) {
        // The compiler knows that the stores leave these copies alone.
        for_vectors<T>(begin, end, [in, step, factor = T(factor)](auto at) {
          in.arrays.update(at, step, factor * at.load(in.gradient));
        });
      });
    });
  }
}

void adam_idle_steps(const Context& ctx, const AdamTensors& weight, const Tensor& rows,
                     const AdamSettings& settings, const Tensor& since) {
  with_real(weight.weight, [&]<class T>(T) {
    const IdleRows<T> in(weight, rows, settings, since);
    std::vector<AdamStep<T>> steps;
    for (double number = *in.since + 1; number <= *in.clock.count; ++number) {
      steps.push_back(in.clock.template step<T>(number));
    }
#pragma omp parallel num_threads(ctx.threads) if (in.count * in.width * steps.size() > 1 << 15)
    {
      const FlushDenormals flush;
#pragma omp for schedule(dynamic, 32) nowait
      for (int64_t i = 0; i < in.count; ++i) {
        take_idle_steps(in.arrays, steps, in.rows[i] * in.width, (in.rows[i] + 1) * in.width);
      }
    }
  });
}

}  // namespace cgl::CGL_BACKEND
