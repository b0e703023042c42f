// One thread, whose updates the compiler vectorises: an exchange is too short to share.
#include "projection/active_set.h"
#include "projection/projection.h"

namespace cgl::CGL_BACKEND {
namespace {

struct Alone {
  static constexpr int rank = 0, size = 1, row = 0, rows = 1, lane = 0, lanes = 1;
  void wait() const {}
};

}  // namespace

void gem_coefficients(const Context&, const Tensor& gram, const Tensor& products, double margin,
                      double ridge, const Tensor& coefficients, const Tensor& workspace) {
  ActiveSet(gram, products, margin, ridge, coefficients, workspace).solve(Alone{});
}

}  // namespace cgl::CGL_BACKEND
