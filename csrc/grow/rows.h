// CSR with slack as kernels see it, and the rules of growth that the CPU and CUDA share.
#pragma once

#include "common/tensor.h"

namespace cgl::CGL_BACKEND {

struct Rows {
  int64_t* start;
  int32_t* length;
  int32_t* columns;
  int64_t count;

  Rows(const Tensor& start, const Tensor& length, const Tensor& columns)
      : start(start.data<int64_t>()),
        length(length.data<int32_t>()),
        columns(columns.data<int32_t>()),
        count(length.numel()) {}

  CGL_HOST_DEVICE int32_t* begin(int64_t row) const { return columns + start[row]; }

  // Rows that do not exist yet are empty.
  CGL_HOST_DEVICE int32_t size(int64_t row) const { return row < count ? length[row] : 0; }
};

// Calls body(Id{}) for the tensor's element type, int32_t or int64_t.
template <class Body>
void with_ids(const Tensor& ids, Body&& body) {
  ids.dtype == DType::int32 ? body(int32_t{}) : body(int64_t{});
}

// Decides which rows move, and the room that each has afterwards.
struct Placement {
  Rows old;
  const int32_t *old_room, *added;
  bool repack;

  Placement(const Tensor& old_start, const Tensor& old_length, const Tensor& old_room,
            const Tensor& added, bool repack)
      : old(old_start, old_length, {}),
        old_room(old_room.data<int32_t>()),
        added(added.data<int32_t>()),
        repack(repack) {}

  struct Place {
    int32_t room;
    bool moves;
  };

  // A row that outgrew its room gets double. One laid out afresh gets an eighth more: enough for
  // small batches to land in place, and to pay for the next repack.
  CGL_HOST_DEVICE Place of(int64_t row) const {
    const bool settled = row < old.count && !repack;
    const int64_t entries = int64_t(old.size(row)) + added[row];
    if (settled && entries <= old_room[row]) return {old_room[row], false};
    const int64_t room = settled ? 2 * entries : entries + (entries + 7) / 8;
    return {int32_t(room < INT32_MAX ? room : INT32_MAX), true};
  }
};

// Ids leave the sign bit free. A kernel may flag an id with it; searches ignore it.
inline constexpr int32_t kFlag = INT32_MIN;

// How many of these ascending ids are below `id`.
CGL_HOST_DEVICE int32_t count_below(const int32_t* ids, int32_t count, int64_t id) {
  int32_t low = 0;
  for (; count > 1; count -= count / 2) {
    low += (ids[low + count / 2 - 1] & ~kFlag) < id ? count / 2 : 0;
  }
  return low + (count == 1 && (ids[low] & ~kFlag) < id);
}

// Where `id` is among these ascending ids, or -1.
CGL_HOST_DEVICE int32_t find_id(const int32_t* ids, int32_t count, int32_t id) {
  const int32_t at = count_below(ids, count, id);
  return at < count && (ids[at] & ~kFlag) == id ? at : -1;
}

}  // namespace cgl::CGL_BACKEND
