#include <doctest/doctest.h>
#include <spool/backends/math/variates.h>
#include <spool/ops/random/variates.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/support/array.h"
#include "tests/support/device.h"
#include "tests/support/thread_count.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace variates = spool::detail::variates;

namespace {

TensorOptions wide() { return {float64, test_device()}; }

}  // namespace

TEST_CASE("gamma and Poisson draws follow their definition at any thread count and on any device") {
  using Kind = detail::kernel::Variate::Distribution;
  const Tensor parameters = exp(linspace(-5, 9, 1001, wide())).flip(0);
  const Array given = to_array(parameters);
  for (const int threads : {1, 3}) {
    const ThreadCount count(threads);
    Generator generator(7);
    const Array counts = to_array(poisson(parameters, generator));
    const Array logs = to_array(detail::log_gamma_draws(parameters, {1001}, generator));
    Array expected_counts = given;
    Array expected_logs = given;
    for (int i = 0; i < 1001; ++i) {
      expected_counts.values[i] = variates::element({Kind::poisson, 7, 0}, given.values[i], i);
      expected_logs.values[i] = variates::element({Kind::log_gamma, 7, 1001}, given.values[i], i);
    }
    CHECK(difference(counts, expected_counts) == "");
    CHECK(difference(logs, expected_logs, {1e-13, 1}) == "");
  }
}

TEST_CASE("poisson gives each count its share") {
  Generator generator(1);
  constexpr int n = 20000;
  for (const double rate : {0.05, 3.0, 9.9, 10.0, 47.0}) {
    const Tensor draws = poisson(full({n}, rate, wide()), generator).to(int64);
    const auto counts = bincount(draws, {}, 100).to_vector<double>();
    double worst = 0;
    double expected = n * std::exp(-rate);
    for (size_t k = 0; k < counts.size(); expected *= rate / static_cast<double>(++k)) {
      worst = std::max(worst, std::abs(counts[k] - expected) / std::sqrt(expected + 1));
    }
    CAPTURE(rate);
    CHECK(worst < 4.5);
  }
}

TEST_CASE("poisson keeps the dtype and shape, and refuses a bad rate") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const Tensor rates = zeros({3, 2}, {dtype, test_device(), true}).t();
    const Tensor counts = poisson(rates);
    CHECK((counts.dtype() == dtype && equal(counts, rates) && !counts.requires_grad()));
  }
  CHECK(poisson(empty({0, 2}, wide())).shape() == Shape{0, 2});
  CHECK_THROWS_WITH(poisson(tensor({{1, 2}, {-0.5, 3}}, wide())),
                    Contains("poisson: the rate is -0.5 at [1, 0]"));
  CHECK_THROWS_WITH(poisson(full({}, INFINITY, wide())), Contains("the rate is inf;"));
  CHECK_THROWS_WITH(poisson(tensor({1, 2})), Contains("floating dtype, not int64"));
}

TEST_CASE("the slope of a gamma draw is that of its quantile") {
  // Concentration, draw and d log(draw) / d concentration, from mpmath's incomplete gamma function.
  constexpr double cases[][3] = {{1e-06, 1e-200, 459939804.57884},
                                 {0.01, 2.9, 27.502496871143},
                                 {0.01, 3.1, 26.058256559097},
                                 {1, 0.3, 1.9859282188539},
                                 {2, 30, 0.10373677131359},
                                 {7.5, 6, 0.15209789174418},
                                 {99, 101, 0.010017185783978},
                                 {99, 103, 0.0099189712377766},
                                 {100, 71, 0.011829633301472},
                                 {100, 129, 0.0087953855052617},
                                 {100, 69, 0.011989670547292},
                                 {100, 131, 0.0087250514775012},
                                 {100000000.0, 100030000.0, 9.9985003165967e-9}};
  for (const auto& each : cases) {
    const double a = each[0];
    const auto above = digamma(tensor(a + 1, {float64})).item<double>();
    INFO(a, ", ", each[1]);
    CHECK(std::abs(variates::log_gamma_slope(a, std::log(each[1]), above) / each[2] - 1) < 1e-11);
  }
}

TEST_CASE("the first and second derivatives of gamma draws average to those of their mean") {
  const Tensor a = tensor({0.01, 0.4, 1.5, 7.0, 60.0, 150.0}, wide()).requires_grad_();
  Generator generator(2);
  const Tensor y = detail::log_gamma_draws(a, {4000, 6}, generator).mean(0);
  const Tensor first = grad(y.sum(), {a}, {.create_graph = true})[0];
  const Tensor second = grad(first.sum(), {a})[0];
  // The mean of the logarithm is digamma(a).
  CHECK(allclose(first, polygamma(1, a), {.rtol = 0.06}));
  CHECK(allclose(second, polygamma(2, a), {.rtol = 0.06}));
}
