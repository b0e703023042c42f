// Shape checks that cost nothing until they fail.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "common/tensor.h"

namespace cgl {

inline std::string shape_text(const int64_t* sizes, int dims) {
  if (dims < 0) return "None";
  std::string text = "[";
  for (int d = 0; d < dims; ++d) text.append(d ? ", " : "").append(std::to_string(sizes[d]));
  return text + "]";
}

inline void expect_shape(const Tensor& tensor, const char* name, const int64_t* sizes, int dims) {
  CGL_CHECK(tensor.dims == dims && std::equal(sizes, sizes + dims, tensor.shape),
            name + (" must have shape " + shape_text(sizes, dims)) + ", got " +
                shape_text(tensor.shape, tensor.dims));
}

inline void expect_dims(const Tensor& tensor, const char* name, int dims) {
  CGL_CHECK(tensor.dims == dims, name + (" must have " + std::to_string(dims)) +
                                     " dimensions, got " + shape_text(tensor.shape, tensor.dims));
}

// The elements of a contiguous tensor of type T that has this shape.
template <class T>
T* shaped(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape) {
  expect_shape(tensor, name, shape.begin(), int(shape.size()));
  return tensor.data<T>();
}

// The same for the shape of another tensor.
template <class T>
T* shaped_like(const Tensor& tensor, const char* name, const Tensor& other) {
  expect_shape(tensor, name, other.shape, other.dims);
  return tensor.data<T>();
}

}  // namespace cgl
