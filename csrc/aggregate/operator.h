// The normalised matrix that both backends apply. It stores no values: they come from degrees.
#pragma once

#include <cmath>
#include <vector>

#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

// cgl_ext/ops/aggregate.py has the same flags. With neither norm, entries are 1.
enum Mode { kSym = 1, kMean = 2, kSelfLoops = 4, kTransposed = 8, kRelu = 16 };

// The factor of each row, or of each source.
struct Scale {
  const int32_t* degree;
  const double* gain;  // or null
  int loop;            // added to the degree
  int norm;            // kSym, kMean or 0

  Scale(const int32_t* degree, const double* gain, int mode, bool of_rows)
      : degree(degree), gain(nullptr), loop(mode & kSelfLoops ? 1 : 0), norm(mode & kSym) {
    if (of_rows == bool(mode & kTransposed)) return;
    this->gain = gain;  // gains and means belong to the rows of the untransposed matrix
    norm |= mode & kMean;
  }

  CGL_HOST_DEVICE bool trivial() const { return !norm && !gain; }
};

struct Operator {
  Rows rows;
  int64_t pool;  // the entries of rows.columns that may be read
  const int32_t* loops;
  const double* gain;
  Scale row_scale, source_scale;
  int mode;

  Operator(const std::vector<Tensor>& matrix, int mode)
      : rows(matrix.at(0), matrix.at(1), matrix.at(2)),
        pool(matrix[2].numel()),
        loops(matrix.at(3).data<int32_t>()),
        gain(matrix.at(7).data<double>()),
        row_scale(matrix[matrix[5] ? 5 : 1].data<int32_t>(), gain, mode, true),
        source_scale(matrix[matrix[6] ? 6 : 1].data<int32_t>(), gain, mode, false),
        mode(mode) {}

  // The scales hold the gain, which a self loop is not meant to get: this takes it out again.
  template <class S>
  CGL_HOST_DEVICE S loop_weight(int64_t row, int64_t source) const {
    return gain ? S(1) / S(gain[mode & kTransposed ? source : row]) : S(1);
  }
};

}  // namespace cgl::CGL_BACKEND
