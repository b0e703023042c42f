// A thread takes an edge, or a row's bookkeeping; a warp takes a row's entries.
#include "grow/bucket_cuda.h"
#include "grow/grow.h"

namespace cgl::CGL_BACKEND {
namespace {

template <class Id>
__global__ void emit_edges(const Id* source, const Id* target, int64_t edges, bool symmetric,
                           Emit emit) {
  const int64_t e = thread_in_grid();
  if (e >= edges) return;
  const int32_t s = int32_t(source[e]), t = int32_t(target[e]);
  if (s == t) return;
  emit(t, s);
  if (symmetric) emit(s, t);
}

// The batch's entries are looked up in the old row's ascending part, and the rest of the old row in
// the batch. Matches are flagged, and then squeezed out.
__global__ void drop_flagged(Rows old, const int32_t* ordered, Rows batch) {
  const int64_t row = warp_in_grid();
  if (row >= old.count) return;
  int32_t* added = batch.begin(row);
  // An edge to a new node cannot be there already.
  const int32_t count = batch.length[row], doubtful = count_below(added, count, old.count);
  if (doubtful == 0) return;
  const int32_t* known = old.begin(row);
  for (int64_t i = lane_in_warp(); i < doubtful; i += kWarp) {
    if (find_id(known, ordered[row], added[i]) >= 0) atomicOr(added + i, kFlag);
  }
  __syncwarp();
  for (int64_t i = int64_t(ordered[row]) + lane_in_warp(); i < old.length[row]; i += kWarp) {
    const int32_t at = find_id(added, doubtful, known[i]);
    if (at >= 0) atomicOr(added + at, kFlag);
  }
  __syncwarp();
  const int32_t kept = keep_where(added, count, added, [=](int64_t i) { return added[i] >= 0; });
  if (lane_in_warp() == 0) batch.length[row] = kept;
}

__global__ void claim_places(Placement placement, int64_t rows, int64_t* start, int32_t* room,
                             Cursor* cursor) {
  const int64_t row = thread_in_grid();
  const Placement::Place place = row < rows ? placement.of(row) : Placement::Place{0, false};
  const int64_t claimed = claim(cursor, place.moves ? place.room : 0);
  if (row >= rows) return;
  start[row] = place.moves ? claimed : placement.old.start[row];
  room[row] = place.room;
}

__global__ void move_and_extend(Rows old, const int32_t* old_ordered, Rows batch, Rows out,
                                int32_t* ordered) {
  const int64_t row = warp_in_grid();
  if (row >= out.count) return;
  const int32_t known = old.size(row), count = batch.length[row];
  const int32_t *kept = known ? old.begin(row) : nullptr, *added = batch.begin(row);
  int32_t* to = out.begin(row);
  for (int64_t i = lane_in_warp(); kept != to && i < known; i += kWarp) to[i] = kept[i];

  int32_t run = known ? old_ordered[row] : 0;
  for (int64_t first = 0; first < count; first += kWarp) {
    const int64_t i = first + lane_in_warp();
    bool ascends = i < count;
    if (ascends) {
      to[known + i] = added[i];
      ascends = (i ? added[i - 1] : known ? kept[known - 1] : -1) < added[i];
    }
    const unsigned breaks = __ballot_sync(kAllLanes, !ascends);
    if (run == known + first) run += breaks ? __ffs(int(breaks)) - 1 : kWarp;
  }
  if (lane_in_warp() == 0) out.length[row] = known + count, ordered[row] = run;
}

}  // namespace

void sort_edges(const Context& ctx, const Tensor& source, const Tensor& target, bool symmetric,
                const Tensor& start, const Tensor& length, const Tensor& columns,
                const Tensor& cursors) {
  with_ids(source, [&]<class Id>(Id) {
    bucket(ctx, Rows(start, length, columns), cursors, [&](Emit emit) {
      launch(ctx, emit_edges<Id>, thread_each(source.numel()), source.data<Id>(), target.data<Id>(),
             source.numel(), symmetric, emit);
    });
  });
}

void drop_known(const Context& ctx, const Tensor& old_start, const Tensor& old_length,
                const Tensor& old_ordered, const Tensor& old_columns, const Tensor& start,
                const Tensor& length, const Tensor& columns) {
  const Rows old(old_start, old_length, old_columns);
  launch(ctx, drop_flagged, warp_each(old.count), old, old_ordered.data<int32_t>(),
         Rows(start, length, columns));
}

void place_rows(const Context& ctx, const Tensor& old_start, const Tensor& old_length,
                const Tensor& old_room, const Tensor& added, bool repack, const Tensor& start,
                const Tensor& room, const Tensor& cursor) {
  launch(ctx, claim_places, thread_each(start.numel()),
         Placement(old_start, old_length, old_room, added, repack), start.numel(),
         start.data<int64_t>(), room.data<int32_t>(),
         reinterpret_cast<Cursor*>(cursor.data<int64_t>()));
}

void append_rows(const Context& ctx, const Tensor& old_start, const Tensor& old_length,
                 const Tensor& old_ordered, const Tensor& old_columns, const Tensor& batch_start,
                 const Tensor& batch_length, const Tensor& batch_columns, const Tensor& start,
                 const Tensor& length, const Tensor& ordered, const Tensor& columns) {
  launch(ctx, move_and_extend, warp_each(start.numel()), Rows(old_start, old_length, old_columns),
         old_ordered.data<int32_t>(), Rows(batch_start, batch_length, batch_columns),
         Rows(start, length, columns), ordered.data<int32_t>());
}

}  // namespace cgl::CGL_BACKEND
