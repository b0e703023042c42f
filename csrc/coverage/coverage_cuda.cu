#include "coverage/coverage.h"

namespace cgl::CGL_BACKEND {

int64_t radius_count_workspace(const Context&, const Tensor&) { return 0; }

void radius_count(const Context&, const Tensor&, const Tensor&, const Tensor&, double,
                  const Tensor&, const Tensor&) {
  throw std::runtime_error("not written yet");
}

void pair_distances(const Context&, const Tensor&, const Tensor&, const Tensor&) {
  throw std::runtime_error("not written yet");
}

}  // namespace cgl::CGL_BACKEND
