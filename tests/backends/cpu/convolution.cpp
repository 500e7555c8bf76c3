// The algorithms for large convolutions, on several threads.

#include <doctest/doctest.h>
#include <spool/backends/cpu/convolution/narrow_groups.h>
#include <spool/backends/cpu/convolution/panels.h>
#include <spool/ops/weight_cache.h>
#include <spool/tensor/tensor_impl.h>

#include <cmath>

#include "tests/backends/cpu/support.h"
#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

void check_on_threads(const Checked& checked) {
  for (const int threads : {1, 2, 3, 7}) {
    CAPTURE(threads);
    const ThreadCount count(threads);
    CHECK(checked.error() < 2e-5);
  }
}

using detail::cpu::Algorithm;

/// Other processors leave all of this to oneDNN.
bool packs_weights() {
  zeros({1}).add_(1);  // The first launch settles the instruction set.
  return detail::cpu::float_lanes() >= detail::cpu::fewest_packing_lanes;
}

Algorithm algorithm_for(const Tensor& x, const Tensor& weight) {
  const int64_t height = weight.size(2);
  const Tensor y = empty({x.size(0), weight.size(0), x.size(2), x.size(3)});
  return detail::cpu::choose_algorithm(
      {{&detail::impl_of(x), &detail::impl_of(weight), &detail::impl_of(y), nullptr},
       {.height = {height, 1, height / 2, 1}, .width = {3, 1, 1, 1}}});
}

/// The result and the gradients of x and the weight, with the padding that keeps the size.
Tensors three_passes(const Tensor& x, const Tensor& weight, const Tensor& seed, DType dtype) {
  const Tensors leaves = {x.to(dtype).detach().requires_grad_(),
                          weight.to(dtype).detach().requires_grad_()};
  const Tensor y = conv2d(leaves[0], leaves[1], {}, {.padding = {weight.size(2) / 2, 1}});
  const Tensors grads = grad(y, leaves, {.grad_outputs = {seed.to(dtype)}});
  return {y.detach().to(float64), grads[0].to(float64), grads[1].to(float64)};
}

void check_error_in_norm(const Tensor& x, const Tensor& weight, const Tensor& seed) {
  const Tensors got = three_passes(x, weight, seed, float32);
  const Tensors expected = three_passes(x, weight, seed, float64);
  for (size_t pass = 0; pass < 3; ++pass) {
    CAPTURE(pass);
    const Tensor error =
        (got[pass] - expected[pass]).square().sum() / expected[pass].square().sum();
    CHECK(error.sqrt().item<double>() < 1e-5);
  }
}

/// Each element must be as exact as its own terms allow, and finite if they are.
void check_each_element(const Tensor& x, const Tensor& weight, const Tensor& seed) {
  const Tensors got = three_passes(x, weight, seed, float32);
  const Tensors expected = three_passes(x, weight, seed, float64);
  const Tensors terms = three_passes(x.abs(), weight.abs(), seed.abs(), float64);
  for (size_t pass = 0; pass < 3; ++pass) {
    CAPTURE(pass);
    const Tensor is_finite = expected[pass].isfinite();
    CHECK(equal(got[pass].isfinite(), is_finite));
    const Tensor excess = (got[pass] - expected[pass]).abs() - 1e-4 * terms[pass];
    CHECK(where(is_finite, excess, 0).amax().item<double>() <= 0);
  }
}

struct Tiled {
  Shape x;
  Shape weight;
  Algorithm algorithm;
};

const Tiled each_tile[] = {{{3, 40, 19, 22}, {40, 40, 3, 3}, Algorithm::winograd_4x4},
                           {{9, 70, 2, 10}, {70, 70, 3, 3}, Algorithm::winograd_2x2},
                           {{2, 72, 1, 501}, {72, 72, 1, 3}, Algorithm::winograd_1x4}};

}  // namespace

TEST_CASE("a strided 1 x 1 convolution of few channels has the right gradients") {
  manual_seed(0);
  check_on_threads(checked_conv2d({32, 4, 64, 64}, {64, 4, 1, 1}, {.stride = 2}));
  for (const int64_t channels : {2, 7, 15, 20}) {
    CAPTURE(channels);
    check_on_threads(
        checked_conv2d({5, channels, 45, 64}, {64, channels, 1, 1}, {.stride = {2, 1}}));
    check_on_threads({{{8, channels, 4096}, {64, channels, 1}},
                      [](const Tensors& t) { return conv1d(t[0], t[1], {}, {.stride = 2}); }});
    check_on_threads({{{16, 64, 32, 32}, {64, channels, 1, 1}}, [](const Tensors& t) {
                        return conv_transpose2d(t[0], t[1], {}, {.stride = 2, .output_padding = 1});
                      }});
  }
}

TEST_CASE("a padded window that is both strided and dilated has the right gradients") {
  manual_seed(0);
  check_on_threads(checked_conv2d({32, 16, 1, 64}, {32, 16, 1, 7},
                                  {.stride = {1, 2}, .padding = {0, 18}, .dilation = {1, 6}}));
  check_on_threads(checked_conv2d({1, 8, 13, 43}, {200, 8, 3, 11},
                                  {.stride = {1, 2}, .padding = {6, 20}, .dilation = {3, 2}}));
}

TEST_CASE("one image is split into bands, whatever its windows") {
  manual_seed(0);
  Random random(1);
  for (int round = 0; round < (runs_slowly ? 6 : 60); ++round) {
    const bool is_one_row = round % 3 == 0;
    const int64_t size = random.integer(1, 5);
    const int64_t stride = random.integer(1, 4);
    const int64_t dilation = random.integer(1, 3);
    const int64_t padding = random.integer(0, dilation * (size - 1) + 1);
    const int64_t groups = round % 5 == 0 ? 2 : 1;
    const int64_t images = random.integer(1, 3);
    const int64_t length = random.integer(14, 30) * (is_one_row ? 100 : 1);
    const Shape x = {images, 32, is_one_row ? 1 : length, is_one_row ? length : 60 * stride};
    const Shape weight = {48, 32 / groups, is_one_row ? 1 : size, size};
    CAPTURE(round);
    check_on_threads(checked_conv2d(x, weight,
                                    {.stride = stride,
                                     .padding = {is_one_row ? 0 : padding, padding},
                                     .dilation = dilation,
                                     .groups = groups}));
  }
}

TEST_CASE("a large weight is split by channels") {
  manual_seed(0);
  check_on_threads(checked_conv2d({1, 200, 7, 7}, {328, 200, 3, 3}, {.padding = 1}));
  check_on_threads(checked_conv2d({2, 515, 6, 6}, {257, 515, 1, 1}, {.stride = 2}));
  check_on_threads(checked_conv2d({1, 300, 4, 4}, {360, 100, 3, 3}, {.padding = 1, .groups = 3}));
  check_on_threads(checked_conv2d({1, 560, 3, 3}, {280, 80, 5, 5}, {.padding = 2, .groups = 7}));
}

TEST_CASE("a weight's gradient over millions of pixels does not drift") {
  const Tensor x = ones({runs_slowly ? 1 : 8, 8, 512, 512});
  const Tensor weight = ones({8, 8, 1, 1}).requires_grad_();
  const Tensor bias = ones({8}).requires_grad_();
  const Tensor y = conv2d(x, weight, bias);
  y.backward(full(y.shape(), 0.1));
  const double expected = 0.1 * static_cast<double>(x.numel()) / 8;
  CHECK((weight.grad() / expected - 1).abs().amax().item<double>() < 2e-4);
  CHECK((bias.grad() / expected - 1).abs().amax().item<double>() < 2e-4);
}

TEST_CASE("Winograd is accurate, also where a large mean cancels") {
  manual_seed(0);
  for (const auto& [shape, weight_shape, algorithm] : each_tile) {
    const Tensor x = randn(shape);
    const Tensor weight = randn(weight_shape);
    const Tensor seed = randn(shape);
    CAPTURE(x.shape());
    if (packs_weights()) CHECK(algorithm_for(x, weight) == algorithm);
    check_on_threads(checked_conv2d(shape, weight_shape, {.padding = {weight_shape[2] / 2, 1}}));
    check_error_in_norm(x + 1e4, weight, seed + 1e4);
    for (const double mean : {0, 2, 4, 8, 20}) {
      CAPTURE(mean);
      check_error_in_norm(x + mean, weight - weight.mean({2, 3}, true), seed);
    }
  }
}

TEST_CASE("Winograd is accurate for wide layers, and for a gradient over many pixels") {
  manual_seed(0);
  check_on_threads(checked_conv2d({1, 150, 14, 14}, {210, 150, 3, 3}, {.padding = 1}));
  check_on_threads(checked_conv2d({2, 131, 29, 27}, {70, 131, 3, 3}, {.padding = {0, 2}}));
  const Shape many = {runs_slowly ? 1 : 4, 16, 256, 256};
  check_error_in_norm(rand(many), randn({16, 16, 3, 3}), rand(many));
}

TEST_CASE("Winograd's gradient of a weight is checked even if the inputs' squares underflow") {
  manual_seed(0);
  const auto& [shape, weight_shape, algorithm] = each_tile[0];
  const Tensor x = randn(shape);
  const Tensor seed = randn(shape);
  // An outlier that no gradient meets.
  x.select(3, 9).select(2, 9).fill_(1e6);
  seed.narrow(2, 8, 3).narrow(3, 8, 3).zero_();
  check_error_in_norm(x * 1e-30, randn(weight_shape), seed);
}

TEST_CASE("Winograd's results are checked even if the squares of an operand underflow") {
  manual_seed(0);
  for (const auto& [shape, weight_shape, algorithm] : each_tile) {
    const Tensor x = randn(shape);
    const Tensor weight = randn(weight_shape);
    x.select(3, 5).mul_(1e7);
    check_each_element(x * 1e-32, weight * 1e10, randn(shape));
    check_each_element(x * 1e-5, weight * 1e-25, randn(shape));
  }
}

TEST_CASE("Winograd gives a sparse input's empty windows exactly the bias") {
  manual_seed(0);
  for (const auto& [shape, weight_shape, algorithm] : each_tile) {
    const Tensor is_occupied = rand({shape[0], 1, shape[2], shape[3]}) < 0.1;
    const Tensor x = randn(shape) * is_occupied * (rand(shape) < 0.3);
    const Tensor weight = randn(weight_shape);
    const Tensor bias = randn({weight_shape[0]});
    const ConvOptions same = {.padding = {weight_shape[2] / 2, 1}};
    const Tensor expected = conv2d(x.to(float64), weight.to(float64), bias.to(float64), same);
    const Tensor is_empty = expected == bias.view({-1, 1, 1});
    CHECK(is_empty.any().item<bool>());
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      const Tensor error = (conv2d(x, weight, bias, same) - expected).abs();
      CHECK((error <= where(is_empty, 0, 1e-3)).all().item<bool>());
    }
    weight[1][0][weight_shape[2] / 2][1].fill_(NAN);
    CHECK(conv2d(x, weight, bias, same).select(1, 1).isnan().all().item<bool>());
  }
}

TEST_CASE("Winograd lets no value disturb the outputs outside its windows") {
  // oneDNN skips the padding, which the reference multiplies by a NaN.
  if (!packs_weights()) {
    MESSAGE("skipped: this processor does not use Winograd");
    return;
  }
  manual_seed(0);
  for (const auto& [shape, weight_shape, algorithm] : each_tile) {
    const Tensor weight = (rand(weight_shape) + 1) * randn(weight_shape).sign() / 100;
    CAPTURE(weight.shape());
    const auto with = [](const Tensor& x, int64_t column, double value) {
      x[1][3][0][column].fill_(value);
      return x;
    };
    for (const double value : {double{NAN}, double{INFINITY}, 1e12, 1e30}) {
      CAPTURE(value);
      check_each_element(with(randn(shape), 0, value), weight, randn(shape));
      check_each_element(randn(shape), weight, with(randn(shape), 5, value));
    }
    // Exact zeros, and a value that overflows in the transforms.
    check_each_element(with(zeros(shape), 6, 3e38), weight, with(zeros(shape), 5, 0.5));
  }
}

TEST_CASE("depthwise and narrow groups are right in all three passes") {
  manual_seed(0);
  for (const int64_t group : {1, 2, 4, 8}) {
    CAPTURE(group);
    for (const int64_t stride : {1, 2}) {
      check_on_threads(checked_conv2d({2, 19 * group, 17, 75}, {19 * group, group, 5, 3},
                                      {.stride = stride, .padding = {2, 1}, .groups = 19}));
    }
  }
}

TEST_CASE("depthwise windows of each width are right at both edges") {
  manual_seed(0);
  for (int64_t size = 1; size <= 8; ++size) {
    for (const int64_t stride : {1, 2}) {
      INFO("size ", size, ", stride ", stride);
      const ConvOptions options = {
          .stride = stride, .padding = {1, size + stride - 2}, .groups = 35};
      CHECK(checked_conv2d({9, 35, 9, 12 + size}, {35, 1, 3, size}, options).is_right());
    }
  }
  // The first tap never meets the last column.
  const Tensor x = ones({4, 32, 20, 21});
  const Tensor weight = ones({32, 1, 3, 3}).requires_grad_();
  x.select(3, 20).fill_(INFINITY);
  conv2d(x, weight, {}, {.groups = 32}).sum().backward();
  CHECK(equal(weight.grad()[7][0][1],
              tensor({4.0 * 18 * 19, 4.0 * 18 * 19, double{INFINITY}}).to(float32)));
}

TEST_CASE("a gradient that is not finite reaches no tap that meets only padding there") {
  const auto check = [](DType dtype, int64_t groups, int64_t height, int64_t size, int64_t stride) {
    INFO(dtype, ", groups ", groups, ", height ", height, ", size ", size, ", stride ", stride);
    const int64_t half = size / 2;
    const Tensor channels = arange(1, 41).to(dtype);
    const Tensor x = channels.view({40, 1, 1}).expand({2, 40, height, 21});
    const Tensor weight = ones({40, 40 / groups, size, size}, {dtype}).requires_grad_();
    const Tensor y = conv2d(x, weight, {}, {.stride = stride, .padding = half, .groups = groups});
    const Tensor seed = zeros_like(y);
    seed[1].select(2, 5).select(1, 6).fill_(2);
    seed[0][3][0][0].fill_(INFINITY);
    seed[1][34][-1][-1].fill_(NAN);
    const Tensor expected = (2 * channels)
                                .view({groups, 1, -1, 1, 1})
                                .repeat({1, 40 / groups, 1, size, size})
                                .reshape(weight.shape());
    expected[3].narrow(1, half, half + 1).narrow(2, half, half + 1).fill_(INFINITY);
    expected[34].narrow(1, 0, half + 1).narrow(2, 0, half + 1).fill_(NAN);
    const Tensor got = grad(y, {weight}, {.grad_outputs = {seed}})[0];
    CHECK(allclose(got, expected, {.rtol = 1e-4, .equal_nan = true}));
  };
  for (const int64_t groups : {1, 2, 40}) {
    for (const DType dtype : {float32, float64, float16, bfloat16}) {
      check(dtype, groups, 21, 3, 1);
      check(dtype, groups, 21, 5, 2);
    }
  }
  check(float32, 40, 21, 7, 1);
  // It is widened in bands.
  check(float16, 40, 701, 3, 1);
}

TEST_CASE("a band of halves does not multiply its padding by an infinite weight") {
  if (!packs_weights()) {
    MESSAGE("skipped: this processor has no depthwise kernels");
    return;
  }
  const Tensor y =
      conv2d(ones({1, 32, 701, 41}, {float16}), full({32, 1, 3, 3}, INFINITY, {float16}), {},
             {.padding = 1, .groups = 32});
  CHECK((y == INFINITY).all().item<bool>());
}

TEST_CASE("halves are right where the blocks that they are widened in meet") {
  manual_seed(0);
  struct Case {
    Shape x;
    Shape weight;
    ConvOptions options;
  };
  for (const Case& each :
       {Case{{5, 16, 90, 91}, {16, 16, 3, 3}, {.padding = 1}},
        Case{{2, 16, 201, 203}, {16, 16, 3, 3}, {.padding = 1}},
        Case{{1, 17, 302, 251}, {17, 1, 5, 3}, {.stride = 2, .padding = 2, .groups = 17}},
        Case{{1, 16, 60, 901}, {16, 1, 3, 3}, {.padding = {59, 1}, .groups = 16}},
        Case{{1, 6, 401, 400}, {6, 1, 5, 3}, {.stride = 2, .padding = {4, 1}, .groups = 6}},
        Case{{1, 3, 1001, 400}, {4, 3, 2, 1}, {.stride = 3, .padding = {7, 0}}},
        Case{{1, 8, 1, 150'001},
             {8, 8, 1, 3},
             {.stride = 2, .padding = {0, 4}, .dilation = {1, 5}}}}) {
    CAPTURE(each.x);
    const Tensors halves = {randn(each.x).to(float16), randn(each.weight).to(float16),
                            randn({each.weight[0]}).to(float16)};
    Tensor seed;
    const auto results = [&](DType dtype) {
      Tensors t;
      for (const Tensor& half : halves) t.push_back(half.to(dtype).detach().requires_grad_());
      const Tensor y = conv2d(t[0], t[1], t[2], each.options);
      if (!seed.defined()) seed = randn(y.shape()).to(float16);
      Tensors all = grad(y, t, {.grad_outputs = {seed.to(dtype)}});
      all.push_back(y.detach());
      return all;
    };
    const Tensors got = results(float16);
    const Tensors expected = results(float32);
    for (size_t i = 0; i < got.size(); ++i) {
      CAPTURE(i);
      const double floor = 1e-5 * expected[i].abs().amax().item<double>();
      CHECK(allclose(got[i].to(float32), expected[i], {.rtol = 1.0 / 2048, .atol = floor}));
    }
  }
}

TEST_CASE("a transposed convolution adds its bias in each algorithm") {
  manual_seed(0);
  for (const Shape& weight :
       {Shape{40, 40, 3, 3}, Shape{70, 3, 4, 4}, Shape{4, 3, 2, 2}, Shape{19, 1, 3, 3}}) {
    const int64_t groups = weight[1] == 1 ? weight[0] : 1;
    for (const int64_t stride : {1, 4}) {
      check_on_threads(
          {{{2, weight[0], 19, 22}, weight, Shape(weight[1] * groups)}, [=](const Tensors& t) {
             return conv_transpose2d(t[0], t[1], t[2], {.stride = stride, .groups = groups});
           }});
    }
  }
}

TEST_CASE("a small convolution has the same bits when it is queued") {
  manual_seed(0);
  const ThreadCount count(2);
  const Tensor x = randn({1, 16, 16, 16});
  const Tensor weight = randn({16, 16, 1, 1}).requires_grad_();
  const auto gradient = [&] { return grad(conv2d(x, weight).square().sum(), {weight})[0]; };
  const Tensor expected = gradient();
  const AsyncScope scope;
  CHECK(equal(gradient(), expected));
}

TEST_CASE("a kept weight gives the same bits, and follows writes") {
  manual_seed(0);
  for (const DType dtype : {float32, bfloat16}) {
    for (const int64_t groups : {1, 32}) {
      const int64_t before = detail::weight_cache_bytes();
      const Tensor x = randn({1, 32, 20, 20}).to(dtype);
      const Tensor weight = randn({32, 32 / groups, 3, 3}).to(dtype);
      for (int call = 0; call < 6; ++call) {
        if (call == 3) weight[5].mul_(2);
        for (const int64_t stride : {1, 2}) {
          const ConvOptions options = {.stride = stride, .groups = groups};
          const ConvTransposeOptions transposed = {.stride = stride, .groups = groups};
          CHECK(equal(conv2d(x, weight, {}, options), conv2d(x, weight.clone(), {}, options)));
          CHECK(equal(conv_transpose2d(x, weight, {}, transposed),
                      conv_transpose2d(x, weight.clone(), {}, transposed)));
        }
      }
      CHECK((detail::weight_cache_bytes() > before) == packs_weights());
    }
  }
}

TEST_CASE("bfloat16 is summed in float32 and rounded once, on any number of threads") {
  manual_seed(0);
  for (const auto& [shape, weight_shape] :
       {std::pair<Shape, Shape>{{3, 33, 21, 23}, {47, 33, 3, 3}},
        {{1, 300, 45, 47}, {520, 300, 1, 1}}}) {
    const Tensor x = randn(shape).to(bfloat16);
    const Tensor weight = randn(weight_shape).to(bfloat16);
    const Tensor bias = randn({weight_shape[0]}).to(bfloat16);
    for (const int threads : {1, 2, 7}) {
      const ThreadCount count(threads);
      const ConvOptions options = {.stride = threads == 7 ? 2 : 1, .padding = weight_shape[2] / 2};
      const Tensor expected = conv2d(x.to(float32), weight.to(float32), bias.to(float32), options);
      const Tensor y = conv2d(x, weight, bias, options);
      CHECK(y.dtype() == bfloat16);
      CHECK(allclose(y.to(float32), expected, {.rtol = 1.0 / 256, .atol = 1e-3}));
    }
  }
}

TEST_CASE("an infinity in a bfloat16 image stays one, with any number of channels") {
  for (const int64_t channels : {17, 32}) {
    Tensor x = ones({2, channels, 24, 24}, {.dtype = bfloat16});
    x[{1, channels - 1, 7, 8}] = INFINITY;
    x[{0, 0, 10, 10}] = INFINITY;
    const Tensor y = conv2d(x, ones({32, channels, 3, 3}, {.dtype = bfloat16}), {}, {.padding = 1});
    CHECK(y.isinf().sum().item<int64_t>() == 2 * 9 * 32);
    CHECK_FALSE(y.isnan().any().item<bool>());
  }
}
