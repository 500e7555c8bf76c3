// What the fixtures and the op table leave out: real sizes, second derivatives and refusals.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <limits>

#include "tests/support/device.h"
#include "tests/support/peak_memory.h"

using namespace spool;
using namespace spool::test;

namespace {

Tensor numbers(const Shape& shape, DType dtype = float64) {
  return randn(shape, {dtype, test_device()});
}

double distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  return (a.to(float64) - b.to(float64)).abs().max().item<double>();
}

Tensor with_channels_last(const Tensor& x) { return x.movedim(1, -1).contiguous().movedim(-1, 1); }

/// The result of `op`, its gradient, and the gradient of that gradient's norm.
template <class Op>
std::vector<Tensor> two_derivatives(const Op& op, const Tensor& input) {
  const Tensor x = input.detach().requires_grad_();
  const Tensor y = op(x);
  const Tensor first = grad(y.sin().sum(), {x}, {.create_graph = true})[0];
  return {y, first, grad(first.square().sum(), {x})[0]};
}

template <class Op, class Other>
void check_alike(const Tensor& x, const Op& op, const Other& other) {
  const std::vector<Tensor> expected = two_derivatives(other, x);
  for (const Tensor& input : {x, with_channels_last(x)}) {
    const std::vector<Tensor> got = two_derivatives(op, input);
    for (size_t i = 0; i < got.size(); ++i) CHECK(distance(got[i], expected[i]) < 1e-8);
  }
}

Tensor identity_grid(const Shape& size) {
  const int64_t axes = size.size() - 2;
  return affine_grid(eye(axes, axes + 1, {float64, test_device()}).expand({size[0], -1, -1}), size);
}

}  // namespace

TEST_CASE("interpolate and grid_sample agree at real sizes, with two derivatives") {
  manual_seed(1);
  for (const Shape& shape : {Shape{3, 3, 21, 37}, Shape{1, 70, 9, 11}}) {
    const Tensor grid = identity_grid({shape[0], 1, 16, 50});
    for (const Interpolation mode : {Interpolation::bilinear, Interpolation::bicubic}) {
      check_alike(
          numbers(shape),
          [&](const Tensor& x) {
            return interpolate(x, {.size = {16, 50}, .mode = mode});
          },
          [&](const Tensor& x) {
            return grid_sample(x, grid, {mode, GridPadding::border});
          });
    }
  }
  const Tensor grid = identity_grid({2, 1, 9, 4, 13});
  check_alike(
      numbers({2, 5, 6, 7, 8}),
      [](const Tensor& x) {
        return interpolate(x, {.size = {9, 4, 13}, .mode = Interpolation::trilinear});
      },
      [&](const Tensor& x) { return grid_sample(x, grid, {.padding_mode = GridPadding::border}); });
  check_alike(
      numbers({2, 9, 20, 21}), [](const Tensor& x) { return interpolate(x, {.scale_factor = 2}); },
      [](const Tensor& x) { return repeat_interleave(repeat_interleave(x, 2, 2), 2, 3); });
}

TEST_CASE("grid_sample gives the same whether or not it is recorded") {
  manual_seed(6);
  const Tensor x = numbers({2, 3, 19, 31}, float32);
  const Tensor grid = numbers({2, 45, 37, 2}, float32);
  grid[{0, 0, 0}].fill_(NAN);
  grid[{0, 0, 1}].fill_(-INFINITY);
  for (const GridPadding padding : {GridPadding::zeros, GridPadding::border}) {
    for (const bool align : {false, true}) {
      const GridSampleOptions options = {.padding_mode = padding, .align_corners = align};
      const Tensor recorded = grid_sample(x.detach().requires_grad_(), grid, options);
      CHECK(distance(grid_sample(x, grid, options), recorded) < 1e-6);
    }
  }
}

TEST_CASE("grid_sample has second derivatives in its input and its grid together") {
  manual_seed(2);
  const std::vector<Tensor> inputs = {numbers({1, 2, 3, 4}).requires_grad_(),
                                      numbers({1, 2, 2, 2}).requires_grad_()};
  for (const Interpolation mode : {Interpolation::bilinear, Interpolation::bicubic}) {
    CHECK(gradgradcheck(
        [mode](const std::vector<Tensor>& x) {
          return grid_sample(x[0], x[1], {mode, GridPadding::reflection});
        },
        inputs));
  }
}

TEST_CASE("ops on volumes agree with sums of ops on planes, with two derivatives") {
  manual_seed(3);
  const Tensor x = numbers({2, 8, 6, 9, 10});
  const Tensor weight = numbers({8, 4, 3, 3, 3}) / 10;
  const auto by_planes = [&](const Tensor& volume) {
    Tensor sum = zeros({}, {float64, test_device()});
    for (int64_t k = 0; k < 3; ++k) {
      const Tensor planes = volume.narrow(2, k, 4).transpose(1, 2).flatten(0, 1);
      sum = sum + conv2d(planes, weight.select(2, k), {}, {.groups = 2});
    }
    return sum.unflatten(0, {2, 4}).transpose(1, 2);
  };
  check_alike(
      x, [&](const Tensor& v) { return conv3d(v, weight, {}, {.groups = 2}); }, by_planes);

  const Tensor y = numbers({2, 8, 4, 7, 8});
  const Tensor spread = conv_transpose3d(y, weight, {}, {.groups = 2});
  CHECK(distance((spread * x).sum(), (y * by_planes(x)).sum()) < 1e-9);

  const auto windows = [](const Tensor& v) { return v.view({2, 8, 3, 2, 3, 3, 2, 5}); };
  check_alike(
      x,
      [](const Tensor& v) {
        return max_pool3d(v, {2, 3, 5});
      },
      [&](const Tensor& v) {
        return windows(v).amax({3, 5, 7});
      });
  check_alike(
      x,
      [](const Tensor& v) {
        return avg_pool3d(v, {2, 3, 5});
      },
      [&](const Tensor& v) {
        return windows(v).mean({3, 5, 7});
      });
}

TEST_CASE("bytes are resized to within their rounding") {
  manual_seed(4);
  const Tensor x = (numbers({3, 3, 40, 90}) * 40 + 128).clamp(0, 255).to(uint8);
  const InterpolateOptions options = {
      .size = {23, 71}, .mode = Interpolation::bilinear, .antialias = true};
  for (const Tensor& input : {x, with_channels_last(x)}) {
    CHECK(distance(interpolate(input, options), interpolate(x.to(float64), options)) < 1.05);
  }
}

TEST_CASE("what is not sampled does not reach the result") {
  constexpr double inf = std::numeric_limits<double>::infinity();
  const TensorOptions options = {float64, test_device()};
  const Tensor x = tensor({inf, 1.0, 3.0}, options).view({1, 1, 3});
  const Tensor y =
      interpolate(x, {.size = 5, .mode = Interpolation::linear, .align_corners = true});
  CHECK(y.to_vector<double>() == std::vector<double>{inf, inf, 1, 2, 3});
  const Tensor grid = tensor({-9.0, 0.0, inf, 0.0, 0.0, -1e30}, options).view({1, 1, 3, 2});
  CHECK(grid_sample(x.unsqueeze(0), grid).to_vector<double>() == std::vector<double>(3));
  const Tensor huge = tensor({0.0, -1e15, -1e15, 1e15, 1e15}, options).unsqueeze(0);
  CHECK(roi_align(ones({1, 1, 4, 4}, options), huge, 1).item<double>() < 1e-20);
}

TEST_CASE("an axis of one pixel, or one that keeps its size, is sampled like any other") {
  const DeviceScope scope(test_device());
  const Tensor far = full({1, 1, 1, 2}, INFINITY);
  CHECK(grid_sample(ones({1, 1, 1, 1}), far, {.align_corners = true}).item<double>() == 1);
  const Tensor y = interpolate(arange(4).view({1, 1, 4}),
                               {.scale_factor = 1.2, .mode = Interpolation::nearest_exact});
  CHECK(y.to_vector<int64_t>() == std::vector<int64_t>{0, 1, 2, 2});
}

TEST_CASE("roi_align's memory grows with neither the boxes' area nor the samples") {
  const DeviceScope scope(test_device());
  manual_seed(7);
  const Tensor x = numbers({1, 1, 200, 200});
  const Tensor boxes = tensor({{0, 0, 0, 200, 200}}).expand({16, -1});
  const Tensor factors = numbers({16, 1, 1, 1});
  check_alike(
      x, [&](const Tensor& v) { return roi_align(v, boxes, 2, {.aligned = true}) * factors; },
      [&](const Tensor& v) { return adaptive_avg_pool2d(v, 2) * factors; });
  if (is_async()) return;  // there the peak depends on timing
  const PeakMemory peak;
  roi_align(x, boxes, 2);
  roi_align(x, boxes.narrow(0, 0, 1) / 50, 1, {.sampling_ratio = 1024});
  CHECK(peak.bytes() < 8 << 20);
}

TEST_CASE("no vision op returns its input's memory") {
  const Tensor x = ones({1, 2, 3, 3}, {.device = test_device()});
  for (const Tensor& y :
       {interpolate(x, {.size = 3}), pixel_shuffle(x, 1), pixel_unshuffle(x, 1)}) {
    y.zero_();
  }
  CHECK(x.sum().item<double>() == 18);
}

TEST_CASE("the vision layers pass on their options") {
  const DeviceScope scope(test_device());
  manual_seed(5);
  nn::Sequential net = {
      nn::Conv3d(2, 4, {2, 3, 4}, {.padding = Padding::same, .padding_mode = PadMode::circular}),
      nn::BatchNorm3d(4),
      nn::MaxPool3d(2),
      nn::ConvTranspose3d(4, 6, 2, {.stride = 2, .groups = 2}),
      nn::AvgPool3d({1, 2, 1}),
      nn::AdaptiveMaxPool3d({3, 3, 5}),
      nn::AdaptiveAvgPool3d(2),
      nn::Flatten(1, 2),
      nn::PixelShuffle(2),
      nn::Upsample({.scale_factor = {1.5, 2}, .mode = Interpolation::bicubic}),
      nn::PixelUnshuffle(2),
      nn::AdaptiveMaxPool2d(2),
      nn::Flatten(2),
      nn::ConvTranspose1d(12, 1, 3),
      nn::AdaptiveMaxPool1d(5)};
  const Tensor x = randn({2, 2, 4, 6, 8});
  CHECK(net.slice(0, 1)(x).shape() == Shape{2, 4, 4, 6, 8});
  CHECK(net.slice(0, 5)(x).shape() == Shape{2, 6, 4, 3, 8});
  CHECK(net.slice(0, 10)(x).shape() == Shape{2, 3, 6, 8});
  CHECK(net(x).shape() == Shape{2, 1, 5});

  // Sequential fuses these two.
  const nn::Conv2d conv(2, 3, 2, {.padding = Padding::same, .padding_mode = PadMode::reflect});
  const NoGrad no_grad;
  const Tensor padded = pad(x[0].transpose(0, 1), {0, 1, 0, 1}, PadMode::reflect);
  CHECK(distance(nn::Sequential{conv, nn::ReLU()}(x[0].transpose(0, 1)),
                 conv2d(padded, conv.weight, conv.bias).relu()) < 1e-5);
}

TEST_CASE("the vision ops refuse bad input by name") {
  const DeviceScope scope(test_device());
  struct Refusal {
    const char* op;
    const char* words;
    Tensor (*call)();
  };
  static const auto z = [](const Shape& shape) { return ones(shape, {.dtype = complex64}); };
  // clang-format off
  const Refusal refusals[] = {
    {"interpolate", "complex64", [] { return interpolate(z({1, 1, 2}), {.size = 3}); }},
    {"grid_sample", "complex64", [] { return grid_sample(z({1, 1, 2, 2}), ones({1, 1, 1, 2})); }},
    {"affine_grid", "complex64", [] { return affine_grid(z({1, 2, 3}), {1, 1, 2, 2}); }},
    {"conv3d", "complex64", [] { return conv3d(z({1, 1, 1, 1}), z({1, 1, 1, 1, 1})); }},
    {"conv_transpose3d", "complex64", [] { return conv_transpose3d(z({1, 1, 1, 1}), z({1, 1, 1, 1, 1})); }},
    {"max_pool3d", "complex64", [] { return max_pool3d(z({1, 1, 1, 1}), 1); }},
    {"avg_pool3d", "complex64", [] { return avg_pool3d(z({1, 1, 1, 1}), 1); }},
    {"adaptive_max_pool1d", "complex64", [] { return adaptive_max_pool1d(z({1, 1}), 1); }},
    {"box_iou", "complex64", [] { return box_iou(z({1, 4}), z({1, 4})); }},
    {"nms", "complex64", [] { return nms(z({1, 4}), ones(1), 0.5); }},
    {"roi_align", "complex64", [] { return roi_align(z({1, 1, 1, 1}), zeros({1, 5}), 1); }},
    {"interpolate", "either size or", [] { return interpolate(ones({1, 1, 2}), {}); }},
    {"interpolate", "does not fit", [] { return interpolate(ones({1, 1, 2}), {.size = 3, .mode = Interpolation::bilinear}); }},
    {"interpolate", "from 1 to", [] { return interpolate(ones({1, 1, 2}), {.scale_factor = 1e30}); }},
    {"conv3d", "stride of 1", [] { return conv3d(ones({1, 2, 2, 2}), ones({1, 1, 1, 1, 1}), {}, {2, Padding::same}); }},
    {"conv3d", "has 2 channels", [] { return conv3d(ones({2, 2, 2, 2}), ones({1, 1, 1, 1, 1})); }},
    {"max_pool2d", "Padding::same", [] { return max_pool2d(ones({1, 2, 2}), 2, {.padding = Padding::same}); }},
    {"max_pool3d", "of depth 1", [] { return max_pool3d(ones({1, 1, 2, 2}), 2); }},
    {"roi_align", "has 1 images", [] { return roi_align(ones({1, 1, 2, 2}), ones({1, 5}), 1); }},
    {"roi_align", "finite", [] { return roi_align(ones({1, 1, 2, 2}), tensor({{0, 0, 0, 1, NAN}}), 1); }},
    {"roi_align", "finite", [] { return roi_align(ones({1, 1, 2, 2}), tensor({{0, 0, 9, 9, 0}}), 1, {.spatial_scale = 1e308}); }},
    {"conv_transpose3d", "bytes", [] { return conv_transpose3d(ones({1, 1 << 16, 1, 1}), ones({1, 1, 1, 1, 1}), {}, {.stride = 1 << 30}); }},
    {"nms", "one for each", [] { return nms(ones({2, 4}), ones(1), 0.5); }},
  };
  // clang-format on
  for (const Refusal& each : refusals) {
    CHECK_THROWS_WITH_AS(each.call(), doctest::Contains(each.op), Error);
    CHECK_THROWS_WITH_AS(each.call(), doctest::Contains(each.words), Error);
  }
}
