// A sparse matrix laid out for products with a narrow strip of a dense one.
//
// The columns are cut into blocks whose strips the second-level cache holds. A segment is one row's
// entries in one block. Nearby segments are sorted by length, because a mispredicted end of a loop
// costs as much as several entries.
#pragma once

#include <algorithm>
#include <vector>

#include "common/simd.h"
#include "first_layer/first_layer.h"

namespace cgl::CGL_BACKEND {

inline constexpr int64_t kStripBytes = 128;
inline constexpr int kStripVectors = kStripBytes / kVectorBytes;
template <class T>
inline constexpr int64_t kSlice = kStripBytes / sizeof(T);  // The hidden units in a strip.

template <class T>
struct Strip {
  Vec<T> at[kStripVectors];
};

// Starts to fetch a strip, which is two cache lines.
CGL_INLINE void fetch_strip(const void* strip) {
  __builtin_prefetch(strip);
  __builtin_prefetch(static_cast<const char*>(strip) + kStripBytes / 2);
}

struct Segment {
  int32_t row;
  uint32_t length : 30;
  uint32_t continues : 1;  // An earlier segment has left the row's sum so far.
  uint32_t ends : 1;       // No later segment has this row.
};

template <class T>
struct Entry {
  uint32_t column;
  T value;
};

// The bytes are two counts, then the entries in the segments' order, then the segments.
template <class T>
struct Tiles {
  int64_t* counts;  // These are the numbers of entries and of segments.

  explicit Tiles(const Tensor& bytes) : counts(reinterpret_cast<int64_t*>(bytes.data<uint8_t>())) {
    CGL_CHECK(bytes.numel() >= 16, "the matrix was not tiled for this backend");
  }
  Entry<T>* entries() const { return reinterpret_cast<Entry<T>*>(counts + 2); }
  Segment* segments() const { return reinterpret_cast<Segment*>(entries() + counts[0]); }

  // Blocks pay only if their segments are long enough to make up for the sums that they carry over.
  static int64_t blocks(int64_t height, int64_t width, int64_t entries) {
    constexpr int64_t kBlockColumns = 1536, kLeastLength = 8;
    const int64_t affordable = entries / std::max<int64_t>(height * kLeastLength, 1);
    return std::max<int64_t>(std::min(ceil_div(width, kBlockColumns), affordable), 1);
  }

  static int64_t bytes(int64_t height, int64_t width, int64_t entries) {
    const int64_t segments = height * blocks(height, width, entries);
    return 16 + entries * sizeof(Entry<T>) + segments * sizeof(Segment);
  }
};

// Lays out a [height, width] matrix. for_entries(visit) calls visit(row, column, value) for each
// entry, in the same order both times that it is called.
template <class T, class ForEntries>
void write_tiles(const Tensor& bytes, int64_t height, int64_t width, int64_t entries,
                 ForEntries for_entries) {
  constexpr int64_t kLongest = 64;  // Longer segments are not worth telling apart.
  constexpr int64_t kWindow = 512;
  CGL_CHECK(bytes.numel() >= Tiles<T>::bytes(height, width, entries), "`tiles` is too small");
  const Tiles<T> tiles(bytes);
  const int64_t blocks = Tiles<T>::blocks(height, width, entries);
  const uint64_t scale = (uint64_t(blocks) << 32) / std::max<int64_t>(width, 1);
  const auto cell = [=](int64_t row, int64_t column) {
    return int64_t(uint64_t(column) * scale >> 32) * height + row;
  };
  // Each cell holds its segment's length at first, and then the place of its next entry.
  std::vector<int64_t> cells(blocks * height);
  for_entries([&](int64_t row, int64_t column, T) { ++cells[cell(row, column)]; });
  std::vector<int32_t> last(height);
  for (int64_t block = 1; block < blocks; ++block) {
    for (int64_t row = 0; row < height; ++row) {
      last[row] = cells[block * height + row] ? block : last[row];
    }
  }
  tiles.counts[0] = entries;
  Segment* next = tiles.segments();
  int64_t place = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    int64_t* const lengths = cells.data() + block * height;
    for (int64_t first = 0; first < height; first += kWindow) {
      // The first block has a segment for every row, which starts its sum.
      const int64_t end = std::min(height, first + kWindow);
      int64_t starts[kLongest + 2] = {};
      for (int64_t row = first; row < end; ++row) {
        if (lengths[row] || !block) ++starts[std::min(lengths[row], kLongest) + 1];
      }
      for (int64_t i = 0; i <= kLongest; ++i) starts[i + 1] += starts[i];
      for (int64_t row = first; row < end; ++row) {
        if (!lengths[row] && block) continue;
        CGL_CHECK(lengths[row] < 1 << 30, "a row has too many entries");
        next[starts[std::min(lengths[row], kLongest)]++] = {int32_t(row), uint32_t(lengths[row]),
                                                            block > 0, last[row] == block};
      }
      for (const Segment* const stop = next + starts[kLongest]; next < stop; ++next) {
        lengths[next->row] = place;
        place += next->length;
      }
    }
  }
  tiles.counts[1] = next - tiles.segments();
  Entry<T>* const to = tiles.entries();
  for_entries([&](int64_t row, int64_t column, T value) {
    to[cells[cell(row, column)]++] = {uint32_t(column), value};
  });
}

// Calls finish(row, sum) with each row of matrix @ from. Unfinished sums wait in `waiting`.
template <class T, class Finish>
CGL_INLINE void multiply_strip(const Tiles<T>& matrix, const Strip<T>* from, Strip<T>* waiting,
                               Finish finish) {
  constexpr int64_t kAhead = 4;
  const Entry<T>* entry = matrix.entries();
  const Segment* const segments = matrix.segments();
  for (int64_t i = 0, count = matrix.counts[1]; i < count; ++i) {
    const Segment segment = segments[i], ahead = segments[std::min(i + kAhead, count - 1)];
    fetch_strip(waiting + ahead.row);
    // Two sums take turns at the entries, which hides the latency of an addition.
    Strip<T> even{}, odd{};
    if (segment.continues) even = waiting[segment.row];
    const auto add = [&](Strip<T>& sum) __attribute__((always_inline)) {
      const Strip<T>& source = from[entry->column];
      const Vec<T> value = splat(entry++->value);
#pragma GCC unroll 8
      for (int v = 0; v < kStripVectors; ++v) sum.at[v] += value * source.at[v];
    };
    if (segment.length % 2) add(odd);
    for (uint32_t pairs = segment.length / 2; pairs > 0; --pairs) add(even), add(odd);
#pragma GCC unroll 8
    for (int v = 0; v < kStripVectors; ++v) even.at[v] += odd.at[v];
    if (segment.ends) {
      finish(segment.row, even);
    } else {
      waiting[segment.row] = even;
    }
  }
}

// The same, leaving the product in `to`.
template <class T>
__attribute__((noinline)) void multiply_strip(const Tiles<T>& matrix, const Strip<T>* from,
                                              Strip<T>* to) {
  multiply_strip(matrix, from, to, [=](int64_t row, const Strip<T>& sum) { to[row] = sum; });
}

}  // namespace cgl::CGL_BACKEND
