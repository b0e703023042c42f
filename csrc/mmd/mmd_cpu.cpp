// Each unordered pair of blocks is one task, and adds to the sums of both blocks. Tasks are dealt
// in the rounds of a tournament, and a task waits until both of its blocks have finished the round
// before: every sum is then added in one order, whatever the number of threads, with no barrier.
//
// Several samples are compared with x one after another. Their discrepancies have only x's own
// pairs in common, and taken apart each can drop the rows that its two sides share.
#include <atomic>
#include <thread>

#include "mmd/mmd.h"
#include "mmd/pool_cpu.h"
#include "mmd/tile_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

// There are enough blocks to keep many threads busy, and then larger ones, which reuse the cache.
template <class T>
int64_t block_size(int64_t points) {
  if (points > 4096) return 2 * kTile;
  return points > 4 * kTile ? kTile : std::max(kStep<T>, kTile / 2);
}

// Where a gradient goes. `rows` is null if it is not wanted.
template <class T>
struct Gradient {
  T* rows;
  bool add;
};

template <class T>
class Discrepancy {
 public:
  Discrepancy(Workspace& workspace, int64_t n, int64_t m, int64_t width, bool gradient)
      : pool_(workspace, n, m, width),
        points_(workspace, n + m, width),
        weights_(workspace.take<T>(points_.padded())),
        wanted_(workspace.take<bool>(n + m)),
        blocks_(workspace.take<Block>(ceil_div(n + m, kTile / 2))),
        field_(workspace.take<T>(gradient * points_.padded() * points_.pitch())) {}

  // Returns `weight` times the discrepancy, and writes that product's gradients.
  double compute(const Context& ctx, const T* x, const T* y, const Bandwidths<T>& kernel,
                 bool unbiased, double weight, Gradient<T> of_x, Gradient<T> of_y) {
    const int64_t n = pool_.n, m = pool_.m, width = pool_.width;
    if (!pool_.build(x, y, !unbiased)) {
      if (of_x.rows) std::fill_n(of_x.rows, n * width, T(NAN));
      if (of_y.rows) std::fill_n(of_y.rows, m * width, T(NAN));
      return NAN;
    }
    plan(of_x.rows, of_y.rows);
    const auto copy = [&](int64_t point, T* to) { pool_.copy_live_columns(point, to); };
    points_.find_centre(copy);
    const auto boost = [&](double size) { return T(unbiased ? size / (size - 1) : 1); };
    const Tile<T> tile{points_, kernel, weights_, {boost(n), boost(m)}, field_};
    const bool large = double(points_.count) * points_.count * (points_.width + 32) > 1e6;
    const int64_t pitch = points_.pitch();
    std::atomic<int64_t> next_task = 0;
#pragma omp parallel num_threads(ctx.threads) if (large)
    {
#pragma omp for schedule(static)
      for (int64_t first = 0; first < points_.padded(); first += kGroup<T>) {
        points_.fill(first, copy);
        if (of_x.rows || of_y.rows) std::fill_n(field_ + first * pitch, kGroup<T> * pitch, 0);
      }
      while (!ctx.interrupted() && play(tile, next_task++)) continue;
#pragma omp barrier
#pragma omp for schedule(static) nowait
      for (int64_t r = of_x.rows ? 0 : n; r < (of_y.rows ? n + m : n); ++r) {
        const T factor = kernel.gradient_factor() * weight / (r < n ? n : -m);
        T* to = r < n ? of_x.rows + r * width : of_y.rows + (r - n) * width;
        if (!(r < n ? of_x : of_y).add) std::fill_n(to, width, 0);
        pool_.add_to_live_columns(field_ + pool_.point_of[r] * pitch, factor, to);
      }
    }
    double total = 0;
    for (int64_t b = 0; b < num_blocks_; ++b) total += blocks_[b].total;
    // The tiles counted each row's pair with itself, whose kernel value is 1 for each alpha.
    if (unbiased) return weight * (total - kernel.count * (1.0 / (n - 1) + 1.0 / (m - 1)));
    return weight * std::max(total, 0.0);
  }

 private:
  struct alignas(64) Block {
    int64_t rounds_done;
    double total;
  };

  void plan(bool want_x, bool want_y) {
    points_.count = pool_.count;
    points_.width = pool_.live;
    block_size_ = block_size<T>(points_.count);
    num_blocks_ = ceil_div(points_.count, block_size_);
    std::fill_n(blocks_, num_blocks_, Block{});
    std::fill_n(wanted_, points_.count, false);
    for (int64_t r = 0; r < pool_.n + pool_.m; ++r) {
      wanted_[pool_.point_of[r]] |= r < pool_.n ? want_x : want_y;
    }
    for (int64_t p = 0; p < points_.padded(); ++p) {
      weights_[p] = p < points_.count ? T(pool_.weights[p]) : 0;
    }
  }

  // Runs one task, and returns false if there is none left. Round r pairs the blocks a and b for
  // which a + b = r, modulo their number, so each block plays once a round.
  bool play(const Tile<T>& tile, int64_t task) {
    const int64_t per_round = num_blocks_ / 2 + 1, round = task / per_round, k = task % per_round;
    if (round >= num_blocks_) return false;
    if (2 * k + round % 2 > num_blocks_) return true;
    const int64_t a = (round / 2 - k + num_blocks_) % num_blocks_;
    const int64_t b = ((round + 1) / 2 + k) % num_blocks_;
    for (const int64_t block : {a, b}) {
      const std::atomic_ref done(blocks_[block].rounds_done);
      while (done.load(std::memory_order_acquire) != round) std::this_thread::yield();
    }
    const FlushDenormals flush;  // Far pairs pull by less than the least normal number.
    const int64_t a_end = std::min((a + 1) * block_size_, points_.count);
    const int64_t b_end = std::min((b + 1) * block_size_, points_.count);
    for (int64_t i = a * block_size_; i < a_end; i += kTile) {
      for (int64_t j = a == b ? i : b * block_size_; j < b_end; j += kTile) {
        blocks_[a].total +=
            meet(tile, {i, std::min(i + kTile, a_end)}, {j, std::min(j + kTile, b_end)});
      }
    }
    std::atomic_ref(blocks_[a].rounds_done).store(round + 1, std::memory_order_release);
    if (a != b) std::atomic_ref(blocks_[b].rounds_done).store(round + 1, std::memory_order_release);
    return true;
  }

  // Returns two ranges' share of the value. A range is pulled only if its gradient is wanted, and
  // only by points that have weight.
  double meet(const Tile<T>& tile, Range a, Range b) const {
    const auto weighted = [&](Range r) {
      return Range{r.begin, std::clamp(pool_.weighted, r.begin, r.end)};
    };
    const auto pulled = [&](Range own, Range other) {
      return weighted(other).size() && std::count(wanted_ + own.begin, wanted_ + own.end, true);
    };
    const bool diagonal = a.begin == b.begin;
    const bool pull_a = pulled(a, b), pull_b = !diagonal && pulled(b, a);
    const double times = diagonal ? 1 : 2;
    if (pull_a && pull_b) return times * tile.template run<2>(a, b);
    if (pull_b) std::swap(a, b);
    if (pull_a || pull_b) return times * tile.template run<1>(a, weighted(b));
    return times * tile.template run<0>(weighted(a), weighted(b));
  }

  Pool<T> pool_;
  Points<T> points_;
  T* weights_;
  bool* wanted_;  // This says of each point whether its gradient is asked for.
  Block* blocks_;
  T* field_;
  int64_t block_size_ = 0, num_blocks_ = 0;
};

}  // namespace

int64_t mmd2_workspace(const Context&, const Tensor& x, const Tensor& y, bool gradient) {
  Workspace workspace;
  with_real(x, [&]<class T>(T) {
    Discrepancy<T>(workspace, x.shape[0], y.shape[0], x.shape[1], gradient);
  });
  return workspace.bytes();
}

void mmd2(const Context& ctx, const Tensor& x, const Tensor& y, const Samples& samples,
          const std::vector<double>& alphas, const Tensor& scale, bool laplacian, bool unbiased,
          const Tensor& value, const Tensor& grad_x, const Tensor& grad_y, const Tensor& bytes) {
  samples.check(y);
  with_real(x, [&]<class T>(T) {
    const Bandwidths<T> kernel(alphas, scale, laplacian);
    const int64_t width = x.shape[1];
    double total = 0;
    for (int64_t s = 0, start = 0; s < std::ssize(samples.sizes); start += samples.sizes[s++]) {
      Workspace workspace(bytes);
      Discrepancy<T> term(workspace, x.shape[0], samples.sizes[s], width, grad_x || grad_y);
      total += term.compute(ctx, x.data<T>(), y.data<T>() + start * width, kernel, unbiased,
                            samples.weights[s], {grad_x.data<T>(), s > 0},
                            {grad_y ? grad_y.data<T>() + start * width : nullptr, false});
    }
    *value.data<T>() = T(total);
  });
}

}  // namespace cgl::CGL_BACKEND
