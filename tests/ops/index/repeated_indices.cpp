// Writes that reach an element more than once: the last value stays, and only it gets a gradient.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <utility>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Numbers = std::vector<double>;

Tensor here(const Tensor& x) { return x.to(test_device()); }

Tensor ramp(const Shape& shape) {
  const Tensor x = zeros(shape, {float64, test_device()});
  return (arange(x.numel(), {float64, test_device()}) + 1).view(shape).detach().requires_grad_();
}

}  // namespace

TEST_CASE("repeated indices: the last value stays and gets the gradient") {
  const Tensor values = ramp({5});
  const Tensor y = scatter(ramp({3}), 0, here(tensor({2, 0, 2, 2, 0})), values);
  CHECK(y.to_vector<double>() == Numbers{5, 2, 4});
  CHECK(grad((y * ramp({3})).sum(), {values})[0].to_vector<double>() == Numbers{0, 0, 0, 3, 1});

  Tensor x = zeros({3}, {float64, test_device()});
  const Tensor value = ramp({});
  x[here(tensor({1, -2, 1, 0}))] = value;
  CHECK(grad(x.sum(), {value})[0].item<double>() == 2);
}

TEST_CASE("repeated indices: the last of many rows stays, in each dtype") {
  for (const DType dtype : {uint8, bfloat16, float32, int64}) {
    const Tensor numbers = arange(3000, {int64, test_device()});
    const Tensor rows = (numbers % 100).view({-1, 1}).expand({-1, 2}).to(dtype);
    Tensor x = zeros({3, 2}, {dtype, test_device()});
    x[numbers % 3] = rows;
    CHECK(x.to_vector<double>() == Numbers{97, 97, 98, 98, 99, 99});
  }
}

TEST_CASE("repeated indices: gradients agree with finite differences") {
  const Tensor grid = here(tensor({{1, 1, 0}, {1, 0, 0}}));
  const Tensor ids = here(tensor({1, -1, 0, 1}));
  const auto check = [](const FunctionOfMany& write, const Shape& target, const Shape& values) {
    const FunctionOfMany f = [&](const Tensors& t) { return write({t[0].clone(), t[1]}).square(); };
    CHECK(gradcheck(f, {ramp(target), ramp(values)}));
    CHECK(gradgradcheck(f, {ramp(target), ramp(values)}));
  };
  for (const int64_t dim : {0, 1}) {
    check([&](const Tensors& t) { return t[0].scatter_(dim, grid, t[1]); }, {3, 3}, {2, 3});
    const Tensor spread = grid[0].expand({2, 3});
    check([&](const Tensors& t) { return t[0].scatter_(dim, spread, t[1]); }, {3, 3}, {2, 3});
  }
  check([&](const Tensors& t) { return t[0].index_put_({ids}, t[1]); }, {2, 3}, {4, 3});
  check([&](const Tensors& t) { return t[0].index_put_({Slice{}, ids}, t[1]); }, {3, 2}, {4});
  check(
      [&](const Tensors& t) {
        return t[0].index_put_({ids.view({4, 1, 1}), grid}, t[1]);
      },
      {2, 2}, {4, 2, 3});
  const auto add_in_brackets = [&](const Tensors& t) {
    Tensor x = t[0];
    x[ids] += t[1];
    return x;
  };
  check(add_in_brackets, {2, 3}, {4, 3});
}

// The sizes reach the strips of a table that is too large to cache, and rows shared out by place.
TEST_CASE("repeated indices: large tables agree with a plain loop, in each dtype and layout") {
  constexpr int64_t rows = 1100;
  constexpr int64_t columns = 301;
  const TensorOptions integers = {int64, test_device()};
  Generator generator(1);
  const Tensor table = randint(0, 5, {rows, columns}, generator, integers);
  const Tensor values = randint(0, 5, {rows, columns}, generator, integers);
  const Tensor grid = randint(0, rows, {rows, columns}, generator, integers);
  const auto old = table.to_vector<int64_t>();
  const auto terms = values.to_vector<int64_t>();
  for (const Tensor& index : {grid, grid.narrow(1, 0, 1).expand({rows, columns})}) {
    const auto places = index.to_vector<int64_t>();
    auto taken = old;
    auto written = old;
    auto added = old;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t entry = places[i] * columns + i % columns;
      taken[i] = old[entry];
      written[entry] = terms[i];
      added[entry] += terms[i];
    }
    for (const DType dtype : {uint8, bfloat16, float32, float64, int64}) {
      CAPTURE(dtype);
      for (const Tensor& x : {table.to(dtype), table.t().contiguous().t().to(dtype)}) {
        CHECK((gather(x, 0, index).to_vector<int64_t>() == taken));
        CHECK((scatter(x, 0, index, values.to(dtype)).to_vector<int64_t>() == written));
        CHECK((scatter_add(x, 0, index, values.to(dtype)).to_vector<int64_t>() == added));
      }
    }
  }
}

TEST_CASE("repeated indices: large gradients agree with a plain loop, in each layout") {
  constexpr int64_t size = 331;
  const TensorOptions integers = {int64, test_device()};
  Generator generator(2);
  const Tensor seed = randint(1, 100, {size, size}, generator, integers);
  const Tensor index = randint(0, size, {size, size}, generator, integers);
  const auto places = index.to_vector<int64_t>();
  for (const int64_t dim : {0, 1}) {
    auto of_target = seed.to_vector<int64_t>();
    auto of_values = of_target;
    for (int64_t i = size * size - 1; i >= 0; --i) {
      const int64_t entry = dim == 0 ? places[i] * size + i % size : i - i % size + places[i];
      of_values[i] = std::exchange(of_target[entry], 0);
    }
    for (const DType dtype : {bfloat16, float32, float64}) {
      INFO(dtype, " along ", dim);
      const Tensor x = zeros({size, size}, {dtype, test_device(), true});
      const Tensor values = zeros({size, size}, {dtype, test_device(), true});
      const Tensor dense = seed.to(dtype);
      for (const Tensor& each : {dense, dense.t().contiguous().t()}) {
        const Tensors grads =
            grad(scatter(x, dim, index, values), {x, values}, {.grad_outputs = {each}});
        CHECK((grads[0].to_vector<int64_t>() == of_target));
        CHECK((grads[1].to_vector<int64_t>() == of_values));
        CHECK(equal(each.to(int64), seed));
      }
    }
  }
}

TEST_CASE("a long float32 sum at one index does not drift on the CPU") {
  for (const Shape& size :
       {Shape{300'000, 2, 1}, Shape{300'000, 2, 20}, Shape{5'000'000, 9000, 1}}) {
    CAPTURE(size);
    const Tensor index = ones({1}, {.dtype = int64}).expand({size[0]});
    const Tensor terms = full({1, size[2]}, 0.1).expand({size[0], size[2]});
    const Tensor sums = zeros({size[1], size[2]}).index_add(0, index, terms);
    CHECK(sums[0].abs().sum().item<double>() == 0);
    CHECK(allclose(sums[1], full({size[2]}, 0.1 * static_cast<double>(size[0]))));
  }
}
