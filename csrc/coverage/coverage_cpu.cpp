// The dense filter centres the rows as float32 and takes tiles of their product. A tile serves both
// its rows and its columns, and only tiles between a class and later classes are computed.
#include "coverage/coverage.h"
#include "coverage/sparse_cpu.h"
#include "coverage/tally_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

template <class T>
class DenseFilter {
 public:
  DenseFilter(Workspace& workspace, int threads, int64_t count, int64_t width)
      : points_(workspace, count, width),
        centre_(workspace.take<T>(width)),
        tiles_(workspace.take<float>(threads * kSide * kStride)),
        tally_(workspace, threads, count) {}

  void count(const Context& ctx, const Classes<T>& classes, int64_t* counts) {
    const double scale = filter_scale(classes.squared_radius);
    find_centre(classes);
    // Centring, narrowing and rounding the radius add a few roundings to the product's.
    tally_.start(points_.norms, (product_roundings(classes.width) + 16) * 0x1p-24f,
                 float(classes.squared_radius * scale * scale));
    int64_t side = kSide;  // large tiles reuse more of the cache, but every thread needs a few
    while (side > 64 && classes.count * classes.count < 16 * ctx.threads * side * side) side /= 2;
    const int64_t tasks = ceil_div(classes.count, side) * ctx.threads;
#pragma omp parallel num_threads(ctx.threads)
    {
#pragma omp for schedule(static)
      for (int64_t first = 0; first < classes.count; first += kGroup<float>) {
        pack_group(points_, first, [&](int64_t position, int64_t k, int lanes) {
          return centred(classes.row(position) + k, centre_ + k, T(scale), lanes);
        });
      }
#pragma omp for schedule(dynamic)
      for (int64_t task = 0; task < tasks; ++task) {
        const int64_t i = task / ctx.threads * side;
        const int64_t first = classes.ends[i] / kGroup<float> * kGroup<float>;
        for (int64_t j = first + task % ctx.threads * side; j < classes.count && !ctx.interrupted();
             j += ctx.threads * side) {
          count_tile(classes, {i, std::min(i + side, classes.count)},
                     {j, std::min(j + side, classes.count)});
        }
      }
    }
    tally_.finish(classes, counts);
  }

 private:
  static constexpr int64_t kSide = 256, kStride = kSide + 16;

  void find_centre(const Classes<T>& classes) {
    const T share = T(1) / classes.sample_size();
    std::fill_n(centre_, classes.width, 0);
    for (int64_t s = 0; s < classes.sample_size(); ++s) {
      const T* row = classes.sampled_row(s);
      for (int64_t k = 0; k < classes.width; ++k) centre_[k] += share * row[k];
    }
  }

  static CGL_INLINE Vec<float> centred(const T* values, const T* centre, T scale, int lanes) {
    if constexpr (std::is_same_v<T, float>) {
      return (load(values, lanes) - load(centre, lanes)) * scale;
    } else {
      Vec<float> narrowed{};
      for (int k = 0; k < lanes; ++k) narrowed[k] = float((values[k] - centre[k]) * scale);
      return narrowed;
    }
  }

  void count_tile(const Classes<T>& classes, Range rows, Range columns) const {
    const int64_t* ends = classes.ends;
    rows.end = std::lower_bound(ends + rows.begin, ends + rows.end, columns.end) - ends;
    float* squared = tiles_ + omp_get_thread_num() * kSide * kStride;
    squared_distances<Form::product>(points_, rows, columns, squared, kStride, ends);
    for (int64_t i = rows.begin; i < rows.end; ++i, squared += kStride) {
      const int64_t first = std::max(columns.begin, ends[i]);
      tally_.add(classes, i, {first, columns.end}, squared + (first - columns.begin));
    }
  }

  Points<float> points_;
  T* centre_;
  float* tiles_;
  Tally<float> tally_;
};

}  // namespace

// Only one filter runs, so they share the workspace.
int64_t radius_count_workspace(const Context& ctx, const Tensor& x) {
  Workspace sparse, dense;
  with_real(x, [&]<class T>(T) {
    SparseFilter<T>(sparse, ctx.threads, x.shape[0], x.shape[1]);
    DenseFilter<T>(dense, ctx.threads, x.shape[0], x.shape[1]);
  });
  return std::max(sparse.bytes(), dense.bytes());
}

void radius_count(const Context& ctx, const Tensor& x, const Tensor& order, const Tensor& ends,
                  double squared_radius, const Tensor& counts, const Tensor& workspace) {
  with_real(x, [&]<class T>(T) {
    const int64_t n = x.shape[0], width = x.shape[1];
    const Classes<T> classes{x.data<T>(),   n, width, order.data<int64_t>(), ends.data<int64_t>(),
                             squared_radius};
    int64_t* out = counts.data<int64_t>();
    Workspace sparse(workspace), dense(workspace);
    if (SparseFilter<T>(sparse, ctx.threads, n, width).count(ctx, classes, out)) return;
    DenseFilter<T>(dense, ctx.threads, n, width).count(ctx, classes, out);
  });
}

void pair_distances(const Context& ctx, const Tensor& x, const Tensor& pairs, const Tensor& out) {
  with_real(x, [&]<class T>(T) {
    const T* rows = x.data<T>();
    const int64_t *pair = pairs.data<int64_t>(), width = x.shape[1];
    double* squared = out.data<double>();
#pragma omp parallel for num_threads(ctx.threads) schedule(static)
    for (int64_t p = 0; p < pairs.shape[0]; ++p) {
      squared[p] =
          exact_distance(rows + pair[2 * p] * width, rows + pair[2 * p + 1] * width, width);
    }
  });
}

}  // namespace cgl::CGL_BACKEND
