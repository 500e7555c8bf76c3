// Shapes on both sides of the GPU's own thresholds, which the op table does not know: every size of
// group, lines in several parts, tiles, and more axes than a launch carries.

#include <spool/spool.h>

#include <limits>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

namespace {

const DType dtypes[] = {bool_, uint8,   int8,     int16,   int32,
                        int64, float16, bfloat16, float32, float64};

/// Reduced along each axis in turn, these take groups of 1 to 256 lanes at every spacing.
const Shape matrices[] = {{1, 1},   {300, 7}, {33, 17},  {70, 40},   {3, 100},    {5, 129},
                          {2, 257}, {9, 700}, {2, 2049}, {3, 40001}, {1, 300007}, {1031, 1029}};

}  // namespace

TEST_CASE("kernels: packs, tiles and conversions") {
  for (const DType dtype : dtypes) {
    INFO(dtype);
    const Tensors square = {sample({161, 161}, dtype), sample({161, 161}, dtype)};
    check_against_cpu([](const Tensors& x) { return x[0] * x[1].t(); }, square);
    check_against_cpu([](const Tensors& x) { return where(x[0] < x[1], x[0][3], x[1]); }, square);
    check_against_cpu([](const Tensors& x) { return x[0].t().contiguous(); }, square);
    for (const DType target : dtypes) {
      check_against_cpu([&](const Tensors& x) { return x[0].narrow(0, 1, 9).to(target); }, square);
    }
  }
}

TEST_CASE("kernels: many axes") {
  const Tensor x = sample({2, 3, 2, 2, 3, 2, 2, 2, 3, 2, 2, 2, 2}, int32);
  const Dims order = {12, 0, 11, 1, 10, 2, 9, 3, 8, 4, 7, 5, 6};
  check_against_cpu([&](const Tensors& x) { return x[0].permute(order).contiguous(); }, {x});
  check_against_cpu([](const Tensors& x) { return x[0].sum({0, 2, 4, 6, 8, 10, 12}); }, {x});
  check_against_cpu([](const Tensors& x) { return argmax(x[0], {1, 3, 5, 7, 9, 11}); }, {x});
}

TEST_CASE("kernels: reductions and scans") {
  for (const Shape& shape : matrices) {
    const Tensor real = sample(shape);
    const Tensor whole = sample(shape, int16);
    for (const int dim : {0, 1}) {
      INFO(shape, " along ", dim);
      check_against_cpu([&](const Tensors& x) { return x[0].sum(dim); }, {whole});
      check_against_cpu([&](const Tensors& x) { return x[0].argmin(dim); }, {whole});
      check_against_cpu([&](const Tensors& x) { return x[0].cumsum(dim); }, {whole});
      check_against_cpu([&](const Tensors& x) { return x[0].mean(dim); }, {real}, 1e-5);
      check_against_cpu([&](const Tensors& x) { return x[0].cumsum(dim); }, {real}, 1e-5);
      check_against_cpu([&](const Tensors& x) { return var(x[0], dim); }, {real + 1000}, 1e-5);
    }
    check_against_cpu([](const Tensors& x) { return x[0][x[0] > 0.5]; }, {real});
  }
  const Tensor far = sample({3, 40001}, float64) + 1e9;
  check_against_cpu([](const Tensors& x) { return var(x[0], 1); }, {far}, 1e-12);
  Tensor spoiled = sample({300007});
  spoiled[Slice(123456, none, 50000)] = std::numeric_limits<double>::quiet_NaN();
  CHECK(spoiled.to(gpu).argmax().item<int64_t>() == 123456);
}

TEST_CASE("kernels: softmax, cross entropy and the norms") {
  for (const Shape& shape : matrices) {
    if (shape[0] * shape[1] > 200000 && is_emulated()) continue;
    INFO(shape);
    const Tensor x = sample(shape);
    const Tensors with_weights = {x, sample({shape[1]}), sample({shape[1]})};
    for (const int dim : {0, 1}) {
      check_against_cpu([&](const Tensors& x) { return softmax(x[0], dim); }, {x}, 1e-5, true);
      check_against_cpu([&](const Tensors& x) { return log_softmax(x[0], dim); }, {x}, 1e-5, true);
    }
    check_against_cpu([](const Tensors& x) { return cross_entropy(x[0], x[1]); },
                      {x, sample({shape[0]}, int64).abs() % shape[1]}, 1e-5, true);
    if (shape[0] < 3) continue;
    check_against_cpu([&](const Tensors& x) { return layer_norm(x[0], {shape[1]}, x[1], x[2]); },
                      with_weights, 1e-4, true);
    check_against_cpu(
        [](const Tensors& x) {
          return batch_norm(x[0].t(), {}, {}, x[1], x[2], {.training = true});
        },
        {x, sample({shape[0]}), sample({shape[0]})}, 1e-4, true);
  }
}

// Small enough for compute-sanitizer's slowest tools. The last block of each launch is part empty.
TEST_CASE("kernels: barriers and shuffles") {
  for (const Shape& shape : {Shape{33, 17}, Shape{3, 700}, Shape{301, 11}, Shape{1, 9001}}) {
    for (const int dim : {0, 1}) {
      INFO(shape, " along ", dim);
      const Tensor x = sample(shape);
      check_against_cpu([&](const Tensors& x) { return x[0].argmax(dim); }, {x});
      check_against_cpu([&](const Tensors& x) { return x[0].cumsum(dim); }, {x}, 1e-5);
      check_against_cpu([&](const Tensors& x) { return softmax(x[0], dim); }, {x}, 1e-5);
    }
  }
}

TEST_CASE("kernels: sorting") {
  for (const DType dtype : dtypes) {
    for (const Shape& shape : {Shape{3, 256}, Shape{1, 257}, Shape{5, 3001}}) {
      INFO(dtype, " ", shape);
      Tensor x = sample(shape, dtype);
      if (is_floating_point(dtype)) {
        const double infinity = std::numeric_limits<double>::infinity();
        x[{Slice(), Slice(0, 6)}] =
            tensor({0.0, -0.0, infinity, -infinity, 0 * infinity, 0.0}).to(dtype);
      }
      check_against_cpu([](const Tensors& x) { return argsort(x[0]); }, {x});
      check_against_cpu([](const Tensors& x) { return argsort(x[0], -1, true); }, {x});
      check_against_cpu([](const Tensors& x) { return sort(x[0]).values; }, {x});
    }
  }
}

TEST_CASE("kernels: many threads add to a few elements") {
  const Tensor index = sample({3000}, int64).abs() % 7;
  for (const DType dtype : dtypes) {
    INFO(dtype);
    // Few enough ones that every partial sum is exact, even in bfloat16.
    const Tensor values = (sample({3000}) > 1).to(dtype);
    check_against_cpu([](const Tensors& x) { return index_add(x[0], 0, x[1], x[2]); },
                      {zeros({7}, {.dtype = dtype}), index, values});
  }
}

TEST_CASE("kernels: products in every layout") {
  for (const DType dtype : {int32, float16, bfloat16, float32, float64}) {
    INFO(dtype);
    const double error = dtype == float32   ? 1e-5
                         : dtype == float64 ? 1e-13
                         : dtype == int32   ? 0
                                            : 1e-2;
    const bool differentiate = is_floating_point(dtype);
    const Tensor a = sample({3, 17, 40}, dtype);
    const Tensor b = sample({3, 40, 9}, dtype);
    const auto flipped = [](const Tensor& x) {
      return x.transpose(-1, -2).contiguous().transpose(-1, -2);
    };
    const auto check = [&](const std::function<Tensor(const Tensors&)>& op) {
      check_against_cpu(op, {a, b}, error, differentiate);
    };
    check([](const Tensors& x) { return matmul(x[0], x[1]); });
    check([&](const Tensors& x) { return matmul(flipped(x[0]), x[1][0]); });
    check([&](const Tensors& x) { return matmul(x[0][0], flipped(x[1])); });
    check([](const Tensors& x) { return matmul(x[0][0][1], x[1][2].narrow(1, 1, 5)); });
    check([](const Tensors& x) { return linear(x[0], x[1][0].t(), x[1][1][0]); });
  }
}

TEST_CASE("kernels: convolution and pooling") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    INFO(dtype);
    const double error = dtype == float64 ? 1e-12 : dtype == float32 ? 2e-5 : 2 * epsilon_of(dtype);
    const Tensor x = sample({3, 6, 13, 11}, dtype);
    for (const ConvOptions& options :
         {ConvOptions{}, ConvOptions{.stride = {2, 1}, .padding = {1, 2}},
          ConvOptions{.dilation = {1, 2}, .groups = 2}, ConvOptions{.padding = 4, .groups = 6}}) {
      check_against_cpu([&](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); },
                        {x, sample({12, 6 / options.groups, 3, 2}, dtype), sample({12}, dtype)},
                        error, true);
    }
    const auto check = [&](const std::function<Tensor(const Tensor&)>& op) {
      check_against_cpu([&](const Tensors& x) { return op(x[0]); }, {x}, error, true);
    };
    for (const bool flag : {false, true}) {
      check([&](const Tensor& x) { return max_pool2d(x, {3, 2}, {2, 1, {1, 2}, flag}); });
      check([&](const Tensor& x) { return avg_pool2d(x, {4, 3}, {{3, 2}, 1, true, flag}); });
    }
    check([](const Tensor& x) { return adaptive_avg_pool2d(x, {5, 14}); });
  }
}

TEST_CASE("kernels: convolution of views that start at odd addresses") {
  for (const DType dtype : {float16, float32, float64}) {
    INFO(dtype);
    const auto second_as_channels_last = [](const Tensor& x) { return x[1].permute({0, 3, 1, 2}); };
    check_against_cpu(
        [&](const Tensors& x) {
          return conv2d(second_as_channels_last(x[0]), second_as_channels_last(x[1]));
        },
        {sample({2, 1, 7, 5, 3}, dtype), sample({2, 5, 3, 3, 3}, dtype)},
        dtype == float16 ? 2e-3 : 2e-5, true);
  }
}

TEST_CASE("kernels: a convolution of halves makes no wider copy") {
  const TensorOptions halves = {.dtype = float16, .device = gpu};
  const Tensor x = ones({1, 8, 8, 8}, halves).permute({0, 3, 1, 2});
  const Tensor weight = ones({8, 8, 1, 1}, halves).requires_grad_(true);
  const int64_t before = memory_stats(gpu).allocated_bytes;
  const Tensor y = conv2d(x, weight);
  CHECK(memory_stats(gpu).allocated_bytes - before == 2 * y.numel());
  check_same(y, full({1, 8, 8, 8}, 8, {.dtype = float16}));
}

TEST_CASE("kernels: one seed gives the CPU's draws") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    INFO(dtype);
    const auto check = [&](double error, const std::function<Tensor(const Tensor&)>& draw) {
      const auto seeded = [&](const Tensors& x) {
        manual_seed(5);
        return draw(x[0]);
      };
      check_against_cpu(seeded, {sample({1003}, dtype)}, error);
    };
    check(0, [](const Tensor& x) { return uniform_(x, -2, 7); });
    check(0, [](const Tensor& x) { return bernoulli_(x, 0.3); });
    check(0, [](const Tensor& x) { return dropout(x, 0.3); });
    check(0, [](const Tensor& x) { return randint_like(x, -5, 100, {.dtype = int8}); });
    check(0, [](const Tensor& x) { return randperm(1003, {.device = x.device()}); });
    check(4 * epsilon_of(dtype), [](const Tensor& x) { return normal_(x, 1, 2); });
  }
}

TEST_CASE("card: TF32 is used only when allowed" * doctest::skip(is_emulated())) {
  const Tensor a = sample({256, 256});
  const Tensor x = sample({8, 64, 16, 16});
  const Tensor w = sample({64, 64, 3, 3});
  const auto error = [](const Tensor& got, const Tensor& exact) {
    return (norm(got.to(Device::cpu()) - exact) / norm(exact)).item<double>();
  };
  const Tensor product = matmul(a.to(float64), a.to(float64));
  const Tensor convolved = conv2d(x.to(float64), w.to(float64));
  for (const bool allow : {true, false}) {
    set_allow_tf32(allow);
    CHECK((error(matmul(a.to(gpu), a.to(gpu)), product) > 2e-5) == allow);
    CHECK((error(conv2d(x.to(gpu), w.to(gpu)), convolved) > 2e-5) == allow);
  }
}

TEST_CASE("card: past 2^31 elements" * doctest::skip(is_emulated())) {
  const int64_t count = (int64_t{1} << 31) + 6;
  Tensor x = zeros({count}, {.dtype = uint8, .device = gpu});
  x[-1] = 1;
  CHECK(x.sum().item<int64_t>() == 1);
  CHECK(x.argmax().item<int64_t>() == count - 1);
  CHECK(nonzero(x).item<int64_t>() == count - 1);
  CHECK((x + 1).sum().item<int64_t>() == count + 1);
  CHECK(x.reshape({2, -1}).t().contiguous().argmax().item<int64_t>() == count - 1);
  CHECK(index_select(x, 0, tensor({count - 1}).to(gpu)).item<int>() == 1);
  empty_cache();
}
