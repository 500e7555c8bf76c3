// Convolution and im2col.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>

#include "tests/support/op_table.h"
#include "tests/support/references.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

Tensor random_tensor(const Shape& shape) {
  return randn(shape, {.device = test_device()}).requires_grad_();
}

/// A random convolution from images `x` to `y`. One of a single axis has a height of 1.
struct DrawnConvolution {
  explicit DrawnConvolution(Sampler& sampler) : is_1d(sampler.chance(0.2)) {
    const int64_t groups = sampler.chance(0.7) ? 1 : sampler.size(2, 64);
    const bool is_depthwise = groups > 1 && sampler.chance(0.5);
    const bool is_narrow = groups > 1 && !is_depthwise && sampler.chance(0.5);
    const bool suits_winograd = groups == 1 && sampler.chance(0.35);
    const int64_t least_channels = suits_winograd ? 16 : 1;
    const int64_t channels = is_depthwise ? 1
                             : is_narrow  ? sampler.one_of({2, 4, 8})
                                          : sampler.size(least_channels, 200 / groups);
    const int64_t outputs =
        is_narrow ? channels : sampler.size(least_channels, is_depthwise ? 2 : 200 / groups);
    x = {1, groups * channels, 1, 1};
    weight = {groups * outputs, channels, 1, 1};
    y = {1, groups * outputs, 1, 1};
    options = {{1, 1}, {0, 0}, {1, 1}, groups};
    for (int64_t axis = is_1d ? 1 : 0; axis < 2; ++axis) {
      if (suits_winograd) {
        weight[2 + axis] = 3;
        options.padding[axis] = sampler.one_of({0, 1, 1, 1, 2, 4});
        continue;
      }
      // Libraries have their own kernels for the square windows that models use.
      const bool is_square = axis == 1 && !is_1d && sampler.chance(0.75);
      const int64_t size =
          is_square ? weight[2] : sampler.one_of({1, 1, 1, 1, 3, 3, 3, 2, 4, 5, 7, 11});
      weight[2 + axis] = size;
      options.stride[axis] = is_square ? options.stride[0] : sampler.one_of({1, 1, 1, 2, 2, 3});
      options.dilation[axis] =
          sampler.chance(size > 1 ? 0.65 : 0.95) ? 1 : sampler.size(2, 72 / size);
      const int64_t reach = options.dilation[axis] * (size - 1) + 1;
      options.padding[axis] = sampler.chance(size > 1 ? 0.2 : 0.05)
                                  ? sampler.integer(0, reach + 1)
                                  : sampler.one_of<int64_t>({0, reach / 2, reach / 2, reach - 1});
    }

    const int64_t windows = draw_window_count(sampler);
    x[0] = y[0] = sampler.size(1, std::min<int64_t>(windows, 70));
    const Shape area = is_1d ? Shape{1, windows / x[0]} : sampler.shape(2, windows / x[0]);
    const bool stride_divides = sampler.chance(0.7);  // as it does in most models
    for (int64_t axis = 0; axis < 2; ++axis) {
      const int64_t stride = options.stride[axis];
      const int64_t reach = options.dilation[axis] * (weight[2 + axis] - 1) + 1;
      const int64_t least = reach - 2 * options.padding[axis];
      int64_t length = least + (area[axis] - 1) * stride + sampler.integer(0, stride - 1);
      if (stride_divides) length = (length + stride - 1) / stride * stride;
      x[2 + axis] = std::max<int64_t>(length, 1);
      y[2 + axis] = (x[2 + axis] - least) / stride + 1;
      left_over.push_back((x[2 + axis] - least) % stride);
    }
  }

  /// In all the images. Often it is enough for any algorithm to be chosen.
  int64_t draw_window_count(Sampler& sampler) const {
    const int64_t elements_each = std::max(y[1], x[1] * count_of(options.stride));
    const int64_t vectors = options.groups * ((y[1] / options.groups + 15) / 16);
    const int64_t enough = (3 << 17) / (vectors * count_of(weight) / y[1]) + 1;
    if (enough * elements_each <= 6 * sampler.most_elements() && sampler.chance(0.6)) return enough;
    return std::min(sampler.elements() / elements_each,
                    64 * sampler.elements() / count_of(weight)) +
           1;
  }

  /// `images`, the weight, and usually a bias.
  Sample sample(const Shape& images, int64_t outputs, Sampler& sampler) const {
    Sample shapes = {images, weight};
    if (is_1d) {
      for (Shape& shape : shapes) shape.erase(2);
    }
    if (sampler.chance(0.7)) shapes.emplace_back(outputs);
    return shapes;
  }

  /// The option as the op takes it.
  Shape given(const Shape& pair) const { return is_1d ? Shape(pair.back()) : pair; }

  std::string description() const {
    return format_message("stride {}, padding {}, dilation {}, groups {}", given(options.stride),
                          given(options.padding), given(options.dilation), options.groups);
  }

  bool is_1d;
  Shape x;
  Shape weight;
  Shape y;
  ConvOptions options;
  /// The rows and columns of `x` past the last window.
  Shape left_over;
};

Tensor bias_of(const Tensors& x) { return x.size() > 2 ? x[2] : Tensor(); }

/// Calls `visit(in the images, in the columns)` with the indices of each element of im2col.
void for_each_tap(const DrawnConvolution& conv,
                  const std::function<void(const Shape&, const Shape&)>& visit) {
  const Shape& w = conv.weight;
  const ConvOptions& o = conv.options;
  for_each_index({conv.x[0], conv.x[1], w[2], w[3], conv.y[2], conv.y[3]}, [&](const Shape& i) {
    const int64_t row = i[4] * o.stride[0] - o.padding[0] + i[2] * o.dilation[0];
    const int64_t column = i[5] * o.stride[1] - o.padding[1] + i[3] * o.dilation[1];
    if (row < 0 || row >= conv.x[2] || column < 0 || column >= conv.x[3]) return;
    visit({i[0], i[1], row, column},
          {i[0], (i[1] * w[2] + i[2]) * w[3] + i[3], i[4] * conv.y[3] + i[5]});
  });
}

}  // namespace

OP_ROWS("conv2d") {
  const auto check = [](const ConvOptions& options, const std::vector<Sample>& samples) {
    check_row({.op = [=](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); },
               .reference = [=](const Arrays& x) { return conv_reference(x, options); },
               .samples = samples,
               .dtypes = floating_dtypes,
               .magnitude = 30,
               .resizable = false});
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

OP_ROWS("conv_transpose2d") {
  const ConvTransposeOptions options = {.stride = 2, .padding = 1, .output_padding = {1, 0}};
  check_row({.op = [&](const Tensors& x) { return conv_transpose2d(x[0], x[1], x[2], options); },
             .reference = [&](const Arrays& x) { return conv_transpose_reference(x, options); },
             .samples = {{{2, 2, 2, 3}, {2, 3, 3, 3}, {3}}, {{1, 7, 5, 4}, {7, 18, 3, 3}, {18}}},
             .dtypes = floating_dtypes,
             .magnitude = 30,
             .resizable = false});
}

OP_ROWS("conv1d and conv2d with random options") {
  const auto draw = [](Sampler& sampler) -> Row {
    const DrawnConvolution conv(sampler);
    const ConvOptions& o = conv.options;
    const ConvOptions given = {conv.given(o.stride), conv.given(o.padding), conv.given(o.dilation),
                               o.groups};
    const auto op = conv.is_1d ? conv1d : conv2d;
    return {.op = [=](const Tensors& x) { return op(x[0], x[1], bias_of(x), given); },
            .reference = on_images([=](const Arrays& x) { return conv_reference(x, o); }),
            .samples = {conv.sample(conv.x, conv.y[1], sampler)},
            .dtypes = floating_dtypes,
            .options = conv.description()};
  };
  check_drawn_rows(draw, 24);
}

OP_ROWS("conv_transpose1d and conv_transpose2d with random options") {
  const auto draw = [](Sampler& sampler) -> Row {
    const DrawnConvolution conv(sampler);
    const ConvTransposeOptions o = {conv.options.stride, conv.options.padding, conv.left_over,
                                    conv.options.groups, conv.options.dilation};
    const ConvTransposeOptions given = {conv.given(o.stride), conv.given(o.padding),
                                        conv.given(o.output_padding), o.groups,
                                        conv.given(o.dilation)};
    const auto op = conv.is_1d ? conv_transpose1d : conv_transpose2d;
    return {.op = [=](const Tensors& x) { return op(x[0], x[1], bias_of(x), given); },
            .reference = on_images([=](const Arrays& x) { return conv_transpose_reference(x, o); }),
            .samples = {conv.sample(conv.y, conv.x[1], sampler)},
            .dtypes = floating_dtypes,
            .options =
                format_message("{}, output_padding {}", conv.description(), given.output_padding)};
  };
  check_drawn_rows(draw, 12);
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

TEST_CASE("a large convolution may have no input or no output channels") {
  const Tensor none = random_tensor({1, 0, 200, 200});
  const Tensor some = random_tensor({1, 2, 200, 200});
  CHECK(grad(conv2d(none, random_tensor({2, 0, 1, 1})).sum(), {none})[0].numel() == 0);
  const Tensor y = conv2d(some, random_tensor({0, 2, 1, 1}));
  CHECK(equal(grad(y.sum(), {some})[0], zeros_like(some)));
}

TEST_CASE("an infinite gradient stays inside its window") {
  const Tensor x = zeros({1, 1, 1, 6}, {.device = test_device(), .requires_grad = true});
  const Tensor seed = tensor({INFINITY, 1.0F, 1.0F, 1.0F, 1.0F}).to(x.device()).view({1, 1, 1, 5});
  conv2d(x, ones({1, 1, 1, 2}, {.device = x.device()})).backward(seed);
  CHECK(x.grad().to_vector<float>() == std::vector<float>{INFINITY, INFINITY, 2, 2, 2, 1});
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

OP_ROWS("im2col and col2im with random options") {
  check_drawn_rows(
      [](Sampler& sampler) -> Row {
        // The columns repeat each element for every tap.
        Sampler smaller(sampler.integer(0, INT32_MAX), sampler.elements() / 16 + 8);
        const DrawnConvolution conv(smaller);
        const Shape size = {conv.weight[2], conv.weight[3]};
        const Shape columns = {conv.x[0], conv.x[1] * count_of(size), conv.y[2] * conv.y[3]};
        const Im2colOptions o = {conv.options.dilation, conv.options.padding, conv.options.stride};
        const bool folds = sampler.chance(0.5);
        return {.op =
                    [=](const Tensors& x) {
                      return folds ? col2im(x[0], {conv.x[2], conv.x[3]}, size, o)
                                   : im2col(x[0], size, o);
                    },
                .reference =
                    [=](const Arrays& x) {
                      Array result = filled(folds ? conv.x : columns, 0);
                      for_each_tap(conv, [&](const Shape& pixel, const Shape& tap) {
                        result.at(folds ? pixel : tap) += x[0].at(folds ? tap : pixel);
                      });
                      return result;
                    },
                .samples = {{folds ? columns : conv.x}},
                .dtypes = floating_dtypes,
                .options = format_message("{} of {} by {}, {}", folds ? "col2im" : "im2col", conv.x,
                                          size, conv.description())};
      },
      2);
}

TEST_CASE("convolutions name what is wrong") {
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
  CHECK_THROWS_WITH(col2im(x[0], 4, 2), Contains("a multiple of 4 rows, and 9 columns"));
}
