// The scheduler. The fibres that a barrier released last run first, so a warp gets as far ahead of
// the others as the kernel lets it, and blocks alternate the order in which their threads start:
// a missing barrier then tends to give a wrong answer.
#include "emulation.h"

#include <ucontext.h>

#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#define CGL_SWITCHES_STACKS __attribute__((noinline, no_sanitize("address", "undefined")))

// The stand-in device reads this count through ctypes.
extern "C" {
__attribute__((visibility("default"))) int64_t cgl_emulated_launches = 0;
}

namespace cgl::emulated {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 128 * 1024;
constexpr size_t kMaxSharedBytes = 99 * 1024;  // the least that any sm_80 or later chip allows

using Place = void* [5];  // where __builtin_setjmp left off; swapcontext costs a system call

struct alignas(16) Vec16 {
  uint64_t words[2];
};

struct Fibre {
  std::unique_ptr<char[]> stack;  // null until it first runs, and again after a failed launch
  Place place;
};

struct Warp {
  std::map<unsigned, std::vector<int>> waiting;  // by mask
  const void* values[32];
};

std::mutex one_launch;
Place scheduler;
Fibre fibres[kMaxThreads];
Warp warps[kMaxThreads / 32];
std::vector<int> ready, at_barrier;
std::vector<Vec16> shared;
const std::function<void()>* body;
std::exception_ptr failure;
size_t running;

[[noreturn]] CGL_SWITCHES_STACKS void jump(Place to) { __builtin_longjmp(to, 1); }

CGL_SWITCHES_STACKS void suspend() {
  if (!__builtin_setjmp(fibres[threadIdx.x].place)) jump(scheduler);
}

void release_if_complete(std::vector<int>& waiting, size_t expected) {
  if (waiting.size() != expected) return;
  ready.insert(ready.end(), waiting.begin(), waiting.end());
  waiting.clear();
}

void arrive(std::vector<int>& waiting, size_t expected) {
  waiting.push_back(threadIdx.x);
  release_if_complete(waiting, expected);
  suspend();
}

void run_threads_forever() {
  for (;;) {
    try {
      (*body)();
    } catch (...) {
      failure = std::current_exception();
    }
    release_if_complete(at_barrier, --running);  // a barrier does not wait for exited threads
    suspend();
  }
}

CGL_SWITCHES_STACKS void resume(Fibre& fibre) {
  if (__builtin_setjmp(scheduler)) return;
  if (fibre.stack) jump(fibre.place);
  fibre.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, run_threads_forever, 0);
  setcontext(&context);
}

void run_block(int threads, bool reversed) {
  std::fill(shared.begin(), shared.end(), Vec16{{~0ull, ~0ull}});  // NaN in every float type
  for (int t = 0; t < threads; ++t) ready.push_back(reversed ? t : threads - 1 - t);
  running = threads;
  while (!ready.empty() && !failure) {
    threadIdx.x = ready.back();
    ready.pop_back();
    resume(fibres[threadIdx.x]);
  }
  if (running == 0 && !failure) return;
  ready.clear();
  at_barrier.clear();
  for (Warp& warp : warps) warp.waiting.clear();
  for (Fibre& fibre : fibres) fibre.stack.reset();
  if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  throw std::runtime_error("emulation: threads wait at a barrier or shuffle that others skip");
}

// Adds eight products to a sum as an A100's tensor core does, which is coarser than later chips.
// The products are exact. Each term is cut off 24 bits below the leading bit of the largest, and
// the total is rounded towards zero. The sanitizers would only slow this arithmetic down.
__attribute__((no_sanitize("address", "undefined"), optimize("O3"))) float add_truncated(
    float sum, const float* left, const float* right) {
  float terms[8];
  uint32_t largest = __builtin_bit_cast(uint32_t, sum) << 1 >> 24;  // This is a biased exponent.
  for (int k = 0; k < 8; ++k) {
    terms[k] = left[k] * right[k];
    const uint32_t exponent = __builtin_bit_cast(uint32_t, terms[k]) << 1 >> 24;
    largest = exponent > largest ? exponent : largest;
  }
  if (largest == 255) {  // A term is infinite or NaN.
    for (float term : terms) sum += term;
    return sum;
  }
  const double scale = __builtin_bit_cast(double, uint64_t(1023 + 127 + 24 - largest) << 52);
  int units = int(sum * scale);
  for (float term : terms) units += int(term * scale);
  return float(__builtin_bit_cast(double, __builtin_bit_cast(uint64_t, units / scale) >> 29 << 29));
}

}  // namespace

void run_grid(dim3 grid, int threads, size_t shared_bytes, const std::function<void()>& thread) {
  CGL_CHECK(threads > 0 && threads <= kMaxThreads && shared_bytes <= kMaxSharedBytes,
            "emulation: a GPU would refuse this launch");
  const std::lock_guard lock(one_launch);
  ++cgl_emulated_launches;
  body = &thread;
  gridDim = grid;
  blockDim = dim3(threads);
  threadIdx = blockIdx = dim3(0, 0, 0);
  shared = std::vector<Vec16>(ceil_div(shared_bytes, sizeof(Vec16)));
  for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
    // Last block first: nothing may count on the order of blocks.
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;) run_block(threads, (blockIdx.x + blockIdx.y) % 2);
  }
}

void* shared_memory() { return shared.data(); }

void __syncthreads() { arrive(at_barrier, running); }

int __syncthreads_or(int vote) {
  static bool any;
  __syncthreads();  // everyone has read the last result
  any = false;
  __syncthreads();
  any |= vote != 0;
  __syncthreads();
  return any;
}

void __syncwarp(unsigned mask) {
  CGL_CHECK(mask >> this_lane() & 1, "emulation: a lane is missing from its own mask");
  arrive(warps[threadIdx.x / 32].waiting[mask], std::popcount(mask));
}

const void* const* meet_lanes(unsigned mask, const void* mine) {
  Warp& warp = warps[threadIdx.x / 32];
  warp.values[this_lane()] = mine;
  __syncwarp(mask);
  return warp.values;
}

// Each lane puts its elements where the PTX ISA's formulas say, and reads its sums off the whole
// matrices. The right one is kept transposed.
void tensor_product(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  static float lefts[kMaxThreads / 32][16][16], rights[kMaxThreads / 32][8][16];
  static const std::vector<float> halves = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = widen(Half{uint16_t(bits)});
    return values;
  }();
  const auto half = [&](uint32_t word, int i) { return halves[uint16_t(word >> i % 2 * 16)]; };
  auto& left = lefts[threadIdx.x / 32];
  auto& right = rights[threadIdx.x / 32];
  const int group = this_lane() >> 2, in_group = this_lane() % 4;
  for (int i = 0; i < 8; ++i) {
    const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
    left[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = half(a[i / 2], i);
  }
  for (int i = 0; i < 4; ++i) {
    right[group][in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)] = half(i < 2 ? b0 : b1, i);
  }
  __syncwarp();
  for (int i = 0; i < 4; ++i) {
    const int row = i < 2 ? group : group + 8, column = in_group * 2 + (i & 1);
    for (int k : {0, 8}) sums[i] = add_truncated(sums[i], left[row] + k, right[column] + k);
  }
  __syncwarp();
}

}  // namespace cgl::emulated
