#include "sparse_matmul/arguments.h"
#include "sparse_matmul/row_sums_cuda.h"
#include "sparse_matmul/sparse_matmul.h"

namespace cgl::CGL_BACKEND {

void sparse_matmul(const Context& ctx, const Tensor& offsets, const Tensor& columns,
                   const Tensor& values, int64_t width, const Tensor& weight, const Tensor& out) {
  with_real(weight, [&]<class T>(T) {
    const SparseProduct<T> in(offsets, columns, values, width, weight, out);
    sum_rows<T>(ctx,
                {in.rows, in.outputs, in.entries, in.offsets, in.columns, in.values, in.weight, {}},
                StoreRows<T>{in.out, in.outputs});
  });
}

}  // namespace cgl::CGL_BACKEND
