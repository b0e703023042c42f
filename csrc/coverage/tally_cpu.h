// Turns approximate distances into exact counts; the dense and the sparse filter both end here.
#pragma once

#include <omp.h>

#include <array>

#include "common/distance_cpu.h"
#include "coverage/coverage.h"

namespace cgl::CGL_BACKEND {

template <class T>
double exact_distance(const T* a, const T* b, int64_t width) {
  constexpr int kWays = 4 * kLanes<double>;
  double sums[kWays] = {}, total = 0;
  int64_t k = 0;
  for (; k + kWays <= width; k += kWays) {
#pragma omp simd
    for (int way = 0; way < kWays; ++way) {
      const double difference = double(a[k + way]) - b[k + way];
      sums[way] += difference * difference;
    }
  }
  for (; k < width; ++k) total += (double(a[k]) - b[k]) * (double(a[k]) - b[k]);
  for (int way = 0; way < kWays; way += kLanes<double>) total += sum(load(sums + way));
  return total;
}

// The rows in class order. A position meets only the positions from ends[position] on.
template <class T>
struct Classes {
  const T* x;
  int64_t count, width;
  const int64_t *order, *ends;
  double squared_radius;

  const T* row(int64_t position) const { return x + order[position] * width; }

  int64_t sample_size() const { return std::min(count, kSampledRows); }
  const T* sampled_row(int64_t s) const { return row(s * count / sample_size()); }
};

// Each thread counts into its own array, in integers as wide as the filter's type F.
template <class F>
class Tally {
  using Count = std::conditional_t<sizeof(F) == 4, int32_t, int64_t>;

 public:
  Tally(Workspace& workspace, int threads, int64_t count)
      : threads_(threads),
        stride_(round_up(count, 16)),
        counts_(workspace.take<Count>(threads * stride_)) {}

  // The filter's squared distances are in units where the squared radius is `limit`, and off by at
  // most `error` times the sum of the two squared norms.
  void start(const F* norms, F error, F limit) {
    norms_ = norms, error_ = error, limit_ = limit;
    std::fill_n(counts_, threads_ * stride_, 0);
  }

  // Counts position i's pairs with `columns`; squared[0] is its distance to the first of them.
  template <class T>
  void add(const Classes<T>& classes, int64_t i, Range columns, const F* squared) const {
    Count* counts = counts_ + omp_get_thread_num() * stride_;
    const F *norms = norms_ + columns.begin, norm = norms_[i], error = error_, limit = limit_;
    Vec<Count> found{}, open{};
    // Whether a pair is inside the radius for certain, and whether it is undecided.
    const auto decide = [&](int64_t j, int lanes) __attribute__((always_inline)) {
      const Vec<F> gap = load(squared + j, lanes) - limit;
      const Vec<F> bound = (load(norms + j, lanes) + norm) * error + F(kUnderflow);
      const Vec<Count> valid = Vec<Count>(load(kOnes.data(), lanes)), inside = gap < -bound;
      return std::pair{inside & valid, ~(inside | (gap > bound)) & valid};
    };
    const auto in_vectors = [&](auto body) __attribute__((always_inline)) {
      int64_t j = 0;
      for (; j + kLanes<F> <= columns.size(); j += kLanes<F>) body(j, kLanes<F>);
      if (j < columns.size()) body(j, columns.size() - j);
    };
    in_vectors([&](int64_t j, int lanes) __attribute__((always_inline)) {
      const auto [inside, undecided] = decide(j, lanes);
      store(counts + columns.begin + j, load(counts + columns.begin + j, lanes) - inside, lanes);
      found -= inside;
      open |= undecided;
    });
    counts[i] += sum(found);
    if (sum(open) == 0) return;
    in_vectors([&](int64_t j, int lanes) {
      const Vec<Count> undecided = decide(j, lanes).second;
      if (sum(undecided) == 0) return;
      for (int lane = 0; lane < lanes; ++lane) {
        if (!undecided[lane]) continue;
        const int64_t other = columns.begin + j + lane;
        const double exact = exact_distance(classes.row(i), classes.row(other), classes.width);
        if (exact < classes.squared_radius) ++counts[i], ++counts[other];
      }
    });
  }

  template <class T>
  void finish(const Classes<T>& classes, int64_t* counts) const {
    for (int thread = 0; thread < threads_; ++thread) {
      const Count* own = counts_ + thread * stride_;
      for (int64_t i = 0; i < classes.count; ++i) counts[classes.order[i]] += own[i];
    }
  }

 private:
  static constexpr auto kOnes = [] {
    std::array<Count, kLanes<F>> ones;
    ones.fill(-1);
    return ones;
  }();

  int threads_;
  int64_t stride_;
  Count* counts_;
  const F* norms_ = nullptr;
  F error_ = 0, limit_ = 0;
};

}  // namespace cgl::CGL_BACKEND
