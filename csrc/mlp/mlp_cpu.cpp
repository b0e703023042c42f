// Forward, a thread takes a band of rows through both layers while its hidden layer is in cache.
// Backward, it takes some panels of the hidden layer over a chunk of rows, so the hidden layer's
// gradient never leaves the cache. The chunks depend on the row count alone and are added in order,
// so the bits do not depend on the threads.
#include <omp.h>

#include <bit>

#include "common/shape.h"
#include "mlp/mlp.h"
#include "mlp/panels.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kLeastChunkRows = 1024, kMostChunks = 16;

// A row-major input [rows, width].
template <class T>
struct Input {
  const T* data;
  int64_t rows, width;

  explicit Input(const Tensor& x) : data(x.data<T>()), rows(x.shape[0]), width(x.shape[1]) {
    expect_dims(x, "x", 2);
  }
  const T* row(int64_t i) const { return data + i * width; }

  // Share `part` of `parts` of the `count` rows from `first`.
  Upcoming share(int64_t first, int64_t count, int64_t part, int64_t parts) const {
    const int64_t begin = std::min(rows, first + count * part / parts);
    const int64_t end = std::min(rows, first + count * (part + 1) / parts);
    return {row(begin), (end - begin) * width * int64_t(sizeof(T))};
  }

  int threads(const Context& ctx, int64_t outputs) const {
    return (rows + kTileRows) * width * outputs < 1 << 19 ? 1 : ctx.threads;
  }
};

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
OwnPanels<T> pack_transposed(const T* matrix, int64_t rows, int64_t columns) {
  OwnPanels<T> packed(columns, rows);
  std::fill_n(packed.data, packed.size(), T(0));
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) packed.element(j, i) = matrix[i * columns + j];
  }
  return packed;
}

template <class T>
OwnPanels<T> pack_bias(const Tensor& bias, const char* name, int64_t width) {
  OwnPanels<T> packed(1, width);
  std::fill_n(packed.data, packed.size(), T(0));
  if (bias) std::copy_n(shaped<T>(bias, name, {width}), width, packed.data);
  return packed;
}

// Packs w [d, h] and calls body(packed w, thread, first row, rows) for each band of rows.
template <class T, class Body>
void for_bands(int threads, const Input<T>& x, const T* w, int64_t h, Body body) {
  const OwnPanels<T> packed(w ? x.width : 0, h);
  const int64_t bands = round_up(ceil_div(x.rows, kBandRows), threads);
  const int64_t size = bands ? round_up(ceil_div(x.rows, bands), kTileRows) : 1;
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
#pragma omp for
    for (int64_t p = 0; p < packed.count(); ++p) pack_panel(w, packed.rows, h, p, packed.at(p));
#pragma omp for schedule(guided) nowait
    for (int64_t first = 0; first < x.rows; first += size) {
      body(packed, omp_get_thread_num(), first, std::min(size, x.rows - first));
    }
  }
}

// Sums a [d + extra, h] matrix over the rows of x. For each band and panel,
//   fill(panel, first row, rows, band [rows, kPanel], extra sums [extra, kPanel], is first)
// writes a band and returns what it will read next, and x.T @ band is added to the first d rows.
// Then finish(row, column, vector) gets every vector of the total.
template <class T, class Fill, class Finish>
void sum_bands(int threads, const Input<T>& x, int64_t extra, int64_t h, Fill fill, Finish finish) {
  const int64_t panels = ceil_div(h, kPanel<T>), height = x.width + extra;
  const int64_t chunks =
      std::bit_floor(uint64_t(std::clamp<int64_t>(x.rows / kLeastChunkRows, 1, kMostChunks)));
  // A chunk's panels are only split when threads would idle: each group reads the rows again.
  const int64_t groups = std::min(panels, ceil_div(threads, chunks));
  const OwnPanels<T> partials(chunks * height, h), bands(kBandRows, threads * kPanel<T>);
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
    T* const band = bands.at(omp_get_thread_num());
#pragma omp for schedule(dynamic)
    for (int64_t job = 0; job < chunks * groups; ++job) {
      const int64_t chunk = job / groups, group = job % groups;
      const int64_t begin = x.rows * chunk / chunks, end = x.rows * (chunk + 1) / chunks;
      const int64_t low = panels * group / groups, high = panels * (group + 1) / groups;
      // An empty input has one empty band, which zeroes the sums.
      for (int64_t first = begin; first < std::max<int64_t>(end, 1); first += kBandRows) {
        const int64_t rows = std::min(kBandRows, end - first);
        for (int64_t p = low; p < high; ++p) {
          T* const sums = partials.at(p, chunk * height);
          const Upcoming wanted =
              fill(p, first, rows, band, sums + x.width * kPanel<T>, first == begin);
          add_product<T>({x.row(first), 1, x.width}, x.width, band, rows, sums, first == begin,
                         {x.share(first + rows, kBandRows, p - low, high - low), wanted});
        }
      }
    }
#pragma omp for nowait
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < h; column += kLanes<T>) {
        Vec<T> total{};
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
          total += load(&partials.element(chunk * height + row, column));
        }
        finish(row, column, total);
      }
    }
  }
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

}  // namespace

int64_t mlp_hidden_size(const Context&, int64_t rows, int64_t width) {
  return hidden_size(rows, width);
}

void mlp_forward(const Context& ctx, const Tensor& x, const Tensor& w1, const Tensor& b1,
                 const Tensor& w2, const Tensor& gate, const Tensor& hidden, const Tensor& out) {
  expect_dims(w2, "w2", 2);
  CGL_CHECK(w1 || hidden, "mlp_forward needs w1 or a hidden layer");
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t h = w2.shape[0], c = w2.shape[1];
    const int threads = in.threads(ctx, h);
    const T* const first_weights = w1 ? shaped<T>(w1, "w1", {in.width, h}) : nullptr;
    const auto gates = hidden_layer<const T>(gate, "gate", in.rows, h);
    const auto kept = hidden_layer<T>(hidden, "hidden", in.rows, h);
    T* const result = shaped<T>(out, "out", {in.rows, c});
    const OwnPanels<T> second = pack_transposed(w2.data<T>(), h, c);
    const OwnPanels<T> bias = pack_bias<T>(b1, "b1", h),
                       unkept(hidden ? 0 : threads * kBandRows, h);

    for_bands(threads, in, first_weights, h,
              [&](const Panels<T>& w, int thread, int64_t first, int64_t rows) {
                const auto band =
                    hidden ? kept.from_row(first) : unkept.from_row(thread * kBandRows);
                for (int64_t p = 0; w1 && p < w.count(); ++p) {
                  first_layer<T>({in.row(first), in.width, 1}, rows, w.at(p), bias.at(p),
                                 gate ? gates.at(p, first) : nullptr, band.at(p),
                                 {in.share(first + rows, rows, p, w.count())});
                }
                multiply_rows<T>({band.data, band.rows, h}, rows, second, result + first * c);
              });
  });
}

void mlp_backward(const Context& ctx, const Tensor& x, const Tensor& w2, const Tensor& gate,
                  const Tensor& hidden, const Tensor& upstream, const Tensor& of_w1,
                  const Tensor& of_b1, const Tensor& of_w2) {
  expect_dims(w2, "w2", 2);
  CGL_CHECK(gate && hidden, "mlp_backward needs a gate and a hidden layer");
  with_real(x, [&]<class T>(T) {
    const Input<T> in(x);
    const int64_t d = in.width, h = w2.shape[0], c = w2.shape[1];
    const auto gates = hidden_layer<const T>(gate, "gate", in.rows, h);
    const auto kept = hidden_layer<const T>(hidden, "hidden", in.rows, h);
    const T* const above = shaped<T>(upstream, "upstream", {in.rows, c});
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
                          store(band + place, load(open + place) <= 0 ? Vec<T>{} : v);
                        });
      add_product<T>({&one, 0, 0}, 1, band, rows, sums, fresh);
      add_product<T>({above + first * c, 1, c}, c, kept.at(p, first), rows, sums + kPanel<T>,
                     fresh);
      const int64_t next = std::min(kBandRows, in.rows - first - rows);
      return Upcoming{gates.at(p, first + rows), next * kPanel<T> * int64_t(sizeof(T))};
    };
    sum_bands(in.threads(ctx, h), in, 1 + c, h, fill, [&](int64_t row, int64_t column, Vec<T> v) {
      if (row <= d) return store_inside(row < d ? first_out + row * h : bias_out, column, h, v);
      for (int lane = 0; lane < lanes_inside<T>(column, h); ++lane) {
        second_out[(column + lane) * c + row - d - 1] = v[lane];
      }
    });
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
    const auto band = [&](const Panels<T>& packed, int, int64_t first, int64_t rows) {
      for (int64_t p = 0; p < packed.count(); ++p) {
        const auto finish = [=, added = shift.at(p)](int64_t i, int column, Vec<T> v) {
          v += load(added + column);
          store_inside(result + (first + i) * h, p * kPanel<T> + column, h,
                       v < least ? splat(least) : v);
        };
        multiply_panel<T>({in.row(first), in.width, 1}, rows, packed.at(p), in.width,
                          {in.share(first + rows, rows, p, packed.count())}, finish);
      }
    };
    for_bands(in.threads(ctx, h), in, weights, h, band);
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
    sum_bands(
        in.threads(ctx, h), in, 0, h,
        [&](int64_t p, int64_t first, int64_t rows, T* band, T*, bool) {
          pack_panel(above.row(first), rows, h, p, band);
          return above.share(first + rows, kBandRows, p, ceil_div(h, kPanel<T>));
        },
        [&](int64_t row, int64_t column, Vec<T> v) {
          store_inside(result + row * h, column, h, v);
        });
  });
}

}  // namespace cgl::CGL_BACKEND
