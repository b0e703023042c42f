// The part of DLPack's C exchange interface, version 1, through which torch describes a tensor
// without running any Python. The layout is fixed by the standard: dmlc.github.io/dlpack.
#pragma once

#include <cstdint>
#include <optional>

#include "common/tensor.h"

namespace cgl::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr int32_t kCpuDevice = 1, kCudaDevice = 2, kPinnedDevice = 3;

// The shape and the strides, in elements, belong to the tensor and live as long as it does.
struct Description {
  char* data;
  int32_t device_type, device_index;
  int32_t dims;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;

  // The element type, if it is one that a kernel can take.
  std::optional<DType> dtype() const {
    constexpr int kInt = 0 << 8, kUnsigned = 1 << 8, kFloat = 2 << 8, kBrain = 4 << 8;
    constexpr int kBool = 6 << 8;
    constexpr int kKeys[] = {kFloat + 32, kFloat + 64, kFloat + 16,   kBrain + 16,
                             kInt + 32,   kInt + 64,   kUnsigned + 8, kBool + 8};
    for (int type = 0; type < int(std::size(kKeys)); ++type) {
      if (kKeys[type] == (type_code << 8) + type_bits) return DType(type);
    }
    return std::nullopt;
  }
};

// The table in the capsule `torch.Tensor.__dlpack_c_exchange_api__`.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* earlier_version;
  void* owning_conversions[3];
  // This returns 0, or else sets a Python error.
  int (*describe)(void* python_tensor, Description* out);
};

}  // namespace cgl::dlpack
