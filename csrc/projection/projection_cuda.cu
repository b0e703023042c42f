#include "common/cuda.h"
#include "projection/active_set.h"
#include "projection/projection.h"

namespace cgl::CGL_BACKEND {
namespace {

struct WholeBlock {
  int rank, size, row, rows, lane, lanes;
  __device__ void wait() const { __syncthreads(); }
};

// One block runs every iteration, a warp to a row of the tableau, so the host never has to look.
__global__ void solve_in_one_block(ActiveSet problem) {
  const int rank = threadIdx.x, size = blockDim.x;
  problem.solve(WholeBlock{rank, size, rank / kWarp, size / kWarp, rank % kWarp, kWarp});
}

}  // namespace

void gem_coefficients(const Context& ctx, const Tensor& gram, const Tensor& products, double margin,
                      double ridge, const Tensor& coefficients, const Tensor& workspace) {
  const ActiveSet problem(gram, products, margin, ridge, coefficients, workspace);
  const int warps = int(std::clamp<int64_t>(products.numel() / 2, 1, 8));
  launch(ctx, solve_in_one_block, {1, warps * kWarp}, problem);
}

}  // namespace cgl::CGL_BACKEND
