// Convolution, pooling and im2col.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

/// Calls `visit(x, weight, y)` with the flat positions of each product of a convolution.
template <class Visit>
void for_each_product(const Shape& x, const Shape& w, const Shape& y, const ConvOptions& options,
                      Visit visit) {
  const int64_t channels = w[1];
  const int64_t area = w[2] * w[3];
  const int64_t plane = x[2] * x[3];
  int64_t at = 0;
  for_each_index(y, [&](const Shape& i) {
    const int64_t first = (i[0] * x[1] + i[1] / (w[0] / options.groups) * channels) * plane;
    for (int64_t k = 0; k < area; ++k) {
      const int64_t row =
          i[2] * options.stride[0] - options.padding[0] + k / w[3] * options.dilation[0];
      const int64_t column = i[3] * options.stride.back() - options.padding.back() +
                             k % w[3] * options.dilation.back();
      if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
      const int64_t pixel = first + row * x[3] + column;
      const int64_t tap = i[1] * channels * area + k;
      for (int64_t c = 0; c < channels; ++c) visit(pixel + c * plane, tap + c * area, at);
    }
    ++at;
  });
}

Array conv_reference(const Arrays& in, const ConvOptions& o) {
  const Shape& x = in[0].shape;
  const Shape& w = in[1].shape;
  const Shape shape = {
      x[0], w[0], (x[2] + 2 * o.padding[0] - o.dilation[0] * (w[2] - 1) - 1) / o.stride[0] + 1,
      (x[3] + 2 * o.padding.back() - o.dilation.back() * (w[3] - 1) - 1) / o.stride.back() + 1};
  Array y = generate(shape, [&](const Shape& i) { return in[2].values[i[1]]; });
  for_each_product(x, w, shape, o, [&](int64_t from, int64_t tap, int64_t to) {
    y.values[to] += in[0].values[from] * in[1].values[tap];
  });
  return y;
}

/// `reduce` of the taps inside the image, for windows of 3 with a padding of 1.
Array pool_reference(const Array& x, int64_t stride, double (*reduce)(const Line&)) {
  const Shape shape = {x.size(0), x.size(1), (x.size(2) - 1) / stride + 1,
                       (x.size(3) - 1) / stride + 1};
  return generate(shape, [&](const Shape& i) {
    Line taps;
    for (int64_t k = 0; k < 9; ++k) {
      const int64_t row = i[2] * stride - 1 + k / 3;
      const int64_t column = i[3] * stride - 1 + k % 3;
      if (row >= 0 && row < x.size(2) && column >= 0 && column < x.size(3)) {
        taps.push_back(x.at({i[0], i[1], row, column}));
      }
    }
    return reduce(taps);
  });
}

double largest(const Line& taps) {
  return std::accumulate(taps.begin(), taps.end(), taps[0],
                         [](double a, double b) { return b > a || std::isnan(b) ? b : a; });
}
double total(const Line& taps) { return std::accumulate(taps.begin(), taps.end(), 0.0); }

const std::vector<Sample> images = {
    {{1, 2, 4, 5}}, {{2, 1, 1, 3}}, {{0, 2, 3, 3}}, {{2, 19, 3, 4}}, {{3, 6, 7, 5}}};
const std::vector<Sample> large_images = {{{5, 7, 32, 33}}};

Tensor random_tensor(const Shape& shape) {
  return randn(shape, {.device = test_device()}).requires_grad_();
}

}  // namespace

TEST_CASE("conv2d") {
  const auto check = [](const ConvOptions& options, const std::vector<Sample>& samples) {
    check_row({.op = [=](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); },
               .reference = [=](const Arrays& x) { return conv_reference(x, options); },
               .samples = samples,
               .dtypes = floating_dtypes,
               .magnitude = 30});
  };
  check({}, {{{2, 2, 3, 4}, {3, 2, 2, 3}, {3}},
             {{1, 1, 1, 1}, {1, 1, 1, 1}, {1}},
             {{0, 2, 3, 3}, {2, 2, 1, 1}, {2}},
             {{2, 0, 3, 3}, {2, 0, 1, 1}, {2}},
             {{2, 3, 5, 4}, {99, 3, 3, 3}, {99}},
             {{2, 5, 14, 13}, {6, 5, 2, 4}, {6}}});
  check({.stride = {2, 3}, .padding = {3, 1}, .dilation = {1, 2}, .groups = 2},
        {{{1, 4, 2, 5}, {2, 2, 2, 2}, {2}}, {{3, 2, 6, 7}, {36, 1, 3, 3}, {36}}});
}

TEST_CASE("conv_transpose2d") {
  check_row({.op =
                 [](const Tensors& x) {
                   return conv_transpose2d(x[0], x[1], x[2],
                                           {.stride = 2, .padding = 1, .output_padding = {1, 0}});
                 },
             .reference =
                 [](const Arrays& x) {
                   const Shape shape = {x[0].size(0), x[1].size(1), 2 * x[0].size(2),
                                        2 * x[0].size(3) - 1};
                   Array y = generate(shape, [&](const Shape& i) { return x[2].values[i[1]]; });
                   for_each_product(shape, x[1].shape, x[0].shape, {.stride = 2, .padding = 1},
                                    [&](int64_t to, int64_t tap, int64_t from) {
                                      y.values[to] += x[0].values[from] * x[1].values[tap];
                                    });
                   return y;
                 },
             .samples = {{{2, 2, 2, 3}, {2, 3, 3, 3}, {3}}, {{1, 7, 5, 4}, {7, 18, 3, 3}, {18}}},
             .dtypes = floating_dtypes,
             .magnitude = 30});
}

TEST_CASE("large float32 convolutions agree with float64 in all three passes") {
  struct Sized {
    Shape x;
    Shape weight;
    ConvOptions options;
  };
  manual_seed(0);
  for (const Sized& each : {Sized{{3, 33, 17, 19}, {70, 33, 3, 3}, {.padding = 1}},
                            {{2, 64, 31, 29}, {96, 32, 3, 2}, {{2, 1}, {0, 2}, {1, 2}, 2}},
                            {{4, 130, 30, 30}, {150, 130, 1, 1}, {.stride = 2}},
                            {{2, 96, 72, 73}, {96, 1, 5, 5}, {.padding = 2, .groups = 96}},
                            {{1, 3, 99, 101}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}},
                            {{67, 6, 14, 14}, {16, 6, 5, 5}, {}}}) {
    CAPTURE(each.weight);
    const Tensors inputs = {random_tensor(each.x), random_tensor(each.weight),
                            random_tensor(each.weight[0])};
    const auto passes = [&](DType dtype) {
      const Tensor y =
          conv2d(inputs[0].to(dtype), inputs[1].to(dtype), inputs[2].to(dtype), each.options);
      Generator seeds(1);
      const Tensor seed = randn(y.shape(), seeds, {.device = y.device()}).to(dtype);
      Tensors results = grad(y, inputs, {.grad_outputs = {seed}});
      results.push_back(y.to(float32));
      return results;
    };
    const Tensors got = passes(float32);
    const Tensors expected = passes(float64);
    for (size_t i = 0; i < got.size(); ++i) CHECK(allclose(got[i], expected[i], {.atol = 2e-3}));
  }
}

TEST_CASE("an infinite gradient stays inside its window") {
  const Tensor x = zeros({1, 1, 1, 6}, {.device = test_device(), .requires_grad = true});
  const Tensor seed = tensor({INFINITY, 1.0F, 1.0F, 1.0F, 1.0F}).to(x.device()).view({1, 1, 1, 5});
  conv2d(x, ones({1, 1, 1, 2}, {.device = x.device()})).backward(seed);
  CHECK(x.grad().to_vector<float>() == std::vector<float>{INFINITY, INFINITY, 2, 2, 2, 1});
}

TEST_CASE("max pooling with indices gives each winner's position in its channel") {
  using Ints = std::vector<int>;
  const Tensor planes =
      tensor({{{1., 5., 2., 2.}, {5., 0., 2., 2.}}, {{0., 1., 2., 3.}, {4., 9., 8., 7.}}});
  for (const Tensor& layout : {planes, planes.movedim(0, -1).contiguous().movedim(-1, 0)}) {
    const Tensor x = layout.detach().requires_grad_();
    const auto [values, indices] = max_pool2d_with_indices(x, 2);
    CHECK(values.to_vector<int>() == Ints{5, 2, 9, 8});
    CHECK(indices.dtype() == int64);
    CHECK(indices.shape() == Shape{2, 1, 2});
    CHECK(indices.to_vector<int>() == Ints{1, 2, 5, 6});
    values.sum().backward();
    CHECK(nonzero(x.grad().flatten()).to_vector<int>() == Ints{1, 2, 13, 14});
  }
  const Tensor line = tensor({{3, 1, 4, 1, 5}});
  CHECK(max_pool1d_with_indices(line, 3, {.stride = 2, .padding = 1}).indices.to_vector<int>() ==
        Ints{0, 2, 4});
}

TEST_CASE("max_pool2d") {
  for (const int64_t stride : {1, 2}) {
    check_row({.op =
                   [=](const Tensors& x) {
                     return max_pool2d(x[0], 3, {stride, 1});
                   },
               .reference = [=](const Arrays& x) { return pool_reference(x[0], stride, largest); },
               .samples = images,
               .large = stride == 2 ? large_images : std::vector<Sample>(),
               .dtypes = numeric_dtypes,
               .special_values = true,
               .ulps = 0});
  }
}

TEST_CASE("a maximum of equals sends its gradient to the first") {
  for (const float value : {1.0F, -INFINITY}) {
    const Tensor x = full({1, 4}, value, {.device = test_device(), .requires_grad = true});
    max_pool1d(x, 2).sum().backward();
    CHECK(x.grad().to_vector<float>() == std::vector<float>{1, 0, 1, 0});
  }
}

TEST_CASE("avg_pool2d") {
  const auto check = [](const AvgPoolOptions& options, double (*reduce)(const Line&)) {
    check_row({.op = [=](const Tensors& x) { return avg_pool2d(x[0], 3, options); },
               .reference = [=](const Arrays& x) { return pool_reference(x[0], 2, reduce); },
               .samples = images,
               .large = options.count_include_pad ? std::vector<Sample>() : large_images,
               .dtypes = floating_dtypes,
               .special_values = true});
  };
  check({.stride = 2, .padding = 1}, [](const Line& taps) { return total(taps) / 9; });
  check({.stride = 2, .padding = 1, .divisor_override = 5},
        [](const Line& taps) { return total(taps) / 5; });
  check({.stride = 2, .padding = 1, .count_include_pad = false},
        [](const Line& taps) { return total(taps) / static_cast<double>(taps.size()); });
}

TEST_CASE("adaptive_avg_pool2d") {
  const auto shrink = [](const Array& x, int64_t dim, int64_t size) {
    return map_lines(x, dim, [=](const Line& line) {
      Line means;
      for (int64_t i = 0, n = std::ssize(line); i < size; ++i) {
        const Line part(line.begin() + i * n / size,
                        line.begin() + ((i + 1) * n + size - 1) / size);
        means.push_back(total(part) / static_cast<double>(part.size()));
      }
      return means;
    });
  };
  check_row({.op =
                 [](const Tensors& x) {
                   return adaptive_avg_pool2d(x[0], {2, 3});
                 },
             .reference = [=](const Arrays& x) { return shrink(shrink(x[0], 2, 2), 3, 3); },
             .samples = {{{1, 2, 4, 5}}, {{2, 1, 1, 2}}, {{2, 19, 3, 4}}},
             .large = large_images,
             .dtypes = floating_dtypes});
}

TEST_CASE("im2col and col2im") {
  const Im2colOptions options = {.dilation = {1, 2}, .padding = 1, .stride = {2, 1}};
  const TensorOptions exact = {float64, test_device(), true};
  manual_seed(0);
  const Tensor x = randn({2, 2, 3, 4}, exact);
  const Tensor weight = randn({3, 2, 2, 2}, exact);
  const Tensor columns = im2col(x, 2, options);
  const Tensor y = conv2d(x, weight, {}, {options.stride, options.padding, options.dilation});
  CHECK(allclose(matmul(weight.flatten(1), columns), y.flatten(2)));

  const auto round_trip = [&](const Tensor& images) {
    return col2im(im2col(images, 2, options).square(), {3, 4}, 2, options);
  };
  CHECK(gradcheck(round_trip, x));
  CHECK(gradgradcheck(round_trip, x));
}

TEST_CASE("window ops name what is wrong") {
  const Tensor x = zeros({1, 4, 5, 5});
  const Tensor w = zeros({2, 4, 3, 3});
  CHECK_THROWS_WITH(conv2d(x[0][0], w), Contains("conv2d: the input must be [N, C, H, W]"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.groups = 2}), Contains("has 4 channels"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.groups = 0}), Contains("groups is 0"));
  CHECK_THROWS_WITH(conv2d(x, w, zeros({3})), Contains("the bias must be [2]"));
  CHECK_THROWS_WITH(conv2d(x, w.to(float64)), Contains("float32 and the weight is float64"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.stride = 0}), Contains("stride is [0]"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.dilation = 3}), Contains("spans 7"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.padding = 2'000'000'000}), Contains("the limit"));
  CHECK_THROWS_WITH(conv_transpose2d(x, w.transpose(0, 1), {}, {.output_padding = 1}),
                    Contains("output_padding"));
  CHECK_THROWS_WITH(max_pool2d(x, 2, {.padding = 2}), Contains("at most half"));
  CHECK_THROWS_WITH(max_pool2d(x, {1, 2, 3}), Contains("one number or two"));
  CHECK_THROWS_WITH(avg_pool2d(x, 2, {.divisor_override = 0}), Contains("must not be 0"));
  CHECK_THROWS_WITH(col2im(x[0], 4, 2), Contains("a multiple of 4 rows, and 9 columns"));
}
