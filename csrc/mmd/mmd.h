// The squared maximum mean discrepancy of x [n, d] and y [m, d], and its gradients, in one pass.
//
// Pool the rows as z, with weights w = 1/n for x and -1/m for y. The value is the sum over all
// pairs of w_i w_j K(z_i, z_j), and row i's gradient is a multiple of its field, the sum over j of
// w_j pull_ij (z_i - z_j). With u the squared distance (Gaussian) or the distance (Laplacian),
// K = sum of exp(-a u) over the alphas, and pull = sum of a exp(-a u), over u for the Laplacian.
#pragma once

#include <algorithm>
#include <vector>

#include "common/kernel.h"

namespace cgl {

// The kernel's terms, by value, so that a CUDA graph can hold them.
template <class T>
struct Bandwidths {
  static constexpr int kMost = 32;

  int count;
  bool laplacian;
  T alphas[kMost] = {};

  Bandwidths(const std::vector<double>& given, bool laplacian)
      : count(int(given.size())), laplacian(laplacian) {
    CGL_CHECK(count <= kMost, "mmd2 takes at most " + std::to_string(kMost) + " alphas");
    std::copy(given.begin(), given.end(), alphas);
  }

  // A row's gradient is its field times this, times the row's weight.
  CGL_HOST_DEVICE T gradient_factor() const { return laplacian ? -2 : -4; }
};

// A pair whose squared distance is under this share of |a|^2 + |b|^2 is near: a product would lose
// too many of its digits, so it is computed from the rows' difference.
inline constexpr float kNear = 1.0f / 32;

}  // namespace cgl

// The size in bytes of mmd2's workspace; `gradient` says whether either gradient is wanted.
CGL_KERNEL(int64_t, mmd2_workspace,
           (const Context& ctx, const Tensor& x, const Tensor& y, bool gradient));

// All tensors are contiguous and float32, or float64; n and m are positive. value is a scalar,
// clamped at 0, and NaN if an input is not finite. grad_x [n, d] and grad_y [m, d] may be None.
CGL_KERNEL(void, mmd2,
           (const Context& ctx, const Tensor& x, const Tensor& y, const std::vector<double>& alphas,
            bool laplacian, const Tensor& value, const Tensor& grad_x, const Tensor& grad_y,
            const Tensor& workspace));
