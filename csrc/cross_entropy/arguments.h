// The checked arguments of cross_entropy.
#pragma once

#include "common/shape.h"

namespace cgl {

template <class T>
struct CrossEntropy {
  int64_t rows, columns, most_parts;
  const T *logits, *weights;
  const int64_t* targets;
  const bool* mask;
  T *loss, *gradient;
  double* partials;

  CrossEntropy(const Tensor& logits, const Tensor& targets, const Tensor& weights,
               const Tensor& mask, const Tensor& loss, const Tensor& gradient,
               const Tensor& partials)
      : rows(logits.shape[0]),
        columns(logits.shape[1]),
        most_parts(std::max<int64_t>(partials.shape[0], 1)) {
    expect_dims(logits, "logits", 2);
    this->logits = logits.data<T>();
    this->weights = shaped<T>(weights, "weights", {rows});
    this->targets = shaped<int64_t>(targets, "targets", {rows});
    this->mask = mask ? shaped_like<bool>(mask, "mask", logits) : nullptr;
    this->loss = shaped<T>(loss, "loss", {});
    this->gradient = gradient ? shaped_like<T>(gradient, "gradient", logits) : nullptr;
    this->partials = shaped<double>(partials, "partials", {most_parts});
  }
};

}  // namespace cgl
