// The two ends of each edge of a list, as both backends read them.
#pragma once

#include "common/shape.h"
#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

// An edge is an entry of a matrix. Its row is its target, unless the matrix is transposed.
struct Entry {
  int64_t row, column;
};

template <class Id>
struct Ends {
  const Id *row_ids, *column_ids;
  int64_t stride, count, rows, columns;

  Ends(const Tensor& edge_index, bool by_source, int64_t rows, int64_t columns)
      : row_ids(edge_index.strided<Id>()),
        column_ids(row_ids),
        stride(edge_index.strides[1]),
        count(edge_index.shape[1]),
        rows(rows),
        columns(columns) {
    CGL_CHECK(edge_index.dims == 2 && edge_index.shape[0] == 2, "edge_index must be [2, e]");
    if (count) (by_source ? column_ids : row_ids) += edge_index.strides[0];
  }

  CGL_HOST_DEVICE Entry at(int64_t place) const {
    return {row_ids[place * stride], column_ids[place * stride]};
  }

  CGL_HOST_DEVICE bool has(Entry entry) const {
    return uint64_t(entry.row) < uint64_t(rows) && uint64_t(entry.column) < uint64_t(columns);
  }
};

// The arguments of edge_products.
template <class T, class Id>
struct Products {
  Ends<Id> ends;
  int64_t width, count;
  bool self_loops;
  const T *at_target, *at_source;
  T* out;

  Products(const Tensor& at_target, const Tensor& at_source, const Tensor& edge_index,
           bool self_loops, const Tensor& out)
      : ends(edge_index, false, at_target.shape[0], at_source.shape[0]),
        width(at_target.shape[1]),
        count(ends.count + (self_loops ? ends.rows : 0)),
        self_loops(self_loops),
        at_target(shaped<T>(at_target, "at_target", {ends.rows, width})),
        at_source(shaped<T>(at_source, "at_source", {ends.columns, width})),
        out(shaped<T>(out, "out", {count})) {}

  // Finds the nodes whose product is out[place], or returns false if that is to be 0.
  CGL_HOST_DEVICE bool find(int64_t place, Entry& entry) const {
    const bool listed = place < ends.count;
    entry = listed ? ends.at(place) : Entry{place - ends.count, place - ends.count};
    return ends.has(entry) && !(listed && self_loops && entry.row == entry.column);
  }
};

}  // namespace cgl::CGL_BACKEND
