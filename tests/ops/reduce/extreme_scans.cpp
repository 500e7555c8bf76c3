#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/ops/reduce/helpers.h"

using namespace spool;
using namespace spool::test;

namespace {

Line running_extreme(const Line& x, bool smallest, bool as_positions) {
  Line result;
  for (size_t i = 0, best = 0; i < x.size(); ++i) {
    if (std::isnan(x[i]) || (smallest ? x[i] <= x[best] : x[i] >= x[best])) best = i;
    result.push_back(as_positions ? static_cast<double>(best) : x[best]);
  }
  return result;
}

Line running_log_sum(Line x) {
  long double sum = 0;
  for (double& each : x) {
    sum += std::exp(static_cast<long double>(each));
    each = static_cast<double>(std::log(sum));
  }
  return x;
}

Tensor log_sums(const Tensor& x) { return logcumsumexp(x, 0); }

void check_close(const Doubles& got, const Doubles& expected) {
  const Shape shape = {expected.size()};
  CHECK(difference({{got.size()}, got}, {shape, expected}, {1e-6}) == "");
}

}  // namespace

OP_ROWS("cummax and cummin") {
  for (const int form : {0, 1, 2, 3}) {
    const bool smallest = form % 2 == 1, as_positions = form >= 2;
    const int64_t dim = form == 0 || form == 3 ? 0 : -1;
    const auto op = [=](const Tensors& x) {
      const ValuesAndIndices result = smallest ? x[0].cummin(dim) : x[0].cummax(dim);
      return as_positions ? result.indices : result.values;
    };
    const auto line = [=](const Line& x) { return running_extreme(x, smallest, as_positions); };
    check_row({.op = op,
               .reference = [=](const Arrays& x) { return map_lines(x[0], dim, line); },
               .samples = {{{3, 2, 7}}, {{0, 2}}},
               .large = {{as_positions ? Shape{20000} : Shape{60, 301}}},
               .result = as_positions ? always_int64 : same_dtype,
               .special_values = true,
               .ulps = 0});
  }
}

OP_ROWS("logcumsumexp") {
  for (const int64_t dim : {0, -1}) {
    check_row({.op = [=](const Tensors& x) { return x[0].logcumsumexp(dim); },
               .reference = [=](const Arrays& x) { return map_lines(x[0], dim, running_log_sum); },
               .samples = {{{1}}, {{3, 2, 7}}, {{0, 2}}},
               .large = {{dim == 0 ? Shape{20, 301} : Shape{9000}}},
               .dtypes = floating_dtypes,
               .special_values = true});
  }
}

TEST_CASE("logcumsumexp and its gradient are stable") {
  const auto values = [](const Doubles& x) {
    return log_sums(tensor(x, {float32, test_device()})).to_vector<double>();
  };
  check_close(values({0, -40, 1e30, -1e30}), {0, std::exp(-40), 1e30, 1e30});
  check_close(gradient({1e15, 1e15, -1e15}, log_sums), {2, 1, 0});

  const DetectNan guard;
  check_close(values({-INFINITY, -INFINITY, 1, -INFINITY}), {-INFINITY, -INFINITY, 1, 1});
  check_close(gradient({-INFINITY, -INFINITY, 1, -INFINITY, 1}, log_sums), {0, 0, 2.5, 0, 0.5});
  check_close(gradient({1, INFINITY, 2}, log_sums), {1, 2, 0});
}

TEST_CASE("logcumsumexp does not drift where every element is a new maximum") {
  const Tensor x = linspace(0, 1, 20000, {float32, test_device()});
  CHECK(allclose(log_sums(x).to(float64), log(cumsum(exp(x.to(float64)), 0)), {3e-7, 0}));
}
