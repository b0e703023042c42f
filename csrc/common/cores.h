// Keeps OpenMP from fighting other programs for cores.
//
// An OpenMP thread that waits for another spins for milliseconds. When the other one has lost its
// core, every parallel region therefore lasts a time slice, and short regions become tens of times
// slower. So while kernels are in use, a watcher reads how long this process's threads have stood
// in the scheduler's queues. If they have, it does two things for a while, and then tries again:
//
// - Our kernels leave out as many threads as cores were lost. Their results do not depend on that.
// - Every OpenMP thread of the process sleeps instead of spinning. This is the remedy for torch's
//   own regions, which keep their thread count because their results do depend on it.
#pragma once

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <thread>

namespace cgl::cores {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline constexpr Seconds kWindow{0.03};                        // One measurement takes this long.
inline constexpr Seconds kShortestHold{0.2}, kLongestHold{2};  // This long passes between tries.
inline constexpr Seconds kLinger{60};      // The watcher ends this long after the last kernel.
inline constexpr double kTolerance = 0.3;  // A loss of fewer cores than this is ignored.

inline std::atomic<int> lost = 0;
inline std::atomic<bool> watching = false, in_use = false;
inline const int processors = omp_get_num_procs();

// The time for which the living threads of this process have been ready to run without a core.
inline Seconds time_in_queues() {
  namespace fs = std::filesystem;
  double total = 0;
  std::error_code error;
  for (fs::directory_iterator task("/proc/self/task", error), end; !error && task != end;
       task.increment(error)) {
    uint64_t running = 0, queued = 0;  // Both are in nanoseconds.
    std::ifstream(task->path() / "schedstat") >> running >> queued;
    total += double(queued);
  }
  return Seconds(total * 1e-9);
}

// Sleeps for one window, and returns the mean number of threads that stood in a queue during it.
// With very many threads the window grows, so that reading their files stays a small part of it.
inline double threads_in_queues() {
  static Seconds reading = kWindow;
  const Clock::time_point start = Clock::now();
  const Seconds before = time_in_queues();
  reading = std::min<Seconds>(reading, Clock::now() - start);
  std::this_thread::sleep_for(std::max(kWindow, 100 * reading));
  return (time_in_queues() - before) / (Clock::now() - start);
}

// libgomp all but stops spinning while it manages more threads than there are processors: see
// GOMP_SPINCOUNT in its manual. A team's threads sleep, and count, until their owner ends.
inline void stop_spinning_for(Seconds time) {
  std::thread([time] {
#pragma omp parallel num_threads(processors + 1)
    std::this_thread::yield();
    std::this_thread::sleep_for(time);
  }).join();
}

inline void watch() {
  Clock::time_point last_use = Clock::now(), last_loss = last_use - std::chrono::hours(1);
  Seconds hold = kShortestHold;
  while (Clock::now() - last_use < kLinger) {
    if (in_use.exchange(false)) last_use = Clock::now();
    double queued = threads_in_queues();
    // On a machine that was quiet, one bad window may be a passing burst, so it takes two.
    const bool again = Clock::now() - last_loss < kLongestHold;
    if (queued > kTolerance && !again) queued = threads_in_queues();
    if (queued <= kTolerance) continue;
    hold = again ? std::min(2 * hold, kLongestHold) : kShortestHold;
    lost = int(std::ceil(queued - kTolerance));
    stop_spinning_for(hold);
    lost = 0;
    last_loss = Clock::now();
  }
  watching = false;
}

inline bool enabled() {
  static const bool wanted = [] {
    // A forked child has no watcher, and must start its own.
    pthread_atfork(nullptr, nullptr, [] { lost = 0, watching = false; });
    const char* setting = std::getenv("CGL_SHARE_CORES");
    return !setting || std::string_view(setting) != "0";
  }();
  return wanted;
}

// How many of the `wanted` threads a kernel should start now.
inline int usable(int wanted) {
  if (wanted == 1 || !enabled()) return wanted;
  in_use.store(true, std::memory_order_relaxed);
  if (!watching.load(std::memory_order_relaxed) && !watching.exchange(true)) {
    std::thread(watch).detach();
  }
  return std::max(1, wanted - lost.load(std::memory_order_relaxed));
}

}  // namespace cgl::cores
