// A borrowed view of a torch tensor, the element types, and argument checks.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#ifdef __CUDACC__
#define CGL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define CGL_HOST_DEVICE inline
#endif

// Raises ValueError in Python. Not for use inside a parallel region.
#define CGL_CHECK(condition, message)                       \
  do {                                                      \
    if (!(condition)) throw std::invalid_argument(message); \
  } while (false)

namespace cgl {

// 16-bit floats as stored; simd.h and cuda.h convert them.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// The type in which elements of type T are summed.
template <class T>
using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;

enum class DType { float32, float64, float16, bfloat16, int32, int64, uint8, boolean };
inline constexpr const char* kDTypeNames[] = {"float32", "float64", "float16", "bfloat16",
                                              "int32",   "int64",   "uint8",   "bool"};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::float32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::float64;
  else if constexpr (std::is_same_v<T, Half>)
    return DType::float16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DType::bfloat16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::int32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::int64;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::uint8;
  else {
    static_assert(std::is_same_v<T, bool>, "not a tensor element type");
    return DType::boolean;
  }
}

inline constexpr int kCpu = -1;  // Any other Tensor::device is the index of a CUDA device.

struct Tensor {
  static constexpr int kMaxDims = 3;

  void* address = nullptr;
  int dims = -1;  // It stays -1 if Python passed None.
  int64_t shape[kMaxDims] = {};
  int64_t strides[kMaxDims] = {};  // These count elements, not bytes.
  DType dtype = DType::float32;
  int device = kCpu;

  explicit operator bool() const { return dims >= 0; }

  int64_t numel() const {
    int64_t count = dims >= 0;
    for (int d = 0; d < dims; ++d) count *= shape[d];
    return count;
  }

  bool contiguous() const {
    int64_t expected = 1;
    for (int d = dims - 1; d >= 0; expected *= shape[d--]) {
      if (shape[d] != 1 && strides[d] != expected) return numel() == 0;
    }
    return true;
  }

  // The first element, for a caller that follows the strides; null for None.
  template <class T>
  T* strided() const {
    CGL_CHECK(!*this || dtype == dtype_of<T>(), std::string("expected a tensor of ") +
                                                    kDTypeNames[int(dtype_of<T>())] + ", got " +
                                                    kDTypeNames[int(dtype)]);
    return static_cast<T*>(address);
  }

  // The elements of a contiguous tensor; null for None.
  template <class T>
  T* data() const {
    CGL_CHECK(contiguous(), "expected a contiguous tensor");
    return strided<T>();
  }
};

// Calls body(T{}) for the tensor's element type T, float or double.
template <class Body>
decltype(auto) with_real(const Tensor& tensor, Body&& body) {
  if (tensor.dtype == DType::float64) return body(double{});
  return body(float{});
}

// The same, with the 16-bit types too.
template <class Body>
decltype(auto) with_floating(const Tensor& tensor, Body&& body) {
  if (tensor.dtype == DType::float16) return body(Half{});
  if (tensor.dtype == DType::bfloat16) return body(BFloat16{});
  return with_real(tensor, body);
}

CGL_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
CGL_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace cgl
