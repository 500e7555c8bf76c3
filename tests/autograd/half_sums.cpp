// Gradients of float16 and bfloat16 tensors that meet in a pass are summed in float32.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <functional>
#include <string>
#include <vector>

using namespace spool;

namespace {

/// Above 2048, where adding 1 no longer changes a float16. For bfloat16 that is 256.
constexpr int64_t uses = 2304;

/// Reads `x[0][0]` once, with a derivative of 1. `x` is 2 by 2.
using Use = std::function<Tensor(const Tensor& x)>;

const std::vector<std::pair<std::string, Use>> ways_to_use = {
    {"whole", [](const Tensor& x) { return x; }},
    {"converted", [](const Tensor& x) { return x.to(float32); }},
    {"a row", [](const Tensor& x) { return x[0]; }},
    {"a column", [](const Tensor& x) { return x.t()[0]; }},
    {"an index tensor", [](const Tensor& x) { return x[tensor({0})]; }},
    {"expanded",
     [](const Tensor& x) {
       return x.expand({3, 2, 2})[tensor({1})];
     }},
    {"embedding", [](const Tensor& x) { return embedding(tensor({0}), x); }},
    {"a product", [](const Tensor& x) { return matmul(eye(2, {.dtype = x.dtype()}), x); }},
};

Tensor leaf(DType dtype, const Shape& shape = {2, 2}) {
  return ones(shape, {.dtype = dtype, .requires_grad = true});
}

Tensor sum_of_uses(const Tensor& x, const Use& use, int64_t count = uses) {
  Tensor total = zeros({});
  for (int64_t i = 0; i < count; ++i) total = total + use(x).sum();
  return total;
}

Tensor itself(const Tensor& x) { return x; }

/// The first element, which must be of `dtype`.
double first(const Tensor& grad, DType dtype) {
  CHECK(grad.dtype() == dtype);
  return grad.to_vector<double>()[0];
}

}  // namespace

TEST_CASE("every use of a half tensor counts") {
  for (const DType dtype : {float16, bfloat16}) {
    for (const auto& way : ways_to_use) {
      INFO(dtype, ", ", way.first);
      const Tensor x = leaf(dtype);
      sum_of_uses(x, way.second).backward();
      CHECK(first(x.grad(), dtype) == uses);
      const Tensor total = sum_of_uses(x * 1, way.second);
      CHECK(first(grad(total, {x}, {.create_graph = true})[0], dtype) == uses);
    }
    const Tensor x = leaf(dtype);
    size_t turn = 0;
    const Use mixed = [&](const Tensor& x) {
      return ways_to_use[turn++ % ways_to_use.size()].second(x);
    };
    CHECK(first(grad(sum_of_uses(x, mixed), {x})[0], dtype) == uses);
  }
}

TEST_CASE("hooks, retain_grad and grad see a half's whole sum, in its dtype") {
  const Tensor x = leaf(bfloat16);
  for (const Tensor& middle : {x * 1, x.t()}) {
    const Tensor total = sum_of_uses(middle, itself, 1024);
    CHECK(first(grad(total, {middle}, {.retain_graph = true})[0], bfloat16) == 1024);
    middle.retain_grad();
    total.backward({}, {.retain_graph = true});
    CHECK(first(middle.grad(), bfloat16) == 1024);

    std::vector<double> seen;
    for (int hook = 0; hook < 2; ++hook) {
      middle.register_hook([&](const Tensor& grad) {
        seen.push_back(first(grad, bfloat16));
        return grad.to(float32) * 2;
      });
    }
    CHECK(first(grad(total, {x})[0], bfloat16) == 4096);
    CHECK(seen == std::vector<double>{1024, 2048});
  }
}

TEST_CASE("many roots, and windows that overlap, sum in float32") {
  const Tensor scalar = leaf(bfloat16, {});
  CHECK(first(grad(std::vector(1024, scalar), {scalar})[0], bfloat16) == 1024);
  const Tensor line = leaf(bfloat16, {1023});
  CHECK(grad(line.unfold(0, 512, 1).sum(), {line})[0][511].item<double>() == 512);
}

TEST_CASE("a half's sum is rounded once, with what grad() held") {
  for (const bool create_graph : {false, true}) {
    for (const int64_t count : {2, 258}) {
      // Neither 257 nor 513 is a bfloat16, so rounding the sum of the pass first would leave 0.
      const Tensor x = leaf(bfloat16);
      const double held = count == 2 ? -256 : -512;
      x.set_grad(full_like(x, held));
      ((x * 256).sum() + sum_of_uses(x, itself, count - 1))
          .backward({}, {.create_graph = create_graph});
      CHECK(first(x.grad(), bfloat16) == held + 255 + count);
    }
  }
  const Tensor x = leaf(float16);
  (x.to(float32) * 70'000 - x.to(float32) * 69'000).sum().backward();
  CHECK(first(x.grad(), float16) == 1000);
}

TEST_CASE("a half's sum passes through writes unrounded") {
  for (const bool by_tensor : {false, true}) {
    const Tensor x = leaf(bfloat16);
    Tensor y = x.clone();
    Tensor total = zeros({});
    for (int i = 0; i < 1024; ++i) {
      total = total + (i % 2 == 0 ? y : y[0]).sum();
      y[by_tensor ? Index(tensor({1})) : Index(1)] = i;
    }
    CHECK(grad(total, {x})[0].to_vector<double>() == std::vector<double>{1024, 1024, 1, 1});
  }
}

TEST_CASE("second derivatives of a half sum in float32") {
  const Tensor x = leaf(bfloat16);
  const Tensor total = sum_of_uses(
      x, [](const Tensor& x) { return square(x[0]); }, 512);
  const Tensor slope = grad(total, {x}, {.create_graph = true})[0];
  CHECK(first(slope, bfloat16) == 1024);
  CHECK(first(grad(slope.sum(), {x})[0], bfloat16) == 1024);
}

TEST_CASE("a half gradient with one contribution, or an intermediate's with two, is not widened") {
  const auto backward_bytes = [](DType dtype, const Use& use) {
    const Tensor total = use(leaf(dtype, {64, 64})).sum();
    const Profiler profiler;
    total.backward();
    int64_t bytes = 0;
    for (const ProfileRow& row : profiler.rows()) bytes += row.bytes;
    return bytes;
  };
  const Use row = [](const Tensor& x) { return x.t()[1] * 2; };
  const Use residual = [](const Tensor& x) {
    const Tensor h = x * 2;
    return h * 3 + h * 4;
  };
  for (const Use& use : {row, residual}) {
    CHECK(2 * backward_bytes(bfloat16, use) == backward_bytes(float32, use));
  }
}
