// Threads take slices of the hidden units, 128 bytes wide, through the whole chain of products. A
// step sums a slice's gradient, updates its weights and computes its next hidden layer, all while
// the slice is in the core's cache. Only the product with w2 needs all
// slices, and threads share its rows.
#include <omp.h>

#include "first_layer/slice_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

template <class T>
int64_t hidden_size(int64_t rows, int64_t h) {
  return rows * round_up(h, kSlice<T>);
}

template <class T>
T* hidden_layer(const Tensor& tensor, const char* name, const LayerShape& shape) {
  return tensor ? shaped<T>(tensor, name, {hidden_size<T>(shape.rows, shape.h)}) : nullptr;
}

// The packed weights are [slice][used row][weight, mean, square, and any penalty's two][strip]. In
// rows of the model's own matrix, two cores' prefetchers would fight over neighbouring slices.
template <class T>
int64_t packed_size(const LayerShape& shape, const AdamArrays<T>& arrays) {
  return hidden_size<T>(shape.columns, shape.h) * (arrays.importance ? 5 : 3);
}

// Only as many threads as there are slices need working memory.
template <class T>
std::vector<Strips<T>> lay_out(Workspace& memory, int threads, const LayerShape& shape, int64_t c) {
  std::vector<Strips<T>> strips;
  while (std::ssize(strips) < std::min<int64_t>(threads, ceil_div(shape.h, kSlice<T>))) {
    strips.emplace_back(memory, shape, c);
  }
  return strips;
}

// Calls body(slice, strips) for each slice. A thread gets the same neighbouring slices every time.
template <class T, class Body>
void for_slices(const Context& ctx, const LayerShape& shape, int64_t c, const Tensor& workspace,
                Body body) {
  Workspace memory(workspace);
  const std::vector<Strips<T>> strips = lay_out<T>(memory, ctx.threads, shape, c);
  const int64_t slices = ceil_div(shape.h, kSlice<T>);
#pragma omp parallel num_threads(ctx.threads) if (slices > 1 && shape.tallest + shape.columns > 64)
  {
    const FlushDenormals flush;
    const int64_t thread = omp_get_thread_num();
    const int64_t threads = std::min<int64_t>(omp_get_num_threads(), slices);
    const int64_t end = std::min(slices, slices * (thread + 1) / threads);
    for (int64_t index = slices * thread / threads; index < end; ++index) {
      body(Slice<T>(shape, index, strips[thread]), strips[thread]);
    }
  }
}

// Writes out and probed from the hidden layer.
template <class T>
void read_out(const Context& ctx, const Forward<T>& in, const T* hidden) {
  const Panels<const T, kSlice<T>> layer{hidden, in.rows, in.h};
  const auto second = pack_transposed<T, kSlice<T>>(in.w2, in.h, in.c);
#pragma omp parallel num_threads(ctx.threads) if (in.rows * (in.c + 2) > 1024)
  {
    const FlushDenormals flush;
#pragma omp for schedule(static) nowait
    for (int64_t first = 0; first < in.rows; first += kBandRows / 2) {
      const int64_t rows = std::min(kBandRows / 2, in.rows - first);
      if (in.out)
        multiply_rows<T, kSlice<T>>(layer.from_row(first), rows, second, in.out + first * in.c);
      if (in.probed) copy_probed(layer.from_row(first), rows, in.probes + first, in.probed);
    }
  }
}

}  // namespace

int64_t tiles_size(const Context&, const Tensor& values, int64_t height, int64_t width) {
  return with_real(values,
                   [&]<class T>(T) { return Tiles<T>::bytes(height, width, values.numel()); });
}

void tile_rows(const Context&, const LayerMatrix& matrix, bool transposed, const Tensor& tiles) {
  with_real(matrix.values, [&]<class T>(T) {
    const int64_t height = matrix.height, width = matrix.width, entries = matrix.values.numel();
    const int64_t* const offsets = shaped<int64_t>(matrix.offsets, "offsets", {height + 1});
    const int32_t* const columns = shaped<int32_t>(matrix.columns, "columns", {entries});
    const T* const values = matrix.values.data<T>();
    const auto for_entries = [=](auto visit) {
      for (int64_t row = 0; row < height; ++row) {
        for (int64_t e = offsets[row], end = offsets[row + 1]; e < end; ++e) {
          transposed ? visit(columns[e], row, values[e]) : visit(row, columns[e], values[e]);
        }
      }
    };
    write_tiles<T>(tiles, transposed ? width : height, transposed ? height : width, entries,
                   for_entries);
  });
}

int64_t first_layer_slice(const Context&, const Tensor& like, int64_t) {
  return with_real(like, []<class T>(T) { return kSlice<T>; });
}

int64_t first_layer_workspace(const Context& ctx, const LayerInputs& inputs, const Tensor& hidden,
                              int64_t h, int64_t c, int64_t) {
  Workspace memory;
  with_real(hidden, [&]<class T>(T) { lay_out<T>(memory, ctx.threads, LayerShape(inputs, h), c); });
  return memory.bytes();
}

void first_layer_forward(const Context& ctx, const LayerInputs& inputs, int64_t h, const Tensor& w1,
                         const Tensor& b1, const Tensor& w2, const Tensor& gate,
                         const Tensor& hidden, const Tensor& out, const Tensor& probed,
                         const Tensor& workspace) {
  CGL_CHECK(hidden, "the forward pass needs a hidden layer");
  with_real(hidden, [&]<class T>(T) {
    const Forward<T> in(inputs, h, w1, b1, w2, out, probed, kSlice<T>);
    const T* const gates = hidden_layer<T>(gate, "gate", in);
    T* const layer = hidden_layer<T>(hidden, "hidden", in);
    if (in.w1) {
      const std::vector<Tiles<T>> chain = tiles_of<T>(inputs.chain);
      for_slices<T>(ctx, in, 0, workspace, [&](const Slice<T>& slice, const Strips<T>&) {
        const Strip<T>* weights = w1.dims == 3 ? slice.of_sliced(in.w1) : slice.load_weights(in.w1);
        slice.forward(chain, weights, slice.read(in.b1), slice.of(gates), slice.of(layer));
      });
    }
    if (in.out || in.probed) read_out(ctx, in, layer);
  });
}

void first_layer_backward(const Context& ctx, const LayerInputs& inputs,
                          const LayerUpstream& upstream, const Tensor& gate, const Tensor& hidden,
                          const Tensor& cuts, bool signs, const Tensor& of_w1, const Tensor& of_b1,
                          const Tensor& of_w2, const Tensor& workspace) {
  CGL_CHECK(gate && hidden, "the backward pass needs a gate and a hidden layer");
  with_real(hidden, [&]<class T>(T) {
    const Backward<T> in(inputs, of_b1.shape[1], upstream, cuts, of_w2);
    const T* const gates = hidden_layer<T>(gate, "gate", in);
    const T* const layer = hidden_layer<T>(hidden, "hidden", in);
    T* const of_bias = shaped<T>(of_b1, "of_b1", {in.groups, in.h});
    T* const of_weight = in.template weight<T>(of_w1, "of_w1", kSlice<T>);
    const std::vector<Tiles<T>> transposes = tiles_of<T>(inputs.transposes);
    for_slices<T>(ctx, in, in.c, workspace, [&](const Slice<T> slice, const Strips<T>& strips) {
      slice.backward_to_hidden(
          in, slice.of(gates), slice.of(layer),
          [&](int64_t group, Strip<T> sum) { slice.write(of_bias, group, sum); });
      if (!of_weight) return;
      Strip<T>* const to = of_w1.dims == 3 ? slice.of_sliced(of_weight) : strips.weights;
      slice.backward_to_weights(transposes, to);
      if (signs) slice.take_signs(to);
      if (of_w1.dims == 2) slice.write_gradient(of_weight);
    });
  });
}

int64_t first_layer_packed_size(const Context&, const LayerInputs& inputs, const AdamTensors& w1) {
  return with_real(w1.weight, [&]<class T>(T) {
    return packed_size<T>(LayerShape(inputs, w1.weight.shape[1]), AdamArrays<T>(w1));
  });
}

// Threads take whole rows here, so that each of the model's cache lines is touched by one core.
void first_layer_pack(const Context& ctx, const LayerInputs& inputs, const AdamTensors& w1,
                      const Tensor& packed, bool back) {
  expect_dims(w1.weight, "w1", 2);
  with_real(w1.weight, [&]<class T>(T) {
    const LayerShape shape(inputs, w1.weight.shape[1]);
    const AdamArrays<T> arrays(w1);
    T* const data = shaped<T>(packed, "packed", {packed_size<T>(shape, arrays)});
    T* const matrices[] = {arrays.weight, arrays.mean, arrays.square,
                           const_cast<T*>(arrays.importance), const_cast<T*>(arrays.anchor)};
    const int planes = arrays.importance ? 5 : 3;
#pragma omp parallel for num_threads(ctx.threads) if (packed.numel() > 1 << 16)
    for (int64_t i = 0; i < shape.columns; ++i) {
      for (int plane = 0; plane < (back ? 3 : planes); ++plane) {
        T* const row = matrices[plane] + shape.used[i] * shape.h;
        for (int64_t unit = 0; unit < round_up(shape.h, kSlice<T>); unit += kLanes<T>) {
          const int64_t strip = (unit / kSlice<T> * shape.columns + i) * planes + plane;
          T* const place = data + strip * kSlice<T> + unit % kSlice<T>;
          back ? store_inside(row, unit, shape.h, load(place))
               : store(place, load_inside(row, unit, shape.h));
        }
      }
    }
  });
}

void first_layer_step(const Context& ctx, const LayerInputs& inputs, const LayerUpstream& upstream,
                      const Tensor& hidden, const AdamTensors& w1, const Tensor& packed,
                      const AdamTensors& b1, const AdamSettings& settings, const Tensor& of_w2,
                      const Tensor& workspace) {
  CGL_CHECK(hidden, "a step needs the hidden layer");
  expect_dims(w1.weight, "w1", 2);
  with_real(hidden, [&]<class T>(T) {
    const Backward<T> in(inputs, w1.weight.shape[1], upstream, {}, of_w2);
    if (b1.weight) shaped<T>(b1.weight, "b1", {in.h});
    const AdamArrays<T> weights(w1), biases(b1);
    const AdamClock clock(settings);
    const AdamStep<T> step = clock.step<T>(*clock.count);
    T* const layer = hidden_layer<T>(hidden, "hidden", in);
    const auto chain = tiles_of<T>(inputs.chain), transposes = tiles_of<T>(inputs.transposes);
    T* const own = shaped<T>(packed, "packed", {packed_size<T>(in, weights)});
    for_slices<T>(ctx, in, in.c, workspace, [&](const Slice<T> slice, const Strips<T>& strips) {
      Strip<T> bias{};
      slice.backward_to_hidden(in, slice.of(layer), slice.of(layer), [&](int64_t, Strip<T> sum) {
        if (biases.weight) bias = slice.descend(biases, step, sum);
      });
      slice.backward_to_weights(transposes, strips.weights);
      weights.importance ? slice.template descend_packed<5>(own, step)
                         : slice.template descend_packed<3>(own, step);
      slice.forward(chain, strips.weights, bias, nullptr, slice.of(layer));
    });
  });
}

}  // namespace cgl::CGL_BACKEND
