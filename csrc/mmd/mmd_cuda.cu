#include "mmd/mmd.h"

namespace cgl::CGL_BACKEND {

int64_t mmd2_workspace(const Context&, const Tensor&, const Tensor&, bool) { return 0; }

void mmd2(const Context&, const Tensor&, const Tensor&, const std::vector<double>&, bool,
          const Tensor&, const Tensor&, const Tensor&, const Tensor&) {
  throw std::runtime_error("not written yet");
}

}  // namespace cgl::CGL_BACKEND
