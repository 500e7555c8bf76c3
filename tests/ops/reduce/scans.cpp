#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <numeric>

#include "tests/ops/reduce/helpers.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;

OP_ROWS("cumsum and cumprod") {
  for (const int64_t dim : {0, -1}) {
    const auto running = [dim](const auto& combine) {
      return [=](const Arrays& x) {
        return map_lines(x[0], dim, [&](Line line) {
          std::partial_sum(line.begin(), line.end(), line.begin(), combine);
          return line;
        });
      };
    };
    check_row({.op = [=](const Tensors& x) { return x[0].cumsum(dim); },
               .reference = running(std::plus()),
               .samples = {{{1}}, {{3, 19}}, {{2, 2, 3}}, {{0, 2}}},
               .large = {{{33, 1031}}},
               .result = integers_to_int64,
               .special_values = true,
               // A GPU adds in another order, so the reference's own float64 rounding shows.
               .ulps = test_device().is_cpu() ? 8.0 : 1024.0});
    check_row({.op = [=](const Tensors& x) { return x[0].cumprod(dim); },
               .reference = running(std::multiplies()),
               .samples = {{{1}}, {{3, 5}}, {{2, 2, 4}}, {{0, 2}}},
               .result = integers_to_int64,
               .special_values = true,
               .resizable = false});
  }
  CHECK(gradient({2, 0, 5, 0}, [](const Tensor& x) { return x.cumprod(0); }) ==
        Doubles{1, 12, 0, 0});
}

OP_ROWS("cumsum and cumprod along a random axis") {
  const auto draw = [](Sampler& sampler) -> Row {
    const Shape shape = sampler.shape();
    const int64_t dim = sampler.dim(shape.size());
    const bool multiplies = sampler.chance(0.25);
    const auto running = [=](Line line) {
      std::partial_sum(line.begin(), line.end(), line.begin(),
                       [=](double a, double b) { return multiplies ? a * b : a + b; });
      return line;
    };
    return {
        .op = [=](const Tensors& x) { return multiplies ? x[0].cumprod(dim) : x[0].cumsum(dim); },
        .reference = [=](const Arrays& x) { return map_lines(x[0], dim, running); },
        .samples = {{shape}},
        .dtypes = multiplies ? floating_dtypes : all_dtypes,
        .result = integers_to_int64,
        .prepare = multiplies ? bring_near_one : nullptr,
        .options = format_message("{}, dim {}", multiplies ? "cumprod" : "cumsum", dim)};
  };
  check_drawn_rows(draw, 2);
}

OP_ROWS("diff") {
  const auto twice = [](const Line& x) {
    Line result;
    for (size_t i = 2; i < x.size(); ++i) result.push_back(x[i] - 2 * x[i - 1] + x[i - 2]);
    return result;
  };
  check_row({.op = [](const Tensors& x) { return diff(x[0], 2, 0); },
             .reference = [&](const Arrays& x) { return map_lines(x[0], 0, twice); },
             .samples = {{{5}}, {{3, 2}}, {{1, 2}}},
             .dtypes = {int8, int64, float32, float64}});
  CHECK(equal(diff(tensor({true, true, false})), tensor({false, true})));
}
