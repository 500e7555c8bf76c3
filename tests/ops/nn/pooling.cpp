#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/op_table.h"
#include "tests/support/references.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

const std::vector<Sample> images = {
    {{1, 2, 4, 5}}, {{2, 1, 1, 3}}, {{0, 2, 3, 3}}, {{2, 19, 3, 4}}, {{3, 6, 7, 5}}};
const std::vector<Sample> large_images = {{{5, 7, 32, 33}}};

Array means_of_parts(const Array& x, int64_t dim, int64_t parts) {
  return map_lines(x, dim, [=](const Line& line) {
    Line means;
    for (int64_t i = 0, n = std::ssize(line); i < parts; ++i) {
      const auto first = line.begin() + i * n / parts;
      const auto last = line.begin() + ((i + 1) * n + parts - 1) / parts;
      means.push_back(std::accumulate(first, last, 0.0) / static_cast<double>(last - first));
    }
    return means;
  });
}

/// The first largest element of each of `size` adaptive windows, or the last NaN; or its position.
Tensor adaptive_maxima(const Tensor& planes, const Shape& size, bool indices) {
  const int64_t height = planes.size(1), width = planes.size(2);
  const std::vector<double> x = planes.to_vector<double>();
  std::vector<double> result;
  for (const double* plane = x.data(); plane < x.data() + x.size(); plane += height * width) {
    for (int64_t i = 0; i < size[0]; ++i) {
      for (int64_t j = 0; j < size[1]; ++j) {
        int64_t best = -1;
        for (int64_t h = i * height / size[0]; h * size[0] < (i + 1) * height; ++h) {
          for (int64_t w = j * width / size[1]; w * size[1] < (j + 1) * width; ++w) {
            const int64_t at = h * width + w;
            if (best < 0 || plane[at] > plane[best] || std::isnan(plane[at])) best = at;
          }
        }
        result.push_back(indices ? static_cast<double>(best) : plane[best]);
      }
    }
  }
  return tensor(result, {float64, planes.device()}).view({-1, size[0], size[1]});
}

/// Random windows over random images. Those of a single axis have a height of 1.
struct DrawnPooling {
  DrawnPooling(Sampler& sampler, bool dilates) : is_1d(sampler.chance(0.25)) {
    x = sampler.shape(is_1d ? 3 : 4);
    if (is_1d) x.insert(2, 1);
    // The commonest windows have kernels of their own.
    const int64_t usual = sampler.one_of({0, 0, 0, 2, 2, 3});
    for (int64_t axis = is_1d ? 1 : 0; axis < 2; ++axis) {
      const int64_t length = x[2 + axis];
      size[axis] = std::min(usual > 0 ? usual : sampler.size(1, 7), length);
      if (usual == 0 && sampler.chance(0.15))
        size[axis] = sampler.size(1, std::min<int64_t>(length, 50));
      stride[axis] = usual > 0 ? 2 : sampler.one_of<int64_t>({1, 2, 3, size[axis]});
      if (usual != 2) padding[axis] = sampler.integer(0, size[axis] / 2);
      if (dilates && 2 * size[axis] <= length && sampler.chance(0.2)) dilation[axis] = 2;
    }
    ceil_mode = sampler.chance(0.3);
  }

  Sample sample() const { return {is_1d ? Shape{x[0], x[1], x[3]} : x}; }
  /// The option as the op takes it.
  Shape given(const Shape& pair) const { return is_1d ? Shape(pair.back()) : pair; }

  std::string description() const {
    return format_message("size {}, stride {}, padding {}, dilation {}, ceil_mode {}", given(size),
                          given(stride), given(padding), given(dilation), ceil_mode);
  }

  bool is_1d;
  Shape x;
  Shape size = {1, 1};
  Shape stride = {1, 1};
  Shape padding = {0, 0};
  Shape dilation = {1, 1};
  bool ceil_mode;
};

Row max_pool_row(Sampler& sampler) {
  const DrawnPooling p(sampler, true);
  const MaxPoolOptions options = {p.stride, p.padding, p.dilation, p.ceil_mode};
  const MaxPoolOptions given = {p.given(p.stride), p.given(p.padding), p.given(p.dilation),
                                p.ceil_mode};
  const bool indices = sampler.chance(0.25);
  const auto op = p.is_1d ? max_pool1d : max_pool2d;
  const auto with_indices = p.is_1d ? max_pool1d_with_indices : max_pool2d_with_indices;
  return {.op =
              [=](const Tensors& x) {
                return indices ? with_indices(x[0], p.given(p.size), given).indices
                               : op(x[0], p.given(p.size), given);
              },
          .reference = on_images(
              [=](const Arrays& x) { return max_pool_reference(x[0], p.size, options, indices); }),
          .samples = {p.sample()},
          .dtypes = numeric_dtypes,
          .result = indices ? always_int64 : same_dtype,
          .special_values = true,
          .ulps = 0,
          .options = format_message("{}, indices {}", p.description(), indices)};
}

Row avg_pool_row(Sampler& sampler) {
  const DrawnPooling p(sampler, false);
  AvgPoolOptions options = {p.stride, p.padding, p.ceil_mode, sampler.chance(0.5)};
  if (sampler.chance(0.2)) options.divisor_override = 5;
  AvgPoolOptions given = options;
  given.stride = p.given(p.stride);
  given.padding = p.given(p.padding);
  const auto op = p.is_1d ? avg_pool1d : avg_pool2d;
  return {
      .op = [=](const Tensors& x) { return op(x[0], p.given(p.size), given); },
      .reference =
          on_images([=](const Arrays& x) { return avg_pool_reference(x[0], p.size, options); }),
      .samples = {p.sample()},
      .dtypes = floating_dtypes,
      .special_values = true,
      .options = format_message("{}, count_include_pad {}, divisor_override {}", p.description(),
                                options.count_include_pad, options.divisor_override.value_or(0))};
}

Row adaptive_avg_pool_row(Sampler& sampler) {
  const DrawnPooling p(sampler, false);
  const bool is_global = sampler.chance(0.3);
  const Shape size = {is_global || p.is_1d ? 1 : sampler.size(1, p.x[2] + 1),
                      is_global ? 1 : sampler.size(1, p.x[3] + 1)};
  const auto op = p.is_1d ? adaptive_avg_pool1d : adaptive_avg_pool2d;
  return {.op = [=](const Tensors& x) { return op(x[0], p.given(size)); },
          .reference = on_images([=](const Arrays& x) {
            return means_of_parts(means_of_parts(x[0], 2, size[0]), 3, size[1]);
          }),
          .samples = {p.sample()},
          .dtypes = floating_dtypes,
          .options = format_message("output_size {}", p.given(size))};
}

}  // namespace

TEST_CASE("max pooling with indices gives each maximum's position in its channel") {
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

TEST_CASE("long rows with a stride of 2 give the same maxima and indices in either layout") {
  manual_seed(0);
  for (const DType dtype : {float32, float64, int64}) {
    // Few values make ties.
    Tensor planes = randint(0, 4, {2, 3, 5, 101}).to(test_device(), dtype);
    if (dtype != int64) planes[{0, 1, 2, 41}] = NAN;
    const Tensor pixels = planes.movedim(1, -1).contiguous().movedim(-1, 1);
    for (const int64_t padding : {0, 1}) {
      const MaxPoolOptions options = {.stride = 2, .padding = padding, .dilation = 1 + padding};
      const ValuesAndIndices actual = max_pool2d_with_indices(planes, 2 + padding, options);
      const ValuesAndIndices expected = max_pool2d_with_indices(pixels, 2 + padding, options);
      CHECK(equal(actual.indices, expected.indices));
      CHECK(equal(actual.values == expected.values, ~isnan(expected.values)));
    }
  }
}

OP_ROWS("max_pool2d") {
  for (const int64_t stride : {1, 2}) {
    check_row({.op =
                   [=](const Tensors& x) {
                     return max_pool2d(x[0], 3, {stride, 1});
                   },
               .reference =
                   [=](const Arrays& x) {
                     return max_pool_reference(x[0], 3, {stride, 1});
                   },
               .samples = images,
               .large = stride == 2 ? large_images : std::vector<Sample>(),
               .dtypes = numeric_dtypes,
               .special_values = true,
               .ulps = 0});
  }
}

TEST_CASE("a tied maximum sends its gradient to the first") {
  for (const float value : {1.0F, -INFINITY}) {
    const Tensor x = full({1, 4}, value, {.device = test_device(), .requires_grad = true});
    max_pool1d(x, 2).sum().backward();
    CHECK(x.grad().to_vector<float>() == std::vector<float>{1, 0, 1, 0});
  }
}

OP_ROWS("avg_pool2d") {
  const auto check = [](const AvgPoolOptions& options) {
    check_row({.op = [=](const Tensors& x) { return avg_pool2d(x[0], 3, options); },
               .reference = [=](const Arrays& x) { return avg_pool_reference(x[0], 3, options); },
               .samples = images,
               .large = options.count_include_pad ? std::vector<Sample>() : large_images,
               .dtypes = floating_dtypes,
               .special_values = true});
  };
  check({.stride = 2, .padding = 1});
  check({.stride = 2, .padding = 1, .divisor_override = 5});
  check({.stride = 2, .padding = 1, .count_include_pad = false});
}

TEST_CASE(
    "adaptive max pooling finds the first maximum or the last NaN, in windows of any length") {
  manual_seed(1);
  const Tensor ties = randint(-90, 0, {5, 11, 67}).to(float64);
  ties[1].fill_(-INFINITY);
  ties[2].masked_fill_(ties[2] < -88, NAN);
  for (const DType dtype : {float32, float64, bfloat16}) {
    const Tensor planes = ties.to(test_device(), dtype);
    for (const Tensor& x : {planes, planes.movedim(0, -1).contiguous().movedim(-1, 0)}) {
      for (const Shape& size : {Shape{1, 1}, {3, 4}, {11, 9}, {2, 10}, {13, 70}}) {
        INFO(format_message("{} {}", dtype, size));
        const auto [values, indices] = adaptive_max_pool2d_with_indices(x, size);
        CHECK(equal(indices.to(float64), adaptive_maxima(x, size, true)));
        const Tensor expected = adaptive_maxima(x, size, false).to(dtype);
        CHECK(allclose(values, expected, {0, 0, true}));
        CHECK(allclose(adaptive_max_pool2d(x, size), expected, {0, 0, true}));
      }
    }
  }
}

OP_ROWS("adaptive_avg_pool2d") {
  check_row({.op =
                 [](const Tensors& x) {
                   return adaptive_avg_pool2d(x[0], {2, 3});
                 },
             .reference =
                 [](const Arrays& x) { return means_of_parts(means_of_parts(x[0], 2, 2), 3, 3); },
             .samples = {{{1, 2, 4, 5}}, {{2, 1, 1, 2}}, {{2, 19, 3, 4}}},
             .large = large_images,
             .dtypes = floating_dtypes});
}

OP_ROWS("global average pooling") {
  const auto means = [](const Arrays& x) {
    return means_of_parts(means_of_parts(x[0], 2, 1), 3, 1);
  };
  for (const bool last : {false, true}) {
    const auto laid_out = [=](const Tensor& x) {
      return last ? x.movedim(1, -1).contiguous().movedim(-1, 1) : x;
    };
    check_row({.op = [=](const Tensors& x) { return adaptive_avg_pool2d(laid_out(x[0]), 1); },
               .reference = means,
               .samples = {{{2, 3, 4, 5}}, {{1, 67, 1, 2}}},
               .large = {{{3, 275, 9, 15}}, {{1, 2, 70, 71}}},
               .dtypes = floating_dtypes,
               .special_values = true});
  }
}

OP_ROWS("pooling with random options") {
  check_drawn_rows(max_pool_row, 3);
  check_drawn_rows(avg_pool_row, 3);
  check_drawn_rows(adaptive_avg_pool_row);
}

TEST_CASE("a global average of a million pixels does not drift") {
  const Tensor x = full({1, 1030, 1030, 2}, 0.1).movedim(-1, 1);
  for (const Tensor& images : {x, x.contiguous()}) {
    CHECK((adaptive_avg_pool2d(images, 1) / 0.1 - 1).abs().amax().item<double>() < 5e-6);
  }
}

TEST_CASE("broadcast images and channels are pooled as their copies are") {
  manual_seed(0);
  for (const Shape& few : {Shape{1, 3, 5, 6}, Shape{2, 1, 5, 6}, Shape{1, 1, 5, 6}}) {
    const Tensor x = randn(few, {.device = test_device()}).requires_grad_().expand({2, 3, 5, 6});
    const Tensor copy = x.contiguous();
    const ValuesAndIndices actual = max_pool2d_with_indices(x, 2);
    const ValuesAndIndices expected = max_pool2d_with_indices(copy, 2);
    CHECK(equal(actual.values, expected.values));
    CHECK(equal(actual.indices, expected.indices));
    CHECK(equal(grad(actual.values.sum(), {x})[0], grad(expected.values.sum(), {copy})[0]));
    CHECK(allclose(adaptive_avg_pool2d(x, 1), adaptive_avg_pool2d(copy, 1)));
  }
}

TEST_CASE("pooling names what is wrong") {
  const Tensor x = zeros({1, 4, 5, 5});
  CHECK_THROWS_WITH(max_pool2d(x, 2, {.padding = 2}), Contains("at most half"));
  CHECK_THROWS_WITH(max_pool2d(x, {1, 2, 3}), Contains("one number or two"));
  CHECK_THROWS_WITH(avg_pool2d(x, 2, {.divisor_override = 0}), Contains("must not be 0"));
}
