// Everything that one thread does for one slice of the hidden units. No slice reads another's
// results, so a whole step needs no barrier, and its intermediate strips stay in the core's cache.
#pragma once

#include "common/elementwise_cpu.h"

#include "adam/moments.h"
#include "common/workspace.h"
#include "first_layer/arguments.h"
#include "first_layer/tiles_cpu.h"
#include "mlp/panels.h"

namespace cgl::CGL_BACKEND {

// One thread's working memory.
template <class T>
struct Strips {
  Strip<T>* weights;    // A strip for each column of x holds the gradient, and then the weight.
  Strip<T>* rows[2];    // The matrices of the chain read one of these and write the other.
  Strip<T>*w2, *of_w2;  // These are transposed.

  Strips(Workspace& memory, const LayerShape& shape, int64_t c)
      : weights(memory.take<Strip<T>>(shape.columns)),
        rows{memory.take<Strip<T>>(shape.tallest), memory.take<Strip<T>>(shape.tallest)},
        w2(memory.take<Strip<T>>(c)),
        of_w2(memory.take<Strip<T>>(c)) {}
};

template <class T>
std::vector<Tiles<T>> tiles_of(const std::vector<LayerMatrix>& matrices) {
  std::vector<Tiles<T>> tiles;
  for (const LayerMatrix& matrix : matrices) tiles.emplace_back(matrix.tiles);
  return tiles;
}

template <class T>
class Slice {
 public:
  Slice(const LayerShape& shape, int64_t index, const Strips<T>& strips)
      : shape_(shape), first_(index * kSlice<T>), strips_(strips) {}

  // This slice of a hidden layer, which is stored as [slice][row]; null for None.
  Strip<T>* of(const T* layer) const {
    return layer ? reinterpret_cast<Strip<T>*>(const_cast<T*>(layer) + first_ * shape_.rows)
                 : nullptr;
  }

  // This slice of a sliced w1.
  Strip<T>* of_sliced(const T* w1) const {
    return reinterpret_cast<Strip<T>*>(const_cast<T*>(w1) + first_ * shape_.columns);
  }

  // Calls body(v, at) for each vector of this slice of one row of a matrix that is h wide.
  template <class Body>
  CGL_INLINE void for_row(int64_t row, Body body) const {
    const int64_t start = row * shape_.h + first_, width = shape_.h - first_;
    if (__builtin_expect(width >= kSlice<T>, 1)) {
#pragma GCC unroll 8
      for (int v = 0; v < kStripVectors; ++v) {
        body(v, Elements<T, true>{start + v * kLanes<T>, kLanes<T>});
      }
      return;
    }
#pragma GCC unroll 8
    for (int v = 0; v < kStripVectors; ++v) {
      const int count = lanes_inside<T>(v * kLanes<T>, width);
      if (count) body(v, Elements<T, false>{start + v * kLanes<T>, count});
    }
  }

  // This slice of a row, with zeros past its end; all zeros for None.
  CGL_INLINE Strip<T> read(const T* matrix, int64_t row = 0) const {
    Strip<T> strip{};
    if (matrix) for_row(row, [&](int v, auto at) { strip.at[v] = at.load(matrix); });
    return strip;
  }

  CGL_INLINE void write(T* matrix, int64_t row, const Strip<T>& strip) const {
    for_row(row, [&](int v, auto at) { at.store(matrix, strip.at[v]); });
  }

  // Copies this slice of the used rows of w1.
  const Strip<T>* load_weights(const T* w1) const {
    for (int64_t i = 0; i < shape_.columns; ++i) {
      fetch_strip(w1 + shape_.used[std::min(i + 16, shape_.columns - 1)] * shape_.h + first_);
      strips_.weights[i] = read(w1, shape_.used[i]);
    }
    return strips_.weights;
  }

  // Computes the hidden layer from this slice of the weights.
  void forward(const std::vector<Tiles<T>>& chain, const Strip<T>* from, const Strip<T> bias,
               const Strip<T>* gate, Strip<T>* hidden) const {
    for (size_t i = 0; i + 1 < chain.size(); ++i) {
      multiply_strip(chain[i], from, strips_.rows[i % 2]);
      from = strips_.rows[i % 2];
    }
    const bool rectified = shape_.rectified;
    const auto finish = [&](int64_t row, const Strip<T>& sum) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int v = 0; v < kStripVectors; ++v) {
        const Vec<T> value = sum.at[v] + bias.at[v], open = gate ? gate[row].at[v] : value;
        hidden[row].at[v] = !rectified ? value : open <= 0 ? Vec<T>{} : value;
      }
    };
    multiply_strip(chain.back(), from, hidden, finish);
  }

  // Leaves the hidden layer's gradient in the strips, writes w2's, and calls with_bias(group, the
  // gradient of b1).
  template <class WithBias>
  void backward_to_hidden(const Backward<T>& in, const Strip<T>* gate, const Strip<T>* hidden,
                          WithBias with_bias) const {
    const int64_t units = std::min(kSlice<T>, in.h - first_), c = in.c;
    T *const w2 = flat(strips_.w2), *const of_w2 = flat(strips_.of_w2);
    for (int64_t unit = 0; unit < kSlice<T>; ++unit) {
      for (int64_t k = 0; k < c; ++k) {
        w2[k * kSlice<T> + unit] = unit < units ? in.w2[(first_ + unit) * c + k] : 0;
      }
    }
    for (int64_t group = 0; group < in.groups; ++group) {
      Strip<T> of_bias{};
      std::fill_n(of_w2, c * kSlice<T>, T(0));
      for (int64_t first = in.cut(group), end = in.cut(group + 1); first < end;
           first += kBandRows) {
        const int64_t rows = std::min(kBandRows, end - first);
        const T* const above = in.of_out + first * c;
        T* const band = flat(strips_.rows[0] + first);
        add_product<T, kSlice<T>>({above, 1, c}, c, flat(hidden + first), rows, of_w2, false);
        add_product<T, kSlice<T>>({above, c, 1}, rows, w2, c, band, true);
        for (int64_t row = first; row < first + rows; ++row) {
          Strip<T> strip = strips_.rows[0][row];
          if (in.of_probed && in.probes[row] >= 0) {
            for_row(in.probes[row], [&](int v, auto at) { strip.at[v] += at.load(in.of_probed); });
          }
#pragma GCC unroll 8
          for (int v = 0; v < kStripVectors; ++v) {
            if (in.rectified) strip.at[v] = gate[row].at[v] <= 0 ? Vec<T>{} : strip.at[v];
            of_bias.at[v] += strip.at[v];
          }
          strips_.rows[0][row] = strip;
        }
      }
      with_bias(group, of_bias);
      for (int64_t unit = 0; unit < units; ++unit) {
        for (int64_t k = 0; k < c; ++k) {
          in.of_w2[(group * in.h + first_ + unit) * c + k] = of_w2[k * kSlice<T> + unit];
        }
      }
    }
  }

  // Goes on from there, and writes the gradient of the used rows of w1.
  void backward_to_weights(const std::vector<Tiles<T>>& transposes, Strip<T>* to) const {
    int side = 0;
    for (size_t i = transposes.size() - 1; i > 0; --i, side ^= 1) {
      multiply_strip(transposes[i], strips_.rows[side], strips_.rows[side ^ 1]);
    }
    multiply_strip(transposes[0], strips_.rows[side], to);
  }

  void take_signs(Strip<T>* gradient) const {
    for (int64_t i = 0; i < shape_.columns; ++i) {
      for (Vec<T>& v : gradient[i].at) v = v > 0 ? splat(T(1)) : v < 0 ? splat(T(-1)) : v;
    }
  }

  // Copies a gradient that was written in place of the weights.
  void write_gradient(T* of_w1) const {
    for (int64_t i = 0; i < shape_.columns; ++i) {
      fetch_strip(of_w1 + shape_.used[std::min(i + 16, shape_.columns - 1)] * shape_.h + first_);
      write(of_w1, shape_.used[i], strips_.weights[i]);
    }
  }

  // Replaces such a gradient with the new weights, after Adam's step on the packed ones.
  template <int Planes>
  void descend_packed(T* packed, const AdamStep<T> step) const {
    T* const own = packed + first_ * shape_.columns * Planes;
    AdamArrays<T> arrays;
    arrays.weight = own, arrays.mean = own + kSlice<T>, arrays.square = own + 2 * kSlice<T>;
    if (Planes > 3) arrays.importance = own + 3 * kSlice<T>, arrays.anchor = own + 4 * kSlice<T>;
    Strip<T>* const strips = strips_.weights;
    for (int64_t i = 0, columns = shape_.columns; i < columns; ++i) {
#pragma GCC unroll 8
      for (int v = 0; v < kStripVectors; ++v) {
        const Elements<T, true> at{i * Planes * kSlice<T> + v * kLanes<T>, kLanes<T>};
        strips[i].at[v] = arrays.update(at, step, strips[i].at[v]);
      }
    }
  }

  // Takes Adam's step on this slice of the bias, and returns the new one.
  CGL_INLINE Strip<T> descend(const AdamArrays<T>& arrays, const AdamStep<T>& step,
                              const Strip<T>& gradient) const {
    Strip<T> moved{};
    for_row(0, [&](int v, auto at) { moved.at[v] = arrays.update(at, step, gradient.at[v]); });
    return moved;
  }

 private:
  static T* flat(const Strip<T>* strips) {
    return reinterpret_cast<T*>(const_cast<Strip<T>*>(strips));
  }

  const LayerShape shape_;
  const int64_t first_;
  const Strips<T> strips_;
};

}  // namespace cgl::CGL_BACKEND
