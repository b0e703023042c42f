// Dense rows go to the dense filter unless they are mostly zeros. Sparse rows go to the sparse one.
#include "coverage/coverage.h"
#include "coverage/dense_cpu.h"
#include "coverage/sparse_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

template <class T>
CompressedRows<T> compressed(const SparsePoints& x) {
  const int64_t* offsets = x.offsets.data<int64_t>();
  return {offsets, offsets + 1, x.columns.data<int32_t>(), x.values.data<T>(), x.width};
}

template <class T>
SparseFilter<T> filter_for(const Context& ctx, Workspace& workspace, const SparsePoints& x) {
  return {workspace, ctx.threads, x.offsets.numel() - 1, x.width, x.values.numel()};
}

Classes classes_of(const Tensor& order, const Tensor& ends, double squared_radius) {
  return {order.numel(), order.data<int64_t>(), ends.data<int64_t>(), squared_radius};
}

}  // namespace

// Only one filter runs, so they share the workspace.
int64_t radius_count_workspace(const Context& ctx, const Tensor& x) {
  Workspace sparse, dense;
  with_real(x, [&]<class T>(T) {
    const int64_t entries = Compressor<T>(sparse, x).capacity;
    SparseFilter<T>(sparse, ctx.threads, x.shape[0], x.shape[1], entries);
    DenseFilter<T>(dense, ctx.threads, x);
  });
  return std::max(sparse.bytes(), dense.bytes());
}

void radius_count(const Context& ctx, const Tensor& x, const Tensor& order, const Tensor& ends,
                  double squared_radius, const Tensor& counts, const Tensor& bytes) {
  with_real(x, [&]<class T>(T) {
    const Classes classes = classes_of(order, ends, squared_radius);
    Workspace sparse(bytes), dense(bytes);
    if (Compressor<T> found(sparse, x); found.compress(ctx)) {
      SparseFilter<T>(sparse, ctx.threads, x.shape[0], x.shape[1], found.capacity)
          .count(ctx, found.rows(), classes, counts.data<int64_t>());
    } else {
      DenseFilter<T>(dense, ctx.threads, x).count(ctx, classes, counts.data<int64_t>());
    }
  });
}

void pair_distances(const Context& ctx, const Tensor& x, const Tensor& pairs, const Tensor& out) {
  with_real(x, [&]<class T>(T) {
    const DenseRows<T> rows(x);
    const int64_t* pair = pairs.data<int64_t>();
    double* squared = out.data<double>();
#pragma omp parallel for num_threads(ctx.threads) schedule(static)
    for (int64_t p = 0; p < pairs.shape[0]; ++p) {
      squared[p] = rows.squared_distance(pair[2 * p], pair[2 * p + 1]);
    }
  });
}

int64_t sparse_radius_count_workspace(const Context& ctx, const SparsePoints& x) {
  Workspace workspace;
  with_real(x.values, [&]<class T>(T) { filter_for<T>(ctx, workspace, x); });
  return workspace.bytes();
}

void sparse_radius_count(const Context& ctx, const SparsePoints& x, const Tensor& order,
                         const Tensor& ends, double squared_radius, const Tensor& counts,
                         const Tensor& bytes) {
  with_real(x.values, [&]<class T>(T) {
    Workspace workspace(bytes);
    const Classes classes = classes_of(order, ends, squared_radius);
    filter_for<T>(ctx, workspace, x).count(ctx, compressed<T>(x), classes, counts.data<int64_t>());
  });
}

void sparse_pair_distances(const Context&, const SparsePoints& x, const Tensor& pairs,
                           const Tensor& out) {
  with_real(x.values, [&]<class T>(T) {
    const CompressedRows<T> rows = compressed<T>(x);
    const int64_t* pair = pairs.data<int64_t>();
    double* squared = out.data<double>();
    std::vector<double> spread(x.width);
    for (int64_t p = 0; p < pairs.shape[0]; ++p) {
      squared[p] = rows.squared_distance(pair[2 * p], pair[2 * p + 1], spread.data());
    }
  });
}

}  // namespace cgl::CGL_BACKEND
