// The checked arguments of sparse_matmul.
#pragma once

#include "common/shape.h"

namespace cgl {

template <class T>
struct SparseProduct {
  int64_t rows, width, outputs, entries;
  const int64_t* offsets;
  const int32_t* columns;
  const T *values, *weight;
  T* out;

  SparseProduct(const Tensor& offsets, const Tensor& columns, const Tensor& values, int64_t width,
                const Tensor& weight, const Tensor& out)
      : rows(out.shape[0]), width(width), outputs(weight.shape[1]), entries(columns.numel()) {
    expect_dims(weight, "weight", 2);
    this->offsets = shaped<int64_t>(offsets, "offsets", {rows + 1});
    this->columns = columns.data<int32_t>();
    this->values = shaped<T>(values, "values", {entries});
    this->weight = shaped<T>(weight, "weight", {width, outputs});
    this->out = shaped<T>(out, "out", {rows, outputs});
  }
};

}  // namespace cgl
