// A warp takes a row. Each lane keeps every 32nd position drawn, and a vote says whether a draw was
// taken already, so no lane reads what another wrote.
#include "grow/grid_cuda.h"
#include "grow/rows.h"
#include "sample/draws.h"
#include "sample/sample.h"

namespace cgl::CGL_BACKEND {
namespace {

__global__ void sample_row_a_warp(Rows in, const int64_t* nodes, int64_t seed, Rows out) {
  const int64_t row = warp_in_grid();
  if (row >= in.count) return;
  const int lane = lane_in_warp();
  const int32_t degree = in.length[row], kept = out.length[row] - 1, *from = in.begin(row);
  int32_t* picks = out.begin(row) + 1;
  if (lane == 0) picks[-1] = int32_t(nodes[row]);
  const Draws draws(seed, nodes[row]);
  for (int32_t i = 0, last = degree - kept; kept < degree && i < kept; ++i, ++last) {
    const int32_t drawn = draws.up_to(last);
    bool taken = false;
    for (int64_t j = lane; j < i; j += kWarp) taken |= picks[j] == drawn;
    taken = __any_sync(kAllLanes, taken);
    if (i % kWarp == lane) picks[i] = taken ? last : drawn;
  }
  for (int64_t i = lane; i < kept; i += kWarp) picks[i] = from[kept < degree ? picks[i] : i];
}

}  // namespace

void sample_rows(const Context& ctx, const Tensor& start, const Tensor& length,
                 const Tensor& columns, const Tensor& nodes, int64_t seed, const Tensor& out_start,
                 const Tensor& out_length, const Tensor& out_columns) {
  launch(ctx, sample_row_a_warp, warp_each(length.numel()), Rows(start, length, columns),
         nodes.data<int64_t>(), seed, Rows(out_start, out_length, out_columns));
}

}  // namespace cgl::CGL_BACKEND
