// A block takes one row of a sparse product, and what follows the product is fused into it: the
// bias and the gate, or Adam's step, so that the gradient is never stored. A step is five launches
// for one mix. All hidden units are one slice.
#include "common/elementwise_cuda.h"

#include "adam/moments.h"
#include "common/workspace.h"
#include "first_layer/arguments.h"
#include "sparse_matmul/row_sums_cuda.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kUnits = kWarp, kLanesOfRows = kSumThreads / kUnits, kClassesAtOnce = 8;

template <class T>
struct Buffers {
  T *rows[2], *partials;  // The partial sums are [groups, parts, c + 1, h], with b1's last.
  int64_t parts;

  Buffers(Workspace&& memory, const LayerShape& shape, int64_t c, int64_t groups,
          int64_t* bytes = nullptr)
      : parts(std::clamp<int64_t>(shape.rows / (groups * 128), 1, 64)) {
    for (T*& buffer : rows) buffer = memory.take<T>(shape.tallest * shape.h);
    partials = memory.take<T>(groups * parts * (c + 1) * shape.h);
    if (bytes) *bytes = memory.bytes();
  }
};

template <class T>
SparseTimesDense<T> product(const LayerMatrix& matrix, const T* dense, int64_t h,
                            const int32_t* used = nullptr) {
  return {matrix.height,
          h,
          matrix.values.numel(),
          shaped<int64_t>(matrix.offsets, "offsets", {matrix.height + 1}),
          matrix.columns.data<int32_t>(),
          matrix.values.data<T>(),
          dense,
          used};
}

template <class T>
struct Rectify {
  const T *bias, *gate;
  T* hidden;
  int64_t h;
  bool rectified;

  __device__ void operator()(int64_t row, int64_t unit, T sum) const {
    const T value = bias ? sum + bias[unit] : sum, open = gate ? gate[row * h + unit] : value;
    hidden[row * h + unit] = rectified && open <= 0 ? T(0) : value;
  }
};

template <class T>
void fill_hidden(const Context& ctx, const LayerInputs& inputs, const LayerShape& shape,
                 const Buffers<T>& buffers, const T* w1, Rectify<T> finish) {
  const T* from = w1;
  const int32_t* used = shape.used;
  for (size_t i = 0; i + 1 < inputs.chain.size(); ++i, used = nullptr) {
    sum_rows(ctx, product(inputs.chain[i], from, shape.h, used),
             StoreRows<T>{buffers.rows[i % 2], shape.h});
    from = buffers.rows[i % 2];
  }
  sum_rows(ctx, product(inputs.chain.back(), from, shape.h, used), finish);
}

// A warp takes a hidden row, copies it if it is probed, and multiplies it by w2.
template <class T>
__global__ void read_out_by_warps(Forward<T> in, const T* hidden) {
  const int64_t row = thread_in_grid() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (row >= in.rows) return;
  const T* const own = hidden + row * in.h;
  if (in.probed && in.probes[row] >= 0) {
    for (int64_t u = lane; u < in.h; u += kWarp) in.probed[in.probes[row] * in.h + u] = own[u];
  }
  for (int64_t first = 0; first < in.c; first += kClassesAtOnce) {
    T sums[kClassesAtOnce] = {};
    for (int64_t u = lane; u < in.h; u += kWarp) {
#pragma unroll
      for (int k = 0; k < kClassesAtOnce; ++k) {
        if (first + k < in.c) sums[k] += own[u] * in.w2[u * in.c + first + k];
      }
    }
#pragma unroll
    for (int k = 0; k < kClassesAtOnce; ++k) {
      const T total = warp_sum(sums[k]);
      if (lane == 0 && first + k < in.c) in.out[row * in.c + first + k] = total;
    }
  }
}

// A block takes 32 hidden units over one part of a group's rows, and its warps take turns at those
// rows. It writes the hidden layer's gradient, and its part of the gradients of w2 and b1.
template <class T>
__global__ void back_to_hidden(Backward<T> in, const T* gate, const T* hidden, Buffers<T> to) {
  __shared__ T by_warp[kLanesOfRows][kUnits];
  const int lane = threadIdx.x % kUnits, warp = threadIdx.x / kUnits;
  const int64_t unit = int64_t(blockIdx.y) * kUnits + lane, group = blockIdx.x / to.parts;
  const int64_t part = blockIdx.x % to.parts, start = in.cut(group);
  const int64_t size = in.cut(group + 1) - start, first = start + size * part / to.parts + warp;
  const int64_t end = unit < in.h ? start + size * (part + 1) / to.parts : 0;
  const auto hand_in = [&](int64_t k, T sum) {
    __syncthreads();
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || unit >= in.h) return;
    for (int other = 1; other < kLanesOfRows; ++other) sum += by_warp[other][lane];
    to.partials[(blockIdx.x * (in.c + 1) + k) * in.h + unit] = sum;
  };
  T of_bias = 0;
  for (int64_t row = first; row < end; row += kLanesOfRows) {
    const bool probed = in.of_probed && in.probes[row] >= 0;
    T slope = probed ? in.of_probed[in.probes[row] * in.h + unit] : T(0);
    for (int64_t k = 0; k < in.c; ++k) slope += in.of_out[row * in.c + k] * in.w2[unit * in.c + k];
    if (in.rectified && gate[row * in.h + unit] <= 0) slope = 0;
    to.rows[0][row * in.h + unit] = slope;
    of_bias += slope;
  }
  hand_in(in.c, of_bias);
  for (int64_t low = 0; low < in.c; low += kClassesAtOnce) {
    T sums[kClassesAtOnce] = {};
    for (int64_t row = first; row < end; row += kLanesOfRows) {
      const T value = hidden[row * in.h + unit];
#pragma unroll
      for (int k = 0; k < kClassesAtOnce; ++k) {
        if (low + k < in.c) sums[k] += value * in.of_out[row * in.c + low + k];
      }
    }
#pragma unroll
    for (int k = 0; k < kClassesAtOnce; ++k) {
      if (low + k < in.c) hand_in(low + k, sums[k]);
    }
  }
}

// What becomes of the gradient of an element of w1 or b1: it is stored, or Adam takes it.
template <class T>
struct Keep {
  T* gradient;
  bool signs;

  __device__ int constants() const { return 0; }
  __device__ void operator()(int64_t i, T sum, int) const {
    gradient[i] = !signs ? sum : sum > 0 ? T(1) : sum < 0 ? T(-1) : sum;
  }
};

template <class T>
struct Descend {
  AdamArrays<T> arrays;
  AdamClock clock;

  __device__ AdamStep<T> constants() const { return clock.template step<T>(*clock.count); }
  __device__ void operator()(int64_t i, T sum, const AdamStep<T>& step) const {
    if (arrays.weight) arrays.update(Element<T>{i}, step, sum);
  }
};

// The gradient of w1, followed in the same launch by rows that add up the partial sums: one for
// each class and one for the bias, in each group.
template <class T, int N, class Rule>
__global__ void back_to_weights(SparseTimesDense<T> x, Backward<T> in, Buffers<T> from,
                                Rule of_weight, Rule of_bias) {
  __shared__ decltype(of_weight.constants()) constants;
  if (threadIdx.x == 0) constants = of_weight.constants();
  __syncthreads();
  if (blockIdx.x < x.rows) {
    return sum_row_strip<T, N>(x, [&](int64_t column, int64_t unit, T sum) {
      of_weight((in.used ? in.used[column] : column) * in.h + unit, sum, constants);
    });
  }
  const int64_t group = (blockIdx.x - x.rows) / (in.c + 1), k = (blockIdx.x - x.rows) % (in.c + 1);
  const int64_t unit = int64_t(blockIdx.y) * kWarp * N + threadIdx.x;
  if (threadIdx.x >= kWarp * N || unit >= in.h) return;
  T sum = 0;
  for (int64_t part = group * from.parts; part < (group + 1) * from.parts; ++part) {
    sum += from.partials[(part * (in.c + 1) + k) * in.h + unit];
  }
  if (k == in.c) return of_bias(group * in.h + unit, sum, constants);
  in.of_w2[(group * in.h + unit) * in.c + k] = sum;
}

template <class T, class Rule>
void go_backward(const Context& ctx, const LayerInputs& inputs, const Backward<T>& in,
                 const T* gate, const T* hidden, const Buffers<T>& buffers, bool to_weights,
                 Rule of_weight, Rule of_bias) {
  launch(ctx, back_to_hidden<T>,
         {in.groups * buffers.parts, kSumThreads, 0, ceil_div(in.h, kUnits)}, in, gate, hidden,
         buffers);
  int side = 0;
  for (size_t i = inputs.transposes.size() - 1; to_weights && i > 0; --i, side ^= 1) {
    sum_rows(ctx, product<T>(inputs.transposes[i], buffers.rows[side], in.h),
             StoreRows<T>{buffers.rows[side ^ 1], in.h});
  }
  SparseTimesDense<T> x = product<T>(inputs.transposes[0], buffers.rows[side], in.h);
  if (!to_weights) x.rows = 0;
  with_row_launch(x, in.groups * (in.c + 1), [&]<int N>(Launch shape) {
    launch(ctx, back_to_weights<T, N, Rule>, shape, x, in, buffers, of_weight, of_bias);
  });
}

template <class T>
T* hidden_layer(const Tensor& tensor, const char* name, const LayerShape& shape) {
  return tensor ? shaped<T>(tensor, name, {shape.rows * shape.h}) : nullptr;
}

}  // namespace

int64_t tiles_size(const Context&, const Tensor&, int64_t, int64_t) { return 0; }

int64_t first_layer_slice(const Context&, const Tensor&, int64_t h) { return h; }

int64_t first_layer_workspace(const Context&, const LayerInputs& inputs, const Tensor& hidden,
                              int64_t h, int64_t c, int64_t groups) {
  int64_t bytes = 0;
  with_real(hidden, [&]<class T>(T) { Buffers<T>({}, LayerShape(inputs, h), c, groups, &bytes); });
  return bytes;
}

void first_layer_forward(const Context& ctx, const LayerInputs& inputs, int64_t h, const Tensor& w1,
                         const Tensor& b1, const Tensor& w2, const Tensor& gate,
                         const Tensor& hidden, const Tensor& out, const Tensor& probed,
                         const Tensor& workspace) {
  CGL_CHECK(hidden, "the forward pass needs a hidden layer");
  with_real(hidden, [&]<class T>(T) {
    Forward<T> in(inputs, h, w1, b1, w2, out, probed, h);
    if (w1.dims == 3) in.used = nullptr;
    T* const layer = hidden_layer<T>(hidden, "hidden", in);
    if (in.w1) {
      fill_hidden<T>(ctx, inputs, in, {Workspace(workspace), in, 0, 1}, in.w1,
                     {in.b1, hidden_layer<T>(gate, "gate", in), layer, h, in.rectified});
    }
    if (!in.out && !in.probed) return;
    launch(ctx, read_out_by_warps<T>, {ceil_div(in.rows * kWarp, kSumThreads), kSumThreads}, in,
           layer);
  });
}

void first_layer_backward(const Context& ctx, const LayerInputs& inputs,
                          const LayerUpstream& upstream, const Tensor& gate, const Tensor& hidden,
                          const Tensor& cuts, bool signs, const Tensor& of_w1, const Tensor& of_b1,
                          const Tensor& of_w2, const Tensor& workspace) {
  CGL_CHECK(gate && hidden, "the backward pass needs a gate and a hidden layer");
  with_real(hidden, [&]<class T>(T) {
    Backward<T> in(inputs, of_b1.shape[1], upstream, cuts, of_w2);
    if (of_w1.dims == 3) in.used = nullptr;
    go_backward<T>(ctx, inputs, in, hidden_layer<T>(gate, "gate", in),
                   hidden_layer<T>(hidden, "hidden", in),
                   {Workspace(workspace), in, in.c, in.groups}, bool(of_w1),
                   Keep<T>{in.template weight<T>(of_w1, "of_w1", in.h), signs},
                   Keep<T>{shaped<T>(of_b1, "of_b1", {in.groups, in.h}), false});
  });
}

int64_t first_layer_packed_size(const Context&, const LayerInputs&, const AdamTensors&) {
  return 0;
}

void first_layer_step(const Context& ctx, const LayerInputs& inputs, const LayerUpstream& upstream,
                      const Tensor& hidden, const AdamTensors& w1, const Tensor&,
                      const AdamTensors& b1, const AdamSettings& settings, const Tensor& of_w2,
                      const Tensor& workspace) {
  CGL_CHECK(hidden, "a step needs the hidden layer");
  expect_dims(w1.weight, "w1", 2);
  with_real(hidden, [&]<class T>(T) {
    const Backward<T> in(inputs, w1.weight.shape[1], upstream, {}, of_w2);
    if (b1.weight) shaped<T>(b1.weight, "b1", {in.h});
    const AdamArrays<T> weights(w1), biases(b1);
    const AdamClock clock(settings);
    const Buffers<T> buffers(Workspace(workspace), in, in.c, 1);
    T* const layer = hidden_layer<T>(hidden, "hidden", in);
    go_backward<T>(ctx, inputs, in, layer, layer, buffers, true, Descend<T>{weights, clock},
                   Descend<T>{biases, clock});
    fill_hidden<T>(ctx, inputs, in, buffers, weights.weight,
                   {biases.weight, nullptr, layer, in.h, in.rectified});
  });
}

}  // namespace cgl::CGL_BACKEND
