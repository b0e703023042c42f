// Large blocks of CPU memory, which are used again instead of going back to the system.
//
// malloc returns a large block to the system when it is freed, so a training step pays a page fault
// for each 4 KB of its outputs. That takes longer than aggregating into them. The few blocks that
// were freed last are therefore kept, up to a fixed total.
#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <deque>
#include <mutex>
#include <new>

#include "common/tensor.h"

namespace cgl {

// Uninitialised memory that starts on a cache line, and is free again when this object dies.
class Memory {
 public:
  static constexpr int64_t kLarge = 256 << 10;  // malloc keeps smaller blocks by itself.

  explicit Memory(int64_t bytes) : block_{nullptr, size_class(bytes)} {
    if (block_.bytes >= kLarge) block_.address = spares().take(block_.bytes);
    if (!block_.address) block_.allocate();
  }
  Memory(const Memory&) = delete;
  ~Memory() { block_.bytes >= kLarge ? spares().keep(block_) : block_.free(); }

  void* address() const { return block_.address; }
  int64_t bytes() const { return block_.bytes; }

  static void release_spares() { spares().take(INT64_MAX); }

 private:
  static constexpr int64_t kHugePage = 2 << 20, kMostBytes = 256 << 20;
  static constexpr size_t kMostBlocks = 16;

  struct Block {
    void* address;
    int64_t bytes;

    std::align_val_t alignment() const {
      return std::align_val_t(bytes >= kHugePage ? kHugePage : 64);
    }

    // Huge pages need far fewer faults, and far fewer entries in the address cache.
    void allocate() {
      address = ::operator new(bytes, alignment());
#ifdef MADV_HUGEPAGE
      if (bytes >= kHugePage) madvise(address, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
    }

    void free() const { ::operator delete(address, alignment()); }
  };

  struct Spares {
    std::mutex lock;
    std::deque<Block> blocks;  // The oldest comes first.
    int64_t total = 0;

    // Returns a block of this size, or else null. In that case it frees what would not fit beside
    // the new block, so that the spares add little to the peak of a job with large arrays.
    void* take(int64_t bytes) {
      const std::lock_guard guard(lock);
      for (auto block = blocks.end(); block != blocks.begin();) {
        if ((--block)->bytes != bytes) continue;
        void* address = block->address;
        total -= bytes;
        blocks.erase(block);
        return address;
      }
      while (!blocks.empty() && total > kMostBytes - bytes) free_oldest();
      return nullptr;
    }

    void keep(Block block) {
      if (block.bytes > kMostBytes) return block.free();
      const std::lock_guard guard(lock);
      blocks.push_back(block);
      total += block.bytes;
      while (total > kMostBytes || blocks.size() > kMostBlocks) free_oldest();
    }

    void free_oldest() {
      blocks.front().free();
      total -= blocks.front().bytes;
      blocks.pop_front();
    }
  };

  // The list is never destroyed, because tensors can outlive static objects.
  static Spares& spares() {
    static Spares* const list = [] {
      const auto unlock = [] { spares().lock.unlock(); };
      pthread_atfork([] { spares().lock.lock(); }, unlock, unlock);
      return new Spares;
    }();
    return *list;
  }

  // Large sizes are rounded up by at most a sixteenth, so that similar shapes share blocks.
  static int64_t size_class(int64_t bytes) {
    return bytes < kLarge ? bytes : round_up(bytes, std::bit_floor(uint64_t(bytes)) / 16);
  }

  Block block_;
};

}  // namespace cgl
