// Runs an element-wise rule over arrays, a vector at a time. elementwise_cuda.h has the same
// interface, so that a rule is written once. A rule is a struct of pointers and settings with
//   constants()              what it derives from scalars that live on the device;
//   operator()(at, constants) which reads and writes through at.load and at.store, and for
//                            sum_elements returns a std::pair of terms, zero where the inputs are.
#pragma once

#include <algorithm>

#include "common/kernel.h"
#include "common/simd.h"

namespace cgl::CGL_BACKEND {

template <class T, bool Whole>
struct Elements {
  int64_t first;
  int count;

  CGL_INLINE Vec<T> load(const T* array) const {
    return Whole ? CGL_BACKEND::load(array + first) : CGL_BACKEND::load(array + first, count);
  }
  CGL_INLINE void store(T* array, Vec<T> v) const {
    Whole ? CGL_BACKEND::store(array + first, v) : CGL_BACKEND::store(array + first, v, count);
  }
};

// Calls body(part, begin, end) in parallel for at most `most` parts of at least `least` items, and
// returns how many there were. The cuts do not depend on the threads, and a thread gets the same
// parts every time, which its cache may still hold.
template <class Body>
int64_t for_parts(const Context& ctx, int64_t items, int64_t least, int64_t most, Body body) {
  const int64_t size = round_up(std::max(least, ceil_div(items, most)), kVectorBytes);
  const int64_t parts = ceil_div(items, size);
#pragma omp parallel num_threads(ctx.threads) if (parts > 1)
  {
    const FlushDenormals flush;
#pragma omp for schedule(static) nowait
    for (int64_t part = 0; part < parts; ++part) {
      body(part, part * size, std::min(items, (part + 1) * size));
    }
  }
  return parts;
}

inline constexpr int64_t kLeastElements = 4096;

template <class T, class Body>
CGL_INLINE void for_vectors(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) body(Elements<T, true>{begin, kLanes<T>});
  if (begin < end) body(Elements<T, false>{begin, int(end - begin)});
}

template <class T, class Rule>
void for_elements(const Context& ctx, int64_t count, const Rule& rule) {
  const auto constants = rule.constants();
  for_parts(ctx, count, kLeastElements, INT32_MAX, [&](int64_t, int64_t begin, int64_t end) {
    // Copies, which the compiler knows that the stores leave alone.
    for_vectors<T>(begin, end, [rule, constants](auto at) { rule(at, constants); });
  });
}

// Also adds the sums of the rule's two terms to totals[2], by way of partials[2 * most].
template <class T, class Rule>
void sum_elements(const Context& ctx, int64_t count, const Rule& rule, double* partials,
                  int64_t most, double* totals) {
  const auto constants = rule.constants();
  const int64_t parts =
      for_parts(ctx, count, kLeastElements, most, [&](int64_t part, int64_t begin, int64_t end) {
        Vec<T> first{}, second{};
        for_vectors<T>(begin, end, [&, rule, constants](auto at) {
          const auto terms = rule(at, constants);
          first += terms.first, second += terms.second;
        });
        partials[2 * part] = sum(first), partials[2 * part + 1] = sum(second);
      });
  for (int64_t i = 0; i < 2 * parts; ++i) totals[i % 2] += partials[i];
}

}  // namespace cgl::CGL_BACKEND
