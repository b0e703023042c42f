// What the backends share, for whichever common/elementwise_*.h was included first.
#pragma once

#include "common/shape.h"
#include "projection/projection.h"

namespace cgl::CGL_BACKEND {

template <class T>
std::vector<const T*> rows_like(const std::vector<Tensor>& rows, const Tensor& model) {
  std::vector<const T*> found;
  for (const Tensor& row : rows) found.push_back(shaped_like<T>(row, "each gradient", model));
  return found;
}

// The checked arguments of add_gram.
template <class T>
struct Gram {
  std::vector<const T*> rows;
  int64_t size, length, most_parts;
  double *sums, *partials;

  Gram(const std::vector<Tensor>& tensors, const Tensor& gram, const Tensor& workspace)
      : rows(rows_like<T>(tensors, tensors[0])),
        size(rows.size()),
        length(tensors[0].numel()),
        most_parts(std::max<int64_t>(workspace.shape[0], 1)),
        sums(shaped<double>(gram, "gram", {size, size})),
        partials(shaped<double>(workspace, "partials", {most_parts, size, size})) {}
};

// The checked arguments of add_gram_of_runs.
template <class T>
struct GramOfRuns {
  int64_t slices, height, width, count, size, parts;
  const T* rows;
  const int64_t* runs;
  const int32_t* groups;
  double *sums, *partials;

  GramOfRuns(const Tensor& rows, const Tensor& runs, const Tensor& groups, const Tensor& gram,
             const Tensor& workspace, int64_t most_parts)
      : slices(rows.shape[0]),
        height(groups.numel()),
        width(rows.shape[2]),
        count(runs.numel() - 1),
        size(gram.shape[0]),
        parts(std::clamp<int64_t>(workspace.shape[0], 1, most_parts)),
        rows(shaped<T>(rows, "rows", {slices, height, width})),
        runs(runs.data<int64_t>()),
        groups(groups.data<int32_t>()),
        sums(shaped<double>(gram, "gram", {size, size})),
        partials(shaped<double>(workspace, "partials",
                                {std::max(workspace.shape[0], parts), size, size})) {}
};

// Adds a few rows in one pass: as many streams as a CPU's prefetcher follows.
template <class T>
struct CombinationRule {
  static constexpr int kRows = 8;
  const T* rows[kRows];
  const double* coefficients;
  int count;
  T* total;

  struct Constants {
    T of[kRows];
  };

  CGL_HOST_DEVICE Constants constants() const {
    Constants factors{};
    for (int k = 0; k < kRows; ++k) factors.of[k] = k < count ? T(coefficients[k]) : 0;
    return factors;
  }

  template <class At>
  CGL_HOST_DEVICE void operator()(At at, const Constants& factors) const {
    auto sum = at.load(total);
    for (int k = 0; k < kRows; ++k) {
      if (factors.of[k] != 0) sum += factors.of[k] * at.load(rows[k]);
    }
    at.store(total, sum);
  }
};

void add_combination(const Context& ctx, const std::vector<Tensor>& rows,
                     const Tensor& coefficients, const Tensor& total) {
  with_real(total, [&]<class T>(T) {
    const std::vector<const T*> terms = rows_like<T>(rows, total);
    const int64_t count = terms.size();
    const double* const factors = shaped<double>(coefficients, "coefficients", {count});
    for (int64_t first = 0; first < count; first += CombinationRule<T>::kRows) {
      const int taken = int(std::min<int64_t>(count - first, CombinationRule<T>::kRows));
      CombinationRule<T> rule{{}, factors + first, taken, total.data<T>()};
      std::copy_n(&terms[first], taken, rule.rows);
      for_elements<T>(ctx, total.numel(), rule);
    }
  });
}

}  // namespace cgl::CGL_BACKEND
