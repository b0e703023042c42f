// An adjacency matrix as Python passes it. cgl_ext/graph/matrix.py describes each field.
#pragma once

#include "common/fields.h"
#include "common/tensor.h"

namespace cgl {

struct Matrix {
  Tensor start, length, columns, loops, chunks, row_degree, source_degree, gain, order;
  CGL_FIELDS(start, length, columns, loops, chunks, row_degree, source_degree, gain, order);
};

// A piece of a hub's row: its neighbours from `begin` to `end`. A table of chunks holds each hub's
// pieces together and in order. It may end with unused ones, whose row is kNoRow. The `end` of the
// first chunk, used or not, is the most neighbours that a row can have without being cut.
struct Chunk {
  static constexpr int32_t kNoRow = INT32_MAX;
  int32_t row, begin, end;
};

}  // namespace cgl
