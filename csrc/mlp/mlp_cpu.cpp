// A thread takes a band of rows through both layers while its hidden layer is in cache, and the
// hidden layer's gradient never leaves the cache.
#include "mlp/bands.h"
#include "mlp/mlp.h"

namespace cgl::CGL_BACKEND {
namespace {

// Enough for either type: a panel of floats is the wider.
int64_t hidden_size(int64_t rows, int64_t width) {
  return Panels<float>{nullptr, rows, width}.size();
}

template <class T>
Panels<T> hidden_layer(const Tensor& tensor, const char* name, int64_t rows, int64_t width) {
  Panels<T> layer{nullptr, rows, width};
  if (tensor) layer.data = shaped<std::remove_const_t<T>>(tensor, name, {hidden_size(rows, width)});
  return layer;
}

template <class T>
OwnPanels<T> pack_bias(const Tensor& bias, const char* name, int64_t width) {
  OwnPanels<T> packed(1, width);
  std::fill_n(packed.data, packed.size(), T(0));
  if (bias) std::copy_n(shaped<T>(bias, name, {width}), width, packed.data);
  return packed;
}

// One panel of a band's hidden layer. gate is that panel of the gate, or null for a ReLU.
template <class T>
void first_layer(Left<T> x, int64_t rows, const T* w, const T* bias, const T* gate, T* to,
                 Ahead next) {
  multiply_panel(x, rows, w, x.row, next, [=](int64_t i, int column, Vec<T> v) {
    const int64_t place = i * kPanel<T> + column;
    v += load(bias + column);
    store(to + place, (gate ? load(gate + place) : v) <= 0 ? Vec<T>{} : v);
  });
}

// out = max(x @ w + bias, least), with the lanes along the h outputs.
template <class T>
void wide_layer(int threads, const Input<T>& x, const T* w, int64_t h, const T* bias, T least,
                T* out) {
  for_bands(threads, x, w, h, [&](const Panels<T>& packed, int, int64_t first, int64_t rows) {
    for (int64_t p = 0; p < packed.count(); ++p) {
      const auto finish = [=](int64_t i, int64_t column, Vec<T> v) {
        column += p * kPanel<T>;
        v += load(bias + column);
        store_inside(out + (first + i) * h, column, h, v < least ? splat(least) : v);
      };
      multiply_panel<T>({x.row(first), x.width, 1}, rows, packed.at(p), x.width,
                        {x.share(first + rows, rows, p, packed.count())}, finish);
    }
  });
}

// The same, with the lanes along the rows of x.
template <class T>
void narrow_layer(int threads, const Input<T>& x, const T* w, int64_t h, const T* bias, T least,
                  T* out) {
  const OwnPanels<T> transposed = pack_transposed(w, x.width, h);
  const OwnPanels<T> copies(threads * kTileRows, x.width);
  for_bands<T>(
      threads, x, nullptr, 0, [&](const Panels<T>&, int thread, int64_t first, int64_t rows) {
        const Panels<T> copy = copies.from_row(thread * kTileRows);
        for (const int64_t end = first + rows; first < end; first += kTileRows) {
          const int64_t count = std::min<int64_t>(kTileRows, end - first);
          for (int64_t p = 0; p < copy.count(); ++p)
            pack_panel(x.row(first), count, x.width, p, copy.at(p));
          multiply_rows<T>({copy.data, copy.rows, x.width}, count, transposed, out + first * h);
          for (T* row = out + first * h; row < out + (first + count) * h; row += h) {
            for (int64_t j = 0; j < h; ++j) row[j] = std::max(row[j] + bias[j], least);
          }
        }
      });
}

}  // namespace

int64_t mlp_hidden_size(const Context&, int64_t rows, int64_t width) {
  return hidden_size(rows, width);
}

void mlp_forward(const Context& ctx, const Tensor& x, const Tensor& w1, const Tensor& b1,
                 const Tensor& w2, const Tensor& gate, const Tensor& hidden, const Tensor& probes,
                 const Tensor& out, const Tensor& probed) {
  expect_dims(w2, "w2", 2);
  CGL_CHECK(w1 || hidden, "mlp_forward needs w1 or a hidden layer");
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t h = w2.shape[0], c = w2.shape[1];
    const int threads = in.threads(ctx, h);
    const T* const first_weights = w1 ? shaped<T>(w1, "w1", {in.width, h}) : nullptr;
    const auto gates = hidden_layer<const T>(gate, "gate", in.rows, h);
    const auto kept = hidden_layer<T>(hidden, "hidden", in.rows, h);
    T* const result = c ? shaped<T>(out, "out", {in.rows, c}) : nullptr;
    const int32_t* const places = probed ? shaped<int32_t>(probes, "probes", {in.rows}) : nullptr;
    T* const copies = probed ? shaped<T>(probed, "probed", {probed.shape[0], h}) : nullptr;
    const OwnPanels<T> second = pack_transposed(w2.data<T>(), h, c);
    const OwnPanels<T> bias = pack_bias<T>(b1, "b1", h),
                       unkept(hidden ? 0 : threads * kBandRows, h);

    for_bands(
        threads, in, first_weights, h,
        [&](const Panels<T>& w, int thread, int64_t first, int64_t rows) {
          const auto band = hidden ? kept.from_row(first) : unkept.from_row(thread * kBandRows);
          for (int64_t p = 0; w1 && p < w.count(); ++p) {
            first_layer<T>({in.row(first), in.width, 1}, rows, w.at(p), bias.at(p),
                           gate ? gates.at(p, first) : nullptr, band.at(p),
                           {in.share(first + rows, rows, p, w.count())});
          }
          multiply_rows<T>({band.data, band.rows, h}, rows, second, result + first * c);
          if (copies)
            copy_probed<T, kPanel<T>>({band.data, band.rows, h}, rows, places + first, copies);
        });
  });
}

void mlp_backward(const Context& ctx, const Tensor& x, const Tensor& w2, const Tensor& gate,
                  const Tensor& hidden, const Tensor& upstream, const Tensor& probes,
                  const Tensor& of_probed, const Tensor& of_w1, const Tensor& of_b1,
                  const Tensor& of_w2) {
  expect_dims(w2, "w2", 2);
  CGL_CHECK(gate && hidden, "mlp_backward needs a gate and a hidden layer");
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t d = in.width, h = w2.shape[0], c = w2.shape[1];
    const auto gates = hidden_layer<const T>(gate, "gate", in.rows, h);
    const auto kept = hidden_layer<const T>(hidden, "hidden", in.rows, h);
    const T* const above = shaped<T>(upstream, "upstream", {in.rows, c});
    const int32_t* const places =
        of_probed ? shaped<int32_t>(probes, "probes", {in.rows}) : nullptr;
    const T* const beside =
        of_probed ? shaped<T>(of_probed, "of_probed", {of_probed.shape[0], h}) : nullptr;
    T* const first_out = shaped<T>(of_w1, "of_w1", {d, h});
    T* const bias_out = shaped<T>(of_b1, "of_b1", {h});
    T* const second_out = shaped<T>(of_w2, "of_w2", {h, c});
    const OwnPanels<T> second = pack_transposed(w2.data<T>(), h, c);
    const T one = 1;

    // The extra sums are the bias's gradient and then w2's, transposed.
    const auto fill = [&](int64_t p, int64_t first, int64_t rows, T* band, T* sums, bool fresh) {
      const T* const open = gates.at(p, first);
      multiply_panel<T>({above + first * c, c, 1}, rows, second.at(p), c, {},
                        [=](int64_t i, int column, Vec<T> v) {
                          const int64_t place = i * kPanel<T> + column;
                          if (beside && places[first + i] >= 0) {
                            v += load_inside(beside + places[first + i] * h, p * kPanel<T> + column,
                                             h);
                          }
                          store(band + place, load(open + place) <= 0 ? Vec<T>{} : v);
                        });
      add_product<T>({&one, 0, 0}, 1, band, rows, sums, fresh);
      add_product<T>({above + first * c, 1, c}, c, kept.at(p, first), rows, sums + kPanel<T>,
                     fresh);
      const int64_t next = std::min(rows, in.rows - first - rows);
      return Upcoming{gates.at(p, first + rows), next * kPanel<T> * int64_t(sizeof(T))};
    };
    const double density = sampled_density<T>(
        in.rows, h, [&](int64_t row, int64_t column) { return load(&gates.element(row, column)); });
    const auto finish = [&](int64_t row, int64_t column, Vec<T> v) {
      if (row <= d) return store_inside(row < d ? first_out + row * h : bias_out, column, h, v);
      for (int lane = 0; lane < lanes_inside<T>(column, h); ++lane) {
        second_out[(column + lane) * c + row - d - 1] = v[lane];
      }
    };
    sum_bands(in.threads(ctx, h), in, 1 + c, h, density, fill, finish);
  });
}

void linear_forward(const Context& ctx, const Tensor& x, const Tensor& w, const Tensor& bias,
                    bool relu, const Tensor& out) {
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t h = w.shape[1];
    const T* const weights = shaped<T>(w, "w", {in.width, h});
    T* const result = shaped<T>(out, "out", {in.rows, h});
    const OwnPanels<T> shift = pack_bias<T>(bias, "bias", h);
    const T least = relu ? 0 : -INFINITY;
    // Sums along x cost half as much again, but leave no lane idle.
    const bool narrow = in.width >= 4 * kLanes<T> && 3 * h < 2 * round_up(h, kPanel<T>);
    const auto layer = narrow ? narrow_layer<T> : wide_layer<T>;
    layer(in.threads(ctx, h), in, weights, h, shift.data, least, result);
  });
}

void linear_backward(const Context& ctx, const Tensor& x, const Tensor& upstream,
                     const Tensor& out) {
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t h = upstream.shape[1];
    shaped<T>(upstream, "upstream", {in.rows, h});
    const Input<T> above(upstream);
    T* const result = shaped<T>(out, "out", {in.width, h});
    const double density = sampled_density<T>(in.rows, h, [&](int64_t row, int64_t column) {
      return load_inside(above.row(row), column, h);
    });
    sum_bands(
        in.threads(ctx, h), in, 0, h, density,
        [&](int64_t p, int64_t first, int64_t rows, T* band, T*, bool) {
          pack_panel(above.row(first), rows, h, p, band);
          return above.share(first + rows, rows, p, ceil_div(h, kPanel<T>));
        },
        [&](int64_t row, int64_t column, Vec<T> v) {
          store_inside(result + row * h, column, h, v);
        });
  });
}

}  // namespace cgl::CGL_BACKEND
