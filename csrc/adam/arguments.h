// The checked arguments of both entry points.
#pragma once

#include "adam/moments.h"

namespace cgl::CGL_BACKEND {

template <class T>
struct Descent {
  AdamArrays<T> arrays;
  const T* gradient = nullptr;
  int64_t size = 0;

  Descent() = default;
  Descent(const AdamTensors& tensors, const Tensor& gradient)
      : arrays(tensors),
        gradient(shaped_like<T>(gradient, "gradient", tensors.weight)),
        size(gradient.numel()) {}
};

template <class T>
struct IdleRows {
  AdamArrays<T> arrays;
  AdamClock clock;
  const double* since;
  const int32_t* rows;
  int64_t count, width;

  IdleRows(const AdamTensors& tensors, const Tensor& rows, const AdamSettings& settings,
           const Tensor& since)
      : arrays(tensors),
        clock(settings),
        since(shaped<double>(since, "since", {})),
        rows(rows.data<int32_t>()),
        count(rows.numel()),
        width(tensors.weight.shape[1]) {
    expect_dims(tensors.weight, "weight", 2);
  }
};

}  // namespace cgl::CGL_BACKEND
