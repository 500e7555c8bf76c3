// Convolutions that are split between threads and run on oneDNN.

#include <doctest/doctest.h>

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
  for (int round = 0; round < (is_sanitized ? 6 : 60); ++round) {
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
  const Tensor x = ones({is_sanitized ? 1 : 8, 8, 512, 512});
  const Tensor weight = ones({8, 8, 1, 1}).requires_grad_();
  const Tensor bias = ones({8}).requires_grad_();
  const Tensor y = conv2d(x, weight, bias);
  y.backward(full(y.shape(), 0.1));
  const double expected = 0.1 * static_cast<double>(x.numel()) / 8;
  CHECK((weight.grad() / expected - 1).abs().amax().item<double>() < 2e-4);
  CHECK((bias.grad() / expected - 1).abs().amax().item<double>() < 2e-4);
}
