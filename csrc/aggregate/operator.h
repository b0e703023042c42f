// The matrix that both backends apply. Unless values are given, its entries come from degrees.
#pragma once

#include <cmath>

#include "aggregate/matrix.h"
#include "common/shape.h"
#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

// cgl_ext/ops/aggregate_kernels.py has the same flags. With neither norm, the entries are 1.
enum Mode { kSym = 1, kMean = 2, kSelfLoops = 4, kTransposed = 8, kRelu = 16 };

// The factor of each row, or of each source.
struct Scale {
  const int32_t* degree;
  const double* gain;  // This is null unless the matrix is a sample.
  int loop;            // This is added to the degree.
  int norm;            // This is kSym, kMean or 0.

  Scale(const int32_t* degree, const double* gain, int mode, bool of_rows)
      : degree(degree), gain(nullptr), loop(mode & kSelfLoops ? 1 : 0), norm(mode & kSym) {
    if (of_rows == bool(mode & kTransposed)) return;
    // Gains and means belong to the rows of the untransposed matrix.
    this->gain = gain;
    norm |= mode & kMean;
  }

  CGL_HOST_DEVICE bool trivial() const { return !norm && !gain; }
};

struct Operator {
  Rows rows;
  int64_t pool;  // This many entries of rows.columns may be read.
  const int32_t *loops, *order;
  const double* gain;
  Scale row_scale, source_scale;
  int mode;

  Operator(const Matrix& matrix, int mode)
      : rows(matrix.start, matrix.length, matrix.columns),
        pool(matrix.columns.numel()),
        loops(matrix.loops.data<int32_t>()),
        order(matrix.order.data<int32_t>()),
        gain(matrix.gain.data<double>()),
        row_scale(degrees(matrix.row_degree), gain, mode, true),
        source_scale(degrees(matrix.source_degree), gain, mode, false),
        mode(mode) {}

  // The scales hold the gain, which a self loop is not meant to get: this takes it out again.
  template <class S>
  CGL_HOST_DEVICE S loop_weight(int64_t row, int64_t source) const {
    return gain ? S(1) / S(gain[mode & kTransposed ? source : row]) : S(1);
  }

  // Returns the elements of `values`, after checking that they suit this matrix.
  template <class S>
  const S* checked(const Tensor& values) const {
    if (!values) return nullptr;
    CGL_CHECK((order || !pool) && !loops && !(mode & (kSym | kMean)),
              "values need the rows of an edge list, and no norm");
    return shaped<S>(values, "values", {pool + (mode & kSelfLoops ? rows.count : 0)});
  }

 private:
  const int32_t* degrees(const Tensor& given) const {
    return given ? given.data<int32_t>() : rows.length;
  }
};

}  // namespace cgl::CGL_BACKEND
