// Edges reach their rows by a counting sort; after that each row is one thread's work.
#include <omp.h>

#include <bit>

#include "common/simd.h"
#include "grow/bucket_cpu.h"
#include "grow/grow.h"

namespace cgl::CGL_BACKEND {
namespace {

// A set of node ids that lists itself in order, reading one summary bit for each 64 ids.
class alignas(64) IdSet {
 public:
  explicit IdSet(int64_t ids) : bits_(ids / 64 + 1), summary_(ids / 4096 + 1) {}

  void insert(uint32_t id) {
    bits_[id / 64] |= uint64_t(1) << id % 64;
    summary_[id / 4096] |= uint64_t(1) << id / 64 % 64;
  }

  bool has(uint32_t id) const { return bits_[id / 64] >> id % 64 & 1; }

  void erase(uint32_t id) { bits_[id / 64] &= ~(uint64_t(1) << id % 64); }

  // Whether sorting this many ids through the set beats comparing them.
  bool pays_for(int64_t count) const { return 32 * count > int64_t(summary_.size()); }

  // Writes the ids in ascending order, empties the set, and returns the end of what it wrote.
  int32_t* drain(int32_t* out) {
    for (size_t group = 0; group < summary_.size(); ++group) {
      for (uint64_t words = std::exchange(summary_[group], 0); words; words &= words - 1) {
        const size_t word = group * 64 + std::countr_zero(words);
        for (uint64_t ids = std::exchange(bits_[word], 0); ids; ids &= ids - 1) {
          *out++ = int32_t(word * 64 + std::countr_zero(ids));
        }
      }
    }
    return out;
  }

 private:
  std::vector<uint64_t> bits_, summary_;
};

constexpr int kShortRow = 4 * kLanes<int32_t>;

// Moves each id to its rank, counted a vector at a time with no branch on the data. Equal ids
// share a rank and leave gaps, which are then closed.
int32_t* sort_short(int32_t* ids, int count) {
  constexpr int lanes = kLanes<int32_t>;
  int32_t placed[kShortRow];
  std::fill_n(placed, kShortRow, -1);
  for (int first = 0; first < count; first += lanes) {
    const int here = std::min(lanes, count - first);
    const Vec<int32_t> mine = load(ids + first, here);
    Vec<int32_t> rank{};
    for (int i = 0; i < count; ++i) rank -= splat(ids[i]) < mine;
    for (int i = 0; i < here; ++i) placed[rank[i]] = ids[first + i];
  }
  for (int i = 0; i < count; ++i) {
    *ids = placed[i];
    ids += placed[i] >= 0;
  }
  return ids;
}

// Sorts, drops repeats, and returns the new end.
int32_t* sort_unique(int32_t* begin, int32_t* end, IdSet& set) {
  if (end - begin <= 1) return end;
  if (end - begin <= kShortRow) return sort_short(begin, int(end - begin));
  if (!set.pays_for(end - begin)) {
    std::sort(begin, end);
    return std::unique(begin, end);
  }
  for (const int32_t* id = begin; id < end; ++id) set.insert(*id);
  return set.drain(begin);
}

// Long runs of rows stream well from memory, and 16 runs for each thread even the work out.
int64_t run_length(int64_t rows, int threads) { return 1 + rows / (16 * threads); }

// A batch touches rows far apart, so their ends are asked for before their turn comes.
CGL_INLINE void prefetch_touched(const Rows& old, const Rows& batch, int64_t row) {
  const int64_t ahead = row + 48;
  if (ahead >= old.count) return;
  // This is a mask, because a branch here would often be mispredicted.
  const int64_t touched = -int64_t(batch.length[ahead] > 0);
  __builtin_prefetch(old.columns + (old.start[ahead] & touched));
  __builtin_prefetch(old.columns + ((old.start[ahead] + old.length[ahead]) & touched));
}

// Calls body(row, set) for each row, with an empty set of the calling thread's own.
template <class Body>
void for_rows_with_set(const Context& ctx, int64_t rows, int64_t entries, Body body) {
  const int threads = threads_for(ctx, rows / 8 + entries);
  std::vector<IdSet> sets(threads, IdSet(rows));
#pragma omp parallel num_threads(threads)
  {
    IdSet& set = sets[omp_get_thread_num()];
#pragma omp for schedule(dynamic, run_length(rows, threads))
    for (int64_t row = 0; row < rows; ++row) body(row, set);
  }
}

}  // namespace

void sort_edges(const Context& ctx, const Tensor& source, const Tensor& target, bool symmetric,
                const Tensor& start, const Tensor& length, const Tensor& columns,
                const Tensor& cursors) {
  const Rows out(start, length, columns);
  int64_t* ends = cursors.data<int64_t>();
  with_ids(source, [&]<class Id>(Id) {
    const Id *from = source.data<Id>(), *to = target.data<Id>();
    bucket(ctx, source.numel(), nullptr, out, ends, [=](int64_t begin, int64_t end, auto emit) {
      for (int64_t e = begin; e < end; ++e) {
        emit.expect(to[std::min(e + kExpectAhead, end - 1)]);
        if (symmetric) emit.expect(from[std::min(e + kExpectAhead, end - 1)]);
        const int32_t s = int32_t(from[e]), t = int32_t(to[e]);
        if (s == t) continue;
        emit(t, s);
        if (symmetric) emit(s, t);
      }
    });
  });
  for_rows_with_set(ctx, out.count, columns.numel(), [=](int64_t row, IdSet& set) {
    int32_t* begin = out.begin(row);
    out.length[row] = int32_t(sort_unique(begin, out.columns + ends[row], set) - begin);
  });
}

void drop_known(const Context& ctx, const Tensor& old_start, const Tensor& old_length,
                const Tensor& old_ordered, const Tensor& old_columns, const Tensor& start,
                const Tensor& length, const Tensor& columns) {
  const Rows old(old_start, old_length, old_columns), batch(start, length, columns);
  const int32_t* ordered = old_ordered.data<int32_t>();
  for_rows_with_set(ctx, old.count, columns.numel(), [=](int64_t row, IdSet& set) {
    prefetch_touched(old, batch, row);
    int32_t* added = batch.begin(row);
    // An edge to a new node cannot be there already.
    const int32_t count = batch.length[row], doubtful = count_below(added, count, old.count);
    if (doubtful == 0) return;
    const int32_t* known = old.begin(row);
    const int32_t searched = ordered[row] / 64 > doubtful ? ordered[row] : 0;
    for (int32_t i = 0; i < doubtful; ++i) {
      if (find_id(known, searched, added[i]) < 0) set.insert(added[i]);
    }
    for (int32_t i = searched, end = old.length[row]; i < end; ++i) {
      if (set.has(known[i])) set.erase(known[i]);
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < doubtful; ++i) {
      const int32_t id = added[kept] = added[i];
      kept += set.has(id);
      set.erase(id);
    }
    if (kept == doubtful) return;
    batch.length[row] = int32_t(std::copy(added + doubtful, added + count, added + kept) - added);
  });
}

void place_rows(const Context&, const Tensor& old_start, const Tensor& old_length,
                const Tensor& old_room, const Tensor& added, bool repack, const Tensor& start,
                const Tensor& room, const Tensor& cursor) {
  const Placement placement(old_start, old_length, old_room, added, repack);
  int64_t *starts = start.data<int64_t>(), next = *cursor.data<int64_t>();
  int32_t* rooms = room.data<int32_t>();
  for (int64_t row = 0, rows = start.numel(); row < rows; ++row) {
    const Placement::Place place = placement.of(row);
    starts[row] = place.moves ? std::exchange(next, next + place.room) : placement.old.start[row];
    rooms[row] = place.room;
  }
  *cursor.data<int64_t>() = next;
}

void append_rows(const Context& ctx, const Tensor& old_start, const Tensor& old_length,
                 const Tensor& old_ordered, const Tensor& old_columns, const Tensor& batch_start,
                 const Tensor& batch_length, const Tensor& batch_columns, const Tensor& start,
                 const Tensor& length, const Tensor& ordered, const Tensor& columns) {
  const Rows old(old_start, old_length, old_columns), out(start, length, columns);
  const Rows batch(batch_start, batch_length, batch_columns);
  const int32_t* was_ordered = old_ordered.data<int32_t>();
  int32_t* is_ordered = ordered.data<int32_t>();
  const int threads = threads_for(ctx, out.count + batch_columns.numel());
#pragma omp parallel for num_threads(threads) schedule(dynamic, run_length(out.count, threads)) \
    firstprivate(old, out, batch)
  for (int64_t row = 0; row < out.count; ++row) {
    prefetch_touched(old, batch, row);
    const int32_t known = old.size(row), total = known + batch.length[row];
    int32_t* to = out.begin(row);
    if (known && to != old.begin(row)) std::copy_n(old.begin(row), known, to);
    if (total > known) std::copy_n(batch.begin(row), total - known, to + known);
    int32_t run = known ? was_ordered[row] : 0;
    if (run == known) {
      while (run < total && (run == 0 || to[run - 1] < to[run])) ++run;
    }
    out.length[row] = total;
    is_ordered[row] = run;
  }
}

}  // namespace cgl::CGL_BACKEND
