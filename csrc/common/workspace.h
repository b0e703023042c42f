// Cuts typed arrays out of the one byte tensor that Python allocates for a call.
#pragma once

#include "common/tensor.h"

namespace cgl {

// An op lays its arrays out twice with the same code: on an empty Workspace to learn the size,
// then on the tensor.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(const Tensor& bytes)
      : base_(bytes.data<uint8_t>()), capacity_(bytes.numel()) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t start = used_;
    used_ += round_up(count * sizeof(T), kAlignment);
    CGL_CHECK(used_ <= capacity_, "the workspace is too small");
    return base_ ? reinterpret_cast<T*>(base_ + start) : nullptr;
  }

  int64_t bytes() const { return used_; }

 private:
  static constexpr int64_t kAlignment = 64;  // This is how torch aligns CPU tensors.

  uint8_t* base_ = nullptr;
  int64_t capacity_ = INT64_MAX, used_ = 0;
};

}  // namespace cgl
