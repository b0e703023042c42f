// Each unordered pair of blocks is one task, and adds to the sums of both blocks. Tasks are dealt
// in the rounds of a tournament, and a task waits until both of its blocks have finished the round
// before: every sum is then added in one order, whatever the number of threads, with no barrier.
#include <atomic>
#include <thread>

#include "mmd/mmd.h"
#include "mmd/pool_cpu.h"
#include "mmd/tile_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kLeastBlock = 32;

// Enough blocks to keep many threads busy, then larger ones, which reuse more of the cache.
int64_t block_size(int64_t points) {
  if (points > 8192) return 2 * kTile;
  return points > 768 ? kTile : points > 128 ? 64 : kLeastBlock;
}

template <class T>
class Discrepancy {
 public:
  Discrepancy(Workspace& workspace, const Tensor& x, const Tensor& y)
      : pool_(workspace, x, y),
        points_(workspace, pool_.n + pool_.m, pool_.width),
        weights_(workspace.take<T>(points_.padded())),
        wanted_(workspace.take<bool>(points_.count)),
        blocks_(workspace.take<Block>(ceil_div(points_.count, kLeastBlock))),
        coordinates_{workspace.take<T>(points_.padded() * round_up(pool_.width, kGroup<T>)), 0},
        field_{workspace.take<T>(points_.padded() * round_up(pool_.width, kGroup<T>)), 0} {}

  T compute(const Context& ctx, const Bandwidths<T>& kernel, T* grad_x, T* grad_y) {
    const int64_t n = pool_.n, m = pool_.m, width = pool_.width;
    if (!pool_.build()) {
      if (grad_x) std::fill_n(grad_x, n * width, T(NAN));
      if (grad_y) std::fill_n(grad_y, m * width, T(NAN));
      return NAN;
    }
    plan(grad_x, grad_y);
    const bool large = double(points_.count) * points_.count * (points_.width + 32) > 1e6;
    std::atomic<int64_t> next_task = 0;
#pragma omp parallel num_threads(ctx.threads) if (large)
    {
#pragma omp for schedule(static)
      for (int64_t first = 0; first < points_.count; first += kGroup<T>) {
        pack(first, grad_x || grad_y);
      }
      while (!ctx.interrupted() && play(kernel, next_task++)) continue;
#pragma omp barrier
#pragma omp for schedule(static) nowait
      for (int64_t r = grad_x ? 0 : n; r < (grad_y ? n + m : n); ++r) {
        const T factor = kernel.gradient_factor() / (r < n ? T(n) : -T(m));
        unpack(pool_.point_of[r], factor, r < n ? grad_x + r * width : grad_y + (r - n) * width);
      }
    }
    double total = 0;
    for (int64_t b = 0; b < num_blocks_; ++b) total += blocks_[b].total;
    return T(total < 0 ? 0 : total);
  }

 private:
  struct alignas(64) Block {
    int64_t rounds_done;
    double total;
  };

  void plan(bool want_x, bool want_y) {
    points_.count = pool_.count;
    points_.width = pool_.live;
    coordinates_.points = field_.points = points_.padded();
    block_size_ = block_size(points_.count);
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

  void pack(int64_t first, bool gradient) {
    for (int64_t k = 0; k < points_.width; k += kGroup<T>) {
      const int64_t count = std::min<int64_t>(kGroup<T>, points_.width - k);
      if (gradient) std::fill_n(field_.at(first, k), kGroup<T> * kGroup<T>, 0);
      std::fill_n(coordinates_.at(first, k), kGroup<T> * kGroup<T>, 0);
      for (int64_t p = first; p < std::min(first + kGroup<T>, points_.count); ++p) {
        const T* row = pool_.rows[p];
        T* to = coordinates_.at(p, k);
        if (pool_.live == pool_.width) {
          for (int64_t c = 0; c < count; ++c) to[c] = row[k + c];
        } else {
          for (int64_t c = 0; c < count; ++c) to[c] = row[pool_.columns[k + c]];
        }
      }
    }
    pack_group(points_, first,
               [&](int64_t p, int64_t k, int) { return load(coordinates_.at(p, k)); });
  }

  void unpack(int64_t point, T factor, T* to) const {
    if (pool_.live < pool_.width) std::fill_n(to, pool_.width, 0);
    for (int64_t k = 0; k < points_.width; k += kGroup<T>) {
      const int64_t count = std::min<int64_t>(kGroup<T>, points_.width - k);
      const T* from = field_.at(point, k);
      if (pool_.live == pool_.width) {
        for (int64_t c = 0; c < count; ++c) to[k + c] = factor * from[c];
      } else {
        for (int64_t c = 0; c < count; ++c) to[pool_.columns[k + c]] = factor * from[c];
      }
    }
  }

  // Runs one task; false if there is none left. Round r pairs blocks a and b where a + b = r,
  // modulo their number, so each block plays once a round.
  bool play(const Bandwidths<T>& kernel, int64_t task) {
    const int64_t per_round = num_blocks_ / 2 + 1, round = task / per_round, k = task % per_round;
    if (round >= num_blocks_) return false;
    if (2 * k + round % 2 > num_blocks_) return true;
    const int64_t a = (round / 2 - k + num_blocks_) % num_blocks_;
    const int64_t b = ((round + 1) / 2 + k) % num_blocks_;
    for (const int64_t block : {a, b}) {
      const std::atomic_ref done(blocks_[block].rounds_done);
      while (done.load(std::memory_order_acquire) != round) std::this_thread::yield();
    }
    const FlushDenormals flush;  // far pairs pull by less than the least normal number
    const Tile<T> tile{points_, kernel, weights_, coordinates_, field_};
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

  // Computes only what someone needs of two ranges; returns their share of the value.
  double meet(const Tile<T>& tile, Range a, Range b) const {
    const auto weighted = [&](Range r) { return weights_[r.begin] != 0; };
    const auto wanted = [&](Range r) {
      return std::count(wanted_ + r.begin, wanted_ + r.end, true);
    };
    const bool diagonal = a.begin == b.begin;
    const bool pull_a = wanted(a) && weighted(b), pull_b = !diagonal && wanted(b) && weighted(a);
    const double times = diagonal ? 1 : 2;
    if (pull_a && pull_b) return times * tile.template run<2>(a, b);
    if (pull_a || pull_b) return times * tile.template run<1>(pull_a ? a : b, pull_a ? b : a);
    return weighted(a) && weighted(b) ? times * tile.template run<0>(a, b) : 0;
  }

  Pool<T> pool_;
  Points<T> points_;
  T* weights_;
  bool* wanted_;  // whether a point's gradient is asked for
  Block* blocks_;
  Slices<T> coordinates_, field_;
  int64_t block_size_ = 0, num_blocks_ = 0;
};

}  // namespace

int64_t mmd2_workspace(const Context&, const Tensor& x, const Tensor& y, bool) {
  Workspace workspace;
  with_real(x, [&]<class T>(T) { Discrepancy<T>(workspace, x, y); });
  return workspace.bytes();
}

void mmd2(const Context& ctx, const Tensor& x, const Tensor& y, const std::vector<double>& alphas,
          bool laplacian, const Tensor& value, const Tensor& grad_x, const Tensor& grad_y,
          const Tensor& bytes) {
  with_real(x, [&]<class T>(T) {
    Workspace workspace(bytes);
    *value.data<T>() = Discrepancy<T>(workspace, x, y)
                           .compute(ctx, {alphas, laplacian}, grad_x.data<T>(), grad_y.data<T>());
  });
}

}  // namespace cgl::CGL_BACKEND
