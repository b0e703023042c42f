// Grouping is one stable counting sort, in which each thread takes a stretch of the list. A list
// that is sorted already, as PyG's usually are in one direction, only needs copying. Products
// are split by edge too, so hubs need no special care.
#include <atomic>
#include <numeric>

#include "common/simd.h"
#include "edge_list/edge_list.h"
#include "edge_list/ends.h"
#include "grow/bucket_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

// Threads can meet self loops of one node in any order, so the latest place is kept by comparing.
void keep_latest(int32_t& slot, int32_t place, int64_t listed) {
  const std::atomic_ref latest(slot);
  int32_t seen = latest.load(std::memory_order_relaxed);
  while ((seen >= listed || seen < place) && !latest.compare_exchange_weak(seen, place)) {
  }
}

// Copies the edges from `begin` to `end` to the same places of the pool, and notes in `ends` where
// their rows end. Gives up if they are not sorted by row, or if one is invalid or has to be
// dropped.
template <class Id>
bool copy_sorted(const Ends<Id> edges, int64_t begin, int64_t end, bool drop_loops,
                 int32_t* columns, int64_t* ends) {
  // A row that goes on in the next stretch ends there, so it must not be noted here too.
  const int64_t continued = end < edges.count ? edges.at(end).row : -1;
  int64_t previous = begin > 0 ? edges.at(begin - 1).row : 0;
  for (int64_t place = begin; place < end; ++place) {
    const Entry entry = edges.at(place);
    if (entry.row < previous || !edges.has(entry)) return false;
    if (drop_loops && entry.row == entry.column) return false;
    previous = entry.row;
    columns[place] = int32_t(entry.column);
    if (entry.row != continued) {
      std::atomic_ref(ends[entry.row]).store(place + 1, std::memory_order_relaxed);
    }
  }
  return true;
}

// Does what `bucket` does if the list is sorted by row, and otherwise soon returns false.
template <class Id>
bool group_sorted(const Context& ctx, const Ends<Id>& edges, bool drop_loops, Rows out,
                  int32_t* order, int64_t* ends) {
  std::fill_n(ends, out.count, 0);
  const int parts = threads_for(ctx, edges.count);
  bool sorted = true;
#pragma omp parallel for num_threads(parts) schedule(static, 1) reduction(&& : sorted)
  for (int part = 0; part < parts; ++part) {
    const int64_t begin = edges.count * part / parts, end = edges.count * (part + 1) / parts;
    sorted = sorted && copy_sorted(edges, begin, end, drop_loops, out.columns, ends);
    if (sorted && order) std::iota(order + begin, order + end, int32_t(begin));
  }
  for (int64_t row = 0, next = 0; sorted && row < out.count; ++row) {
    out.start[row] = next;
    ends[row] = next = std::max(next, ends[row]);
  }
  return sorted;
}

template <class T>
CGL_INLINE T dot(const T* a, const T* b, int64_t width) {
  constexpr int lanes = kLanes<T>;
  if (width == 1) return *a * *b;
  Vec<T> even{}, odd{};
  int64_t at = 0;
  for (; at + 2 * lanes <= width; at += 2 * lanes) {
    even += load(a + at) * load(b + at);
    odd += load(a + at + lanes) * load(b + at + lanes);
  }
  for (; at < width; at += lanes) {
    const int count = int(std::min<int64_t>(lanes, width - at));
    even += load(a + at, count) * load(b + at, count);
  }
  return sum(even + odd);
}

template <class T, class Id>
void multiply_ends(const Products<T, Id> job, int64_t begin, int64_t end) {
  const int64_t row_bytes = job.width * sizeof(T);
  const bool cached = (job.ends.rows + job.ends.columns) * row_bytes < 1 << 20 || job.width == 1;
  const int64_t ahead = std::clamp<int64_t>(2048 / (row_bytes + 1), 2, 16);
  for (int64_t place = begin; place < end; ++place) {
    Entry entry;
    if (!cached && place + ahead < end && job.find(place + ahead, entry)) {
      for (int64_t at = 0; at < std::min<int64_t>(job.width, 128); at += 64 / sizeof(T)) {
        __builtin_prefetch(job.at_target + entry.row * job.width + at);
        __builtin_prefetch(job.at_source + entry.column * job.width + at);
      }
    }
    job.out[place] = job.find(place, entry)
                         ? dot(job.at_target + entry.row * job.width,
                               job.at_source + entry.column * job.width, job.width)
                         : T(0);
  }
}

}  // namespace

bool group_edges(const Context& ctx, const Tensor& edge_index, bool by_source, int64_t other_ends,
                 bool drop_loops, const Matrix& matrix, const Tensor& last_loop,
                 const Tensor& cursors) {
  const Rows out(matrix.start, matrix.length, matrix.columns);
  int32_t *order = matrix.order.data<int32_t>(), *loops = last_loop.data<int32_t>();
  int64_t* ends = cursors.data<int64_t>();
  const int64_t listed = matrix.columns.numel();
  if (loops) std::iota(loops, loops + out.count, int32_t(listed));
  std::atomic<bool> valid = true;

  with_ids(edge_index, [&]<class Id>(Id) {
    const Ends<Id> edges(edge_index, by_source, out.count, other_ends);
    CGL_CHECK(edges.count == listed, "the pool must have an entry for each edge");
    if (group_sorted(ctx, edges, drop_loops, out, order, ends)) return;
    const auto visit = [=, &valid](int64_t begin, int64_t end, auto emit) {
      const Ends<Id> mine = edges;  // A local copy can stay in registers.
      for (int64_t place = begin; place < end; ++place) {
        const int64_t coming = mine.at(std::min(place + kExpectAhead, end - 1)).row;
        if (uint64_t(coming) < uint64_t(mine.rows)) emit.expect(coming);
        const Entry entry = mine.at(place);
        if (!mine.has(entry)) [[unlikely]] {
          valid = false;
        } else if (entry.row == entry.column && drop_loops) [[unlikely]] {
          if (loops) keep_latest(loops[entry.row], int32_t(place), listed);
        } else {
          const int64_t slot = emit(entry.row, int32_t(entry.column));
          if (slot >= 0 && order) order[slot] = int32_t(place);
        }
      }
    };
    bucket(ctx, listed, nullptr, out, ends, visit);
  });
  for (int64_t row = 0; row < out.count; ++row) {
    out.length[row] = int32_t(ends[row] - out.start[row]);
  }
  // Dropped loops leave the end of the pool unused. Zeros there are safe to look up.
  const int64_t used = out.count ? ends[out.count - 1] : 0;
  std::fill(out.columns + used, out.columns + listed, 0);
  if (order) std::fill(order + used, order + listed, 0);
  auto* chunks = reinterpret_cast<Chunk*>(matrix.chunks.data<int32_t>());
  std::fill_n(chunks, matrix.chunks.numel() / 3, Chunk{Chunk::kNoRow, 0, INT32_MAX});
  return valid;
}

void edge_products(const Context& ctx, const Tensor& at_target, const Tensor& at_source,
                   const Tensor& edge_index, bool self_loops, const Tensor& out) {
  with_real(at_target, [&]<class T>(T) {
    with_ids(edge_index, [&]<class Id>(Id) {
      const Products<T, Id> job(at_target, at_source, edge_index, self_loops, out);
      const int threads = threads_for(ctx, job.count * ceil_div(job.width, 16));
      const int64_t step = 1 + job.count / (8 * threads);
#pragma omp parallel for num_threads(threads) schedule(dynamic)
      for (int64_t begin = 0; begin < job.count; begin += step) {
        multiply_ends(job, begin, std::min(begin + step, job.count));
      }
    });
  });
}

}  // namespace cgl::CGL_BACKEND
