// What the rows of pointwise.inc leave out: the special functions with options, and the zeros.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>

#include "tests/ops/elementwise/special_references.h"
#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

Row row_of(const std::function<Tensor(Tensor)>& op, const std::function<double(double)>& formula,
           Input input) {
  return {.op = [=](Tensors x) { return op(std::move(x[0])); },
          .reference =
              [=](const Arrays& x) {
                return map_elements(x, [&](const double* at) { return formula(*at); });
              },
          .samples = {{{}}, {{2, 0}}, {{19}}},
          .dtypes = floating_dtypes,
          .inputs = {input},
          .magnitude = 1e-30,
          .resizable = false};
}

/// The relative error at `point`, and at points ever closer to it on either side.
void check_near(const Row& row, double point) {
  for (const DType dtype : {float32, float64}) {
    Array x = {{}, {point}, dtype};
    for (int bits = 2; bits < 24; ++bits) {
      for (const double side : {-1.3, 1.3}) x.values.push_back(point + std::ldexp(side, -bits));
    }
    x.shape = {x.numel()};
    store_as(dtype, x.values);
    // The references cancel too, in long double.
    const Tolerance tolerance = {8 * epsilon_of(dtype), 0, 4e-18};
    CHECK(difference(to_array(row.op({to_tensor(x)})), row.reference({x}), tolerance) == "");
  }
}

double log_odds(double x) {
  const long double wide = x;
  return static_cast<double>(std::log(wide / (1 - wide)));
}

}  // namespace

OP_ROWS("polygamma") {
  for (const int n : {1, 2, 5}) {
    for (const Input input : {Input{1, 30}, Input{-2.4, -2.1}}) {
      Row row = row_of([n](Tensor x) { return polygamma(n, std::move(x)); },
                       [n](double x) { return reference_polygamma(n, x); }, input);
      if (input.low < 0) row.dtypes = {float32, float64};
      row.derivatives = input.low > 0 ? 2 : 0;
      check_row(row);
    }
  }
}

TEST_CASE("polygamma of a high order is in range though its factorial is not") {
  const Tensor x = tensor({200.0}, {float64, test_device()});
  CHECK(polygamma(300, x).item<double>() / reference_polygamma(300, 200) == doctest::Approx(1));
  CHECK(equal(polygamma(0, x), digamma(x)));
  CHECK_THROWS_AS(polygamma(1001, x), Error);
}

OP_ROWS("logit") {
  Row row = row_of([](Tensor x) { return logit(std::move(x)); }, log_odds, {0.1, 0.9});
  row.special_values = true;
  row.large = {{{1025}}};
  check_row(row);
  check_row(row_of([](const Tensor& x) { return x.logit(0.25); },
                   [](double x) { return log_odds(std::clamp(x, 0.25, 0.75)); }, {-0.5, 1.5}));
}

TEST_CASE("logit is finite for a subnormal number, and for an eps that 1 - eps loses") {
  const Tensor x = tensor({0.0, 1.0, 0x1p-140}, {.device = test_device()});
  CHECK(logit(x)[2].item<double>() == doctest::Approx(-140 * std::numbers::ln2));
  CHECK(logit(x, 1e-10)[1].item<double>() == doctest::Approx(10 * std::numbers::ln10));
  CHECK_THROWS_AS(logit(x, 1.5), Error);
}

TEST_CASE("lgamma, digamma and logit keep their digits near their positive zeros") {
  const Row log_gamma =
      row_of([](const Tensor& x) { return x.lgamma(); }, [](double x) { return ::lgamma(x); }, {});
  check_near(log_gamma, 1);
  check_near(log_gamma, 2);
  check_near(row_of([](const Tensor& x) { return x.digamma(); }, reference_digamma, {}),
             1.4616321449683622);
  check_near(row_of([](const Tensor& x) { return x.logit(); }, log_odds, {}), 0.5);
}

TEST_CASE("xlogy of 0 and 0 has gradients of 0") {
  const Tensor x = zeros({2}, {.device = test_device(), .requires_grad = true});
  xlogy(x[0], x[1]).backward();
  CHECK(x.grad().to_vector<double>() == std::vector{0.0, 0.0});
}
