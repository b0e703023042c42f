// The checked arguments of the first layer's entry points.
#pragma once

#include "common/shape.h"
#include "first_layer/first_layer.h"

namespace cgl {

struct LayerShape {
  int64_t rows, columns, tallest = 0, h;
  const int32_t *used, *probes;
  bool rectified;

  LayerShape(const LayerInputs& in, int64_t h) : h(h), rectified(in.rectified) {
    CGL_CHECK(!in.chain.empty(), "the inputs need at least one matrix");
    rows = columns = in.chain[0].width;
    for (const LayerMatrix& matrix : in.chain) {
      CGL_CHECK(matrix.width == rows, "each matrix must have a column for each row of the last");
      rows = matrix.height;
      tallest = std::max(tallest, rows);
    }
    used = shaped<int32_t>(in.used, "used", {columns});
    probes = in.probes ? shaped<int32_t>(in.probes, "probes", {rows}) : nullptr;
  }

  // The elements of w1 or its gradient, which may be sliced; null for None.
  template <class T>
  T* weight(const Tensor& tensor, const char* name, int64_t slice) const {
    if (tensor.dims < 3) return matrix<T>(tensor, name);
    return shaped<T>(tensor, name, {ceil_div(h, slice), columns, slice});
  }

  // The elements of a matrix that has a column for each hidden unit; null for None.
  template <class T>
  T* matrix(const Tensor& tensor, const char* name) const {
    return tensor ? shaped<T>(tensor, name, {tensor.shape[0], h}) : nullptr;
  }
};

template <class T>
struct Forward : LayerShape {
  int64_t c;
  const T *w1, *b1, *w2;
  T *out, *probed;

  Forward(const LayerInputs& in, int64_t h, const Tensor& w1, const Tensor& b1, const Tensor& w2,
          const Tensor& out, const Tensor& probed, int64_t slice)
      : LayerShape(in, h),
        c(w2.shape[1]),
        w1(weight<T>(w1, "w1", slice)),
        b1(b1 ? shaped<T>(b1, "b1", {h}) : nullptr),
        w2(w2 ? shaped<T>(w2, "w2", {h, c}) : nullptr),
        out(w2 ? shaped<T>(out, "out", {rows, c}) : nullptr),
        probed(matrix<T>(probed, "probed")) {
    CGL_CHECK(!probed || in.probes, "`probed` needs the inputs' probes");
  }
};

template <class T>
struct Backward : LayerShape {
  int64_t c, groups;
  const int64_t* cuts;
  const T *w2, *of_out, *of_probed;
  T* of_w2;

  Backward(const LayerInputs& in, int64_t h, const LayerUpstream& up, const Tensor& cuts,
           const Tensor& of_w2)
      : LayerShape(in, h),
        c(up.w2.shape[1]),
        groups(cuts ? cuts.numel() - 1 : 1),
        cuts(cuts.data<int64_t>()),
        w2(up.w2 ? shaped<T>(up.w2, "w2", {h, c}) : nullptr),
        of_out(up.w2 ? shaped<T>(up.of_out, "of_out", {rows, c}) : nullptr),
        of_probed(matrix<T>(up.of_probed, "of_probed")),
        of_w2(up.w2 ? shaped<T>(of_w2, "of_w2", {groups, h, c}) : nullptr) {
    CGL_CHECK(in.transposes.size() == in.chain.size(), "a backward pass needs the transposes");
    CGL_CHECK(!of_probed || in.probes, "`of_probed` needs the inputs' probes");
  }

  // The first hidden row of a group.
  CGL_HOST_DEVICE int64_t cut(int64_t group) const { return cuts ? cuts[group] : group * rows; }
};

}  // namespace cgl
