// An open-addressing hash table. A lookup misses the cache three times in a row: at its slot, at
// the known string's start, and at its bytes. Each thread therefore takes a group of strings
// through those steps together, so that their misses overlap.
#include "find_texts/find_texts.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <string_view>

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kGroup = 32, kParallelFrom = 1 << 14;

struct Texts {
  const int64_t* starts;
  const char* bytes;
  int64_t count;

  Texts(const Tensor& starts, const Tensor& bytes)
      : starts(starts.data<int64_t>()),
        bytes(reinterpret_cast<const char*>(bytes.data<uint8_t>())),
        count(starts.numel() - 1) {}

  std::string_view operator[](int64_t i) const {
    return {bytes + starts[i], size_t(starts[i + 1] - starts[i])};
  }
};

template <class Word>
uint64_t load(const char* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

uint64_t mixed(uint64_t value) {
  const unsigned __int128 product = static_cast<unsigned __int128>(value) * 0x9E3779B97F4A7C15u;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// The last word overlaps the one before it, so nothing is read past the string's end.
uint64_t hash_of(std::string_view text, uint64_t seed) {
  const char* at = text.data();
  const size_t size = text.size();
  uint64_t hash = mixed(seed + size), last = 0;
  if (size >= 8) {
    for (size_t i = 0; i + 8 < size; i += 8) hash = mixed(hash ^ load<uint64_t>(at + i));
    last = load<uint64_t>(at + size - 8);
  } else if (size >= 4) {
    last = load<uint32_t>(at) << 32 | load<uint32_t>(at + size - 4);
  } else {
    for (size_t i = 0; i < size; ++i) last = last << 8 | uint8_t(at[i]);
  }
  return mixed(mixed(hash ^ last));
}

// A slot holds the upper half of a string's hash and its position plus one, or 0 if it is free.
struct Table {
  Texts known;
  uint64_t* slots;
  uint64_t mask;

  static int64_t position(uint64_t entry) { return int64_t(entry & 0xFFFFFFFFu) - 1; }
  static bool may_be(uint64_t entry, uint64_t hash) { return (entry ^ hash) >> 32 == 0; }

  // Of equal strings the first keeps the slot, in whichever order the threads come.
  void insert(int64_t i, uint64_t hash) const {
    const uint64_t mine = (hash >> 32 << 32) | uint64_t(i + 1);
    for (uint64_t at = hash & mask;; at = (at + 1) & mask) {
      std::atomic_ref<uint64_t> slot(slots[at]);
      uint64_t entry = slot.load(std::memory_order_relaxed);
      while (entry == 0 || (may_be(entry, hash) && known[position(entry)] == known[i])) {
        if (entry != 0 && entry < mine) return;
        if (slot.compare_exchange_weak(entry, mine, std::memory_order_relaxed)) return;
      }
    }
  }

  // The first slot from `at` on that is free or may hold the string.
  uint64_t candidate(uint64_t at, uint64_t hash) const {
    while (slots[at & mask] != 0 && !may_be(slots[at & mask], hash)) ++at;
    return at & mask;
  }
};

// Calls body(first, count, hashes) for each group of strings, once their slots are on their way.
template <class Body>
void for_groups(const Context& ctx, const Texts& texts, const Table& table, uint64_t seed,
                Body body) {
#pragma omp parallel for num_threads(texts.count < kParallelFrom ? 1 : ctx.threads) schedule(static)
  for (int64_t first = 0; first < texts.count; first += kGroup) {
    const int64_t count = std::min(kGroup, texts.count - first);
    uint64_t hashes[kGroup];
    for (int64_t i = 0; i < count; ++i) {
      hashes[i] = hash_of(texts[first + i], seed);
      __builtin_prefetch(table.slots + (hashes[i] & table.mask));
    }
    body(first, count, hashes);
  }
}

}  // namespace

void find_texts(const Context& ctx, const Tensor& starts, const Tensor& bytes,
                const Tensor& asked_starts, const Tensor& asked_bytes, int64_t seed,
                const Tensor& table_memory, const Tensor& found) {
  const Texts known(starts, bytes), asked(asked_starts, asked_bytes);
  const int64_t size = table_memory.numel();
  CGL_CHECK(std::has_single_bit(uint64_t(size)) && size > known.count, "the table is too small");
  CGL_CHECK(found.numel() == asked.count, "expected a result for each string asked for");
  const Table table{known, reinterpret_cast<uint64_t*>(table_memory.data<int64_t>()),
                    uint64_t(size - 1)};
  int64_t* out = found.data<int64_t>();
  std::fill_n(table.slots, size, 0);

  for_groups(ctx, known, table, seed, [&](int64_t first, int64_t count, const uint64_t* hashes) {
    for (int64_t i = 0; i < count; ++i) {
      if (!known[first + i].empty()) table.insert(first + i, hashes[i]);
    }
  });
  for_groups(ctx, asked, table, seed, [&](int64_t first, int64_t count, const uint64_t* hashes) {
    uint64_t at[kGroup];
    int64_t* positions = out + first;
    for (int64_t i = 0; i < count; ++i) {
      at[i] = table.candidate(hashes[i], hashes[i]);
      positions[i] = Table::position(table.slots[at[i]]);
      if (positions[i] >= 0) __builtin_prefetch(known.starts + positions[i]);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (positions[i] >= 0) __builtin_prefetch(known.bytes + known.starts[positions[i]]);
    }
    for (int64_t i = 0; i < count; ++i) {
      while (positions[i] >= 0 && known[positions[i]] != asked[first + i]) {
        at[i] = table.candidate(at[i] + 1, hashes[i]);
        positions[i] = Table::position(table.slots[at[i]]);
      }
    }
  });
}

}  // namespace cgl::CGL_BACKEND
