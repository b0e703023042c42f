// Work stealing over a range. A thread begins with the share that a static schedule, such as
// torch's, would give it: what it writes then tends to be in its own cache already.
#pragma once

#include <atomic>
#include <vector>

#include "common/tensor.h"

namespace cgl::CGL_BACKEND {

class Shares {
 public:
  Shares(int threads, int64_t items) : items_(items), shares_(threads) {}

  // Calls body(item) until none is left. Each item is taken once a round, and a round ends for the
  // caller without waiting for the other threads. Rounds count up from 0.
  template <class Body>
  void work(int thread, int64_t round, Body body) {
    const int64_t threads = int64_t(shares_.size());
    for (int64_t turn = 0; turn < threads; ++turn) {
      const int64_t owner = (thread + turn) % threads, first = items_ * owner / threads;
      const int64_t size = items_ * (owner + 1) / threads - first;
      std::atomic<int64_t>& taken = shares_[owner].taken;
      for (int64_t next = taken.load(std::memory_order_relaxed); next < (round + 1) * size;) {
        if (taken.compare_exchange_weak(next, next + 1, std::memory_order_relaxed)) {
          body(first + next++ - round * size);
        }
      }
    }
  }

 private:
  struct alignas(128) Share {
    std::atomic<int64_t> taken = 0;
  };

  int64_t items_;
  std::vector<Share> shares_;
};

}  // namespace cgl::CGL_BACKEND
