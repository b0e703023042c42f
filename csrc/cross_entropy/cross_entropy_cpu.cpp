// Rows are narrow, so each lane takes a row: a group of rows is transposed into one vector a
// column, and the softmax needs no sum across lanes. Threads take fixed parts of the rows, whose
// losses are added in order.
#include <numeric>
#include <vector>

#include "common/elementwise_cpu.h"
#include "cross_entropy/arguments.h"
#include "cross_entropy/cross_entropy.h"
#include "sparse_matmul/sparse_matmul.h"

namespace cgl::CGL_BACKEND {
namespace {

// Returns the weighted losses of the rows `at`. scores is scratch: a vector a column.
template <class T, bool Whole>
CGL_INLINE Vec<T> row_group(const CrossEntropy<T>& in, Elements<T, Whole> at, Vec<T>* scores) {
  constexpr T kNever = -INFINITY;
  const int count = Whole ? kLanes<T> : at.count;
  const int64_t columns = in.columns, first = at.first * columns;
  Vec<T> target{}, top = splat(kNever), chosen = top, total{};
  for (int lane = 0; lane < count; ++lane) target[lane] = T(in.targets[at.first + lane]);
  for (int64_t k = 0; k < columns; ++k) {
    if (const int64_t ahead = first + (2 * columns + k) * kLanes<T>; ahead < in.rows * columns) {
      __builtin_prefetch(in.logits + ahead);  // the strided order defeats the chip's own guess
      if (in.gradient) __builtin_prefetch(in.gradient + ahead, 1);
    }
    Vec<T> score{};
    for (int lane = 0; lane < count; ++lane) score[lane] = in.logits[first + lane * columns + k];
    if (in.mask) {
      decltype(score < score) hidden{};
      for (int lane = 0; lane < count; ++lane) hidden[lane] = !in.mask[first + lane * columns + k];
      score = hidden != 0 ? splat(kNever) : score;
    }
    scores[k] = score;
    top = score > top ? score : top;
    chosen = target == T(k) ? score : chosen;
  }
  for (int64_t k = 0; k < columns; ++k) total += scores[k] = exponential(scores[k] - top);
  const Vec<T> weight = at.load(in.weights), share = weight / total;
  for (int64_t k = 0; in.gradient && k < columns; ++k) {
    const Vec<T> slope = scores[k] * share - (target == T(k) ? weight : Vec<T>{});
    for (int lane = 0; lane < count; ++lane) in.gradient[first + lane * columns + k] = slope[lane];
  }
  return weight * (logarithm(total) + (top - chosen));
}

}  // namespace

void cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& targets,
                   const Tensor& weights, const Tensor& mask, const Tensor& loss,
                   const Tensor& gradient, const Tensor& partials) {
  with_real(logits, [&]<class T>(T) {
    const CrossEntropy<T> in(logits, targets, weights, mask, loss, gradient, partials);
    CGL_CHECK(in.columns <= 1 << 24, "logits may have at most 2^24 columns");  // exact as floats
    const int64_t least = kLeastElements / (in.columns + 2);
    const int64_t parts = for_parts(
        ctx, in.rows, least + 1, in.most_parts, [&](int64_t part, int64_t begin, int64_t end) {
          const Scratch<Vec<T>> scores(in.columns);
          Vec<T> losses{};
          for_vectors<T>(begin, end, [&](auto at) { losses += row_group(in, at, scores.get()); });
          in.partials[part] = sum(losses);
        });
    *in.loss = T(std::accumulate(in.partials, in.partials + parts, 0.0));
  });
}

// The logits are computed in the place of their gradient, which then replaces them.
void head_cross_entropy(const Context& ctx, const SparseRows& matrix, const SparseRows& transpose,
                        const Tensor& out, const Tensor& bias, const Tensor& targets,
                        const Tensor& weights, const Tensor& mask, const Tensor& loss,
                        const Tensor& gradient, const Tensor& of_out, const Tensor& of_bias,
                        const Tensor& partials) {
  sparse_matmul(ctx, matrix.offsets, matrix.columns, matrix.values, matrix.width, out, gradient);
  with_real(out, [&]<class T>(T) {
    const int64_t columns = gradient.shape[1];
    T *const begin = gradient.data<T>(), *const end = begin + gradient.numel();
    T* const sums = shaped<T>(of_bias, "of_bias", {columns});
    if (bias) {
      const T* const shift = shaped<T>(bias, "bias", {columns});
      for (T* row = begin; row < end; row += columns) {
        for (int64_t k = 0; k < columns; ++k) row[k] += shift[k];
      }
    }
    cross_entropy(ctx, gradient, targets, weights, mask, loss, gradient, partials);
    std::vector<double> totals(columns);
    for (const T* row = begin; row < end; row += columns) {
      for (int64_t k = 0; k < columns; ++k) totals[k] += row[k];
    }
    std::copy(totals.begin(), totals.end(), sums);
  });
  sparse_matmul(ctx, transpose.offsets, transpose.columns, transpose.values, transpose.width,
                gradient, of_out);
}

}  // namespace cgl::CGL_BACKEND
