// The squared maximum mean discrepancy of x [n, d] and y [m, d], and its gradients, in one pass.
//
// Pool the rows as z, with weights w = 1/n for x and -1/m for y. The value is the sum over all
// pairs of w_i w_j K(z_i, z_j), and row i's gradient is a multiple of its field, the sum over j of
// w_j pull_ij (z_i - z_j). With u the squared distance (Gaussian) or the distance (Laplacian), K is
// the sum of exp(-a u) over the alphas. The pull is the sum of a exp(-a u), divided by u for the
// Laplacian. The unbiased estimate leaves out each row's pair with itself, and so gives the other
// pairs within a sample of n rows n / (n - 1) times their weight.
#pragma once

#include <algorithm>
#include <vector>

#include "common/fields.h"
#include "common/kernel.h"

namespace cgl {

// The kernel's terms. CUDA kernels take them by value, so that a CUDA graph can hold them.
template <class T>
struct Bandwidths {
  static constexpr int kMost = 32;
  static constexpr T kLog2e = T(1.4426950408889634);

  int count;
  bool laplacian;
  const T* scale;  // Unless it is null, this number on the device multiplies every alpha.
  T alphas[kMost] = {};

  Bandwidths(const std::vector<double>& given, const Tensor& scale, bool laplacian)
      : count(int(given.size())), laplacian(laplacian), scale(scale.data<T>()) {
    CGL_CHECK(count <= kMost, "at most " + std::to_string(kMost) + " alphas can be summed");
    std::copy(given.begin(), given.end(), alphas);
  }

  CGL_HOST_DEVICE T alpha(int term) const { return scale ? alphas[term] * *scale : alphas[term]; }

  // A row's gradient is its field times this, times the row's weight.
  CGL_HOST_DEVICE T gradient_factor() const { return laplacian ? -2 : -4; }
};

// Distances and fields come from matrix products of the centred rows, which lose digits when two
// rows are close. A pair is near if its squared distance is under kNear times |a|^2 + |b|^2: then
// that distance is summed from the rows' difference. Under kTight, so is its share of the fields.
inline constexpr float kNear = 1.0f / 32, kTight = 1.0f / 512;

// The most samples that one call compares with x.
inline constexpr int kMostSamples = 3;

// The samples that x is compared with, which lie one after another in y.
struct Samples {
  std::vector<int64_t> sizes;
  std::vector<double> weights;  // They are not negative.

  CGL_FIELDS(sizes, weights);

  void check(const Tensor& y) const {
    int64_t rows = 0;
    for (const int64_t size : sizes) rows += size > 0 ? size : y.shape[0] + 1;
    CGL_CHECK(sizes.size() == weights.size() && sizes.size() <= kMostSamples && rows == y.shape[0],
              "expected a weight for each of 1 to 3 samples, whose sizes add up to the rows");
  }
};

}  // namespace cgl

// Returns the size in bytes of mmd2's workspace. `gradient` says whether a gradient is wanted.
CGL_KERNEL(int64_t, mmd2_workspace,
           (const Context& ctx, const Tensor& x, const Tensor& y, bool gradient));

// Sets the scalar `value` to the weighted sum of x's discrepancies from each sample in y. It is NaN
// if an input is not finite, and is clamped at 0 unless `unbiased`. All tensors are contiguous and
// float32, or all float64. Every sample has a row, or two if `unbiased`. The scalar `scale`, grad_x
// [n, d] and grad_y [m, d] may each be None.
CGL_KERNEL(void, mmd2,
           (const Context& ctx, const Tensor& x, const Tensor& y, const Samples& samples,
            const std::vector<double>& alphas, const Tensor& scale, bool laplacian, bool unbiased,
            const Tensor& value, const Tensor& grad_x, const Tensor& grad_y,
            const Tensor& workspace));
