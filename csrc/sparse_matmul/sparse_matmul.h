// out = A @ weight for a CSR matrix A. Every tensor is contiguous.
//
// offsets  int64 [n + 1], rising from 0 to the number of entries
// columns  int32 [entries], each below width: the caller has checked both
// values   [entries], float32 or float64
// weight   [width, outputs]
// out      [n, outputs], written
#pragma once

#include "common/kernel.h"

CGL_KERNEL(void, sparse_matmul,
           (const Context& ctx, const Tensor& offsets, const Tensor& columns, const Tensor& values,
            int64_t width, const Tensor& weight, const Tensor& out));
