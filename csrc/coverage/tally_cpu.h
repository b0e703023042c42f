// Turns approximate products into exact counts. The dense and the sparse filter both end here.
#pragma once

#include <omp.h>

#include "common/distance_cpu.h"
#include "coverage/coverage.h"

namespace cgl::CGL_BACKEND {

// The rows in class order. A position meets only the positions from ends[position] on.
struct Classes {
  int64_t count;
  const int64_t *order, *ends;
  double squared_radius;
};

template <class T>
struct DenseRows {
  const T* x;
  int64_t count, width;

  DenseRows(const Tensor& x) : x(x.data<T>()), count(x.shape[0]), width(x.shape[1]) {}

  const T* operator[](int64_t row) const { return x + row * width; }

  // The filters judge the data by these evenly spaced rows.
  int64_t sample_size() const { return std::min<int64_t>(count, 64); }
  const T* sampled(int64_t s) const { return (*this)[s * count / sample_size()]; }

  double squared_distance(int64_t first, int64_t second) const {
    constexpr int kWays = 4 * kLanes<double>;
    const T *a = (*this)[first], *b = (*this)[second];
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
};

// A filter describes each position by a unit, a squared norm and a slack. Its squared distance for
// two positions is the sum of their norms less twice their product times both units, and that is
// off by at most the sum of their slacks. F is the filter's floating-point type.
template <class F>
class Tally {
  using Count = std::conditional_t<sizeof(F) == 4, int32_t, int64_t>;
  static constexpr int L = kLanes<F>;

 public:
  Tally(Workspace& workspace, int threads, int64_t count)
      : threads_(threads),
        stride_(round_up(count, 32)),
        counts_(workspace.take<Count>(threads * stride_)),
        units_(workspace.take<F>(stride_)),
        highs_(workspace.take<F>(stride_)),
        lows_(workspace.take<F>(stride_)) {}

  // `limit` is the squared radius at the filter's scale.
  void start(int64_t count, F limit) {
    limit_ = limit;
    std::fill_n(counts_, threads_ * stride_, 0);
    for (int64_t position = count; position < stride_; ++position) describe(position, 0, 0, 0);
  }

  // A slack of NaN leaves all of the position's pairs to the exact distance.
  void describe(int64_t position, F unit, F norm, F slack) const {
    units_[position] = unit, highs_[position] = norm + slack, lows_[position] = norm - slack;
  }

  // Counts position i's pairs with `columns`. products[0] is for position `origin`, a multiple of
  // the vector's length, and whole vectors are read. is_inside(j) decides a doubtful pair.
  template <class IsInside>
  CGL_INLINE void add(int64_t i, Range columns, const F* products, int64_t origin,
                      IsInside is_inside) const {
    Count* counts = counts_ + omp_get_thread_num() * stride_;
    const F *units = units_, *highs = highs_, *lows = lows_;
    const F twice = 2 * units[i], high = highs[i] - limit_, low = lows[i] - limit_;
    Vec<Count> found{}, lane;
    for (int at = 0; at < L; ++at) lane[at] = at;
    const auto count = [&](int64_t j, Vec<Count> valid) __attribute__((always_inline)) {
      const Vec<F> product = load(products + (j - origin)) * load(units + j);
      const Vec<Count> inside = (product * twice - load(highs + j) > high) & valid;
      const Vec<Count> outside = product * twice - load(lows + j) < low;
      store(counts + j, load(counts + j) - inside);
      found -= inside;
      unsigned doubtful = lane_bits(valid & ~(inside | outside));
      for (; __builtin_expect(doubtful, 0); doubtful &= doubtful - 1) {
        const int64_t other = j + __builtin_ctz(doubtful);
        if (is_inside(other)) ++counts[i], ++counts[other];
      }
    };
    const auto partly = [&](int64_t j) {
      count(j, (lane >= Count(columns.begin - j)) & (lane < Count(columns.end - j)));
    };
    int64_t j = columns.begin & -L;
    if (j < columns.begin) partly(std::exchange(j, j + L));
    for (; j + L <= columns.end; j += L) count(j, ~Vec<Count>{});
    if (j < columns.end) partly(j);
    counts[i] += sum(found);
  }

  void finish(const Classes& classes, int64_t* counts) const {
    for (int thread = 0; thread < threads_; ++thread) {
      const Count* own = counts_ + thread * stride_;
      for (int64_t i = 0; i < classes.count; ++i) counts[classes.order[i]] += own[i];
    }
  }

 private:
  int threads_;
  int64_t stride_;
  Count* counts_;  // Each thread counts into its own row.
  F *units_, *highs_, *lows_;
  F limit_ = 0;
};

}  // namespace cgl::CGL_BACKEND
