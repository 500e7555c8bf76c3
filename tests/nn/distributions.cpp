// tests/ops/pytorch/distributions.cpp compares ordinary values and gradients with PyTorch's.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <numbers>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool::test;
using doctest::Contains;

// In here, Categorical hides the enum of that name.
namespace spool::distributions {
namespace {

constexpr double inf = INFINITY;

Tensor of(const detail::Literal& values, DType dtype = float64) {
  return tensor(values, {dtype, test_device()});
}

bool is_near(const Tensor& got, const detail::Literal& expected, double rtol = 1e-9) {
  return allclose(got.to(float64), of(expected), {.rtol = rtol, .atol = 0});
}

bool is_finite(const Tensor& x) { return isfinite(x).all().item<bool>(); }

/// Makes a batch of distributions from a [2, 3] tensor of numbers between 0 and 1.
struct Kind {
  std::string name;
  Distribution (*make)(const Tensor& u);
  Shape batch;
  Shape event = {};
};

Tensor covariance_from(const Tensor& u) {
  return matmul(u.t(), u) + eye(3, {u.dtype(), u.device()});
}

// clang-format off
#define KIND(made, ...) {#made, [](const Tensor& u) -> Distribution { return made; }, __VA_ARGS__}
// clang-format on
const Kind kinds[] = {
    KIND(Normal(u, u[0]), {2, 3}),
    KIND(Uniform(-u[1], u), {2, 3}),
    KIND(Exponential(u), {2, 3}),
    KIND(Bernoulli(u), {2, 3}),
    KIND(Bernoulli({.logits = u}), {2, 3}),
    KIND(Categorical(u), {2}),
    KIND(Categorical({.logits = u}), {2}),
    KIND(Poisson(pow(u, 3) * 200), {2, 3}),
    KIND(Gamma(u * 3, u[0]), {2, 3}),
    KIND(Beta(u * 3, u[0] * 2), {2, 3}),
    KIND(Dirichlet(u * 3), {2}, {3}),
    KIND(MultivariateNormal(u, covariance_from(u)), {2}, {3}),
    KIND(MultivariateNormal(u[0], {.precision_matrix = covariance_from(u)}), {}, {3}),
    KIND(MultivariateNormal(u[0], {.scale_tril = (u.unsqueeze(1) * u[1].unsqueeze(1)).tril()}), {2},
         {3})};

Tensor numbers(DType dtype = float64) { return of({{0.2, 0.5, 0.9}, {0.7, 0.35, 0.55}}, dtype); }

/// Whether the mean along the first axis is within five standard errors of `expected`.
bool averages(const Tensor& draws, const Tensor& expected) {
  const Tensor error = draws.std(0) / std::sqrt(draws.size(0));
  return (abs(draws.mean(0) - expected) <= 5 * error + 1e-9).all().item<bool>();
}

}  // namespace

TEST_CASE("draws have their distribution's mean, variance, entropy and divergence") {
  for (const Kind& kind : kinds) {
    CAPTURE(kind.name);
    Generator generator(3);
    const Distribution p = kind.make(numbers());
    const Distribution q = kind.make(sqrt(numbers()));
    const Tensor x = p.sample({4000}, generator);
    CHECK(averages(x.to(float64), p.mean()));
    CHECK(averages(square(x - p.mean()), p.variance()));
    CHECK(averages(-p.log_prob(x), p.entropy()));
    CHECK(averages(p.log_prob(x) - q.log_prob(x), kl_divergence(p, q)));
  }
}

TEST_CASE("every distribution keeps its shapes, dtype and device, and repeats by seed") {
  for (const Kind& kind : kinds) {
    for (const DType dtype : {float16, bfloat16, float32}) {
      INFO(kind.name, ", ", dtype);
      const Distribution d = kind.make(numbers(dtype).requires_grad_());
      CHECK((d.batch_shape() == kind.batch && d.event_shape() == kind.event));
      Generator generator(4);
      Generator same = generator;
      const Tensor x = d.sample({50, 2}, generator);
      const Autocast without_effect(bfloat16);
      CHECK((x[0][0].shape() == d.mean().shape() && !x.requires_grad()));
      CHECK(x.dtype() == (kind.name.starts_with("Categorical") ? int64 : dtype));
      CHECK(equal(x, d.has_rsample() ? d.rsample({50, 2}, same) : d.sample({50, 2}, same)));
      const Tensor logs = d.log_prob(x);
      CHECK((is_finite(logs) && logs[0][0].shape() == kind.batch));
      for (const Tensor& each : {logs, d.entropy(), d.stddev(), kl_divergence(d, d)}) {
        CHECK((each.dtype() == dtype && each.device() == test_device()));
      }
      CHECK(d.log_prob(d.sample({0})).numel() == 0);
    }
  }
}

TEST_CASE("a batch may be empty") {
  const Tensor none = numbers().narrow(0, 0, 0);
  for (const Distribution& d :
       std::vector<Distribution>{Categorical(none), Dirichlet(none), Poisson(none.select(1, 0)),
                                 MultivariateNormal(none, covariance_from(numbers()))}) {
    CHECK((d.log_prob(d.sample({2})) + d.entropy() + kl_divergence(d, d)).shape() == Shape{2, 0});
  }
}

TEST_CASE("log_prob, entropy and divergence have first and second derivatives") {
  for (const Kind& kind : kinds) {
    CAPTURE(kind.name);
    Generator generator(5);
    const Tensor x = kind.make(numbers()).sample({}, generator);
    const FunctionOfOne f = [&](const Tensor& u) {
      const Distribution p = kind.make(u);
      return (p.log_prob(x) + 2 * p.entropy() + kl_divergence(p, kind.make(sqrt(u)))).sum();
    };
    CHECK(gradcheck(f, numbers().requires_grad_()));
    CHECK(gradgradcheck(f, numbers().requires_grad_()));
  }
}

TEST_CASE("the gradient of rsample averages to that of the moments") {
  for (const Kind& kind : kinds) {
    CAPTURE(kind.name);
    Generator generator(6);
    const Tensor u = numbers().requires_grad_();
    const Distribution d = kind.make(u);
    if (!d.has_rsample()) {
      CHECK_THROWS_WITH(d.rsample(), Contains("use sample"));
      continue;
    }
    const Tensor drawn = square(d.rsample({8000}, generator)).mean(0).sum();
    const Tensor got = grad(drawn, {u}, {.retain_graph = true})[0];
    const Tensor expected = grad((square(d.mean()) + d.variance()).sum(), {u})[0];
    CHECK(norm(got - expected).item<double>() < 0.08 * norm(expected).item<double>());
  }
}

TEST_CASE("numbers keep their digits, and parameters stay shared") {
  const Normal standard(0, 0.1);
  CHECK((standard.sample().dtype() == float32 && standard.log_prob(1).dtype() == float32));
  CHECK(is_near(standard.log_prob(of({0.1})), -0.5 - std::log(0.02 * std::numbers::pi) / 2, 1e-14));

  const Tensor logits = of({0, 0}).requires_grad_();
  const Categorical choice({.logits = logits});
  for (int i = 0; i < 2; ++i) choice.log_prob(1).backward();
  CHECK(is_near(logits.grad(), {-1, 1}));
  logits.detach().copy_(of({0, std::log(3)}));
  CHECK(is_near(choice.probs(), {0.25, 0.75}));
  CHECK(is_near(Bernoulli(of(0.75)).logits(), std::log(3)));

  const Tensor covariance = covariance_from(numbers());
  const MultivariateNormal normal(numbers(), covariance);
  CHECK(allclose(normal.covariance_matrix(), covariance.expand({2, 3, 3})));
  CHECK(
      allclose(matmul(normal.precision_matrix()[1], covariance), eye(3, {float64, test_device()})));
}

TEST_CASE("certain and impossible outcomes are exact, and make no NaN") {
  const DetectNan detect;
  const Tensor probs = of({0, 1}).requires_grad_();
  const Tensor logits = of({-inf, inf}).requires_grad_();
  for (const Bernoulli& coin : {Bernoulli(probs), Bernoulli({.logits = logits})}) {
    CHECK(is_near(coin.log_prob(of({{0}, {1}})), {{0, -inf}, {-inf, 0}}));
    CHECK(is_near(coin.sample({20}).sum(0), {0, 20}));
    CHECK(is_near(kl_divergence(Bernoulli(0.5), coin), {inf, inf}));
    const Tensor zeros = coin.entropy() + kl_divergence(coin, coin) + coin.log_prob(of({0, 1}));
    CHECK(is_near(zeros, {0, 0}));
    zeros.sum().backward();
  }
  for (const Categorical& die : {Categorical(probs), Categorical({.logits = logits})}) {
    CHECK(is_near(die.log_prob(of({0, 1})), {-inf, 0}));
    CHECK(is_near(die.sample({20}).sum(), 20));
    const Tensor zero = die.entropy() + kl_divergence(die, die);
    CHECK(is_near(zero, 0));
    zero.backward();
  }
  CHECK((is_finite(probs.grad()) && is_finite(logits.grad())));
  CHECK(is_near(Bernoulli({.logits = of({-800, 30})}).log_prob(1), {-800, -std::exp(-30)}));
  CHECK(is_near(Poisson(of(0)).log_prob(of({0, 1})), {0, -inf}));
  CHECK(is_near(kl_divergence(Poisson(of({0, 0, 1})), Poisson(of({0, 2, 0}))), {0, 2, inf}));
  CHECK(is_near(Gamma(of({0.5, 1, 2}), 2).log_prob(0), {inf, std::log(2), -inf}));
  CHECK(is_near(Beta(1, of(3)).log_prob(of({0, 1})), {std::log(3), -inf}));
  CHECK(is_near(kl_divergence(Uniform(0, of(2)), Uniform(0, of({1, 4}))), {inf, std::log(2)}));
}

TEST_CASE("huge parameters and far tails keep their digits") {
  // The expected values are from mpmath.
  for (const DType dtype : {float32, float64}) {
    const double rtol = dtype == float32 ? 1e-6 : 1e-9;
    const Tensor big = of(0x1p44, dtype);
    const Tensor near = of(0x1p44 + 0x1p22, dtype);
    CHECK(is_near(Gamma(big, 1).log_prob(near), -16.6681766645, rtol));
    CHECK(is_near(Gamma(big, 1).entropy(), 16.6681765055, rtol));
    CHECK(is_near(kl_divergence(Gamma(big, 1), Gamma(near, 1)), 0.499999960264, 10 * rtol));
    CHECK(is_near(Poisson(big).log_prob(near), -16.668176585, rtol));
    CHECK(is_near(kl_divergence(Poisson(big), Poisson(near)), 0.499999920527, 10 * rtol));
    CHECK(is_near(Beta(big, big).log_prob(0.5), 15.37002021, rtol));
    CHECK(is_near(Beta(big, 2).entropy(), -28.9212602797, rtol));
    CHECK(is_near(Poisson(of({0, 0.5, 50, 51}, dtype)).entropy(),
                  {0, 0.927637467496, 3.37326626117, 3.38320092758}, rtol));
    CHECK(is_near(Normal(0, 1).icdf(of({0, 0x1p-100, 0x1p-10, 1}, dtype)),
                  {-inf, -11.484540435, -3.0972690782, inf}, rtol));
  }
  CHECK(is_near(Normal(0, 1).cdf(of({-30})), 4.90671392715e-198));
}

TEST_CASE("draws with extreme parameters stay in the support and keep their spread") {
  Generator generator(8);
  const Tensor tiny = of({1e-30, 3e-30}, float32).requires_grad_();
  for (const Distribution& d :
       std::vector<Distribution>{Gamma(tiny, 1), Beta(tiny, tiny[0]), Dirichlet(tiny)}) {
    const Tensor x = d.rsample({2000}, generator);
    CHECK((is_finite(d.log_prob(x)) && averages(x, d.mean())));
    CHECK(is_finite(grad(x.sum(), {tiny})[0]));
  }
  const Tensor huge = of({1e3, 1e9, 1e18});
  for (const Distribution& d :
       std::vector<Distribution>{Gamma(huge, 1), Beta(huge, 2 * huge), Poisson(huge)}) {
    const Tensor z = (d.sample({4000}, generator) - d.mean()) / d.stddev();
    CHECK((averages(z, of(0)) && averages(square(z), of(1))));
  }
}

TEST_CASE("bad parameters and values are errors that name them") {
  const Tensor two = of({0.5, 0.5});
  const Tensor skewed = of({{2, 1}, {0, 2}});
#define REFUSED(call, words) \
  {                          \
    [&] { call; }, words     \
  }
  const std::pair<std::function<void()>, const char*> cases[] = {
      REFUSED(Normal(0, of({1, -0.1}, float32)), "Normal: scale is -0.1 at [1]"),
      REFUSED(Normal(NAN, 1), "loc is nan"),
      REFUSED(Normal(Tensor(), 1), "undefined"),
      REFUSED(Normal(0, 1).log_prob(of({0, NAN})), "the value is nan at [1]"),
      REFUSED(Normal(two, 1).log_prob(of({1, 2, 3})), "[3]"),
      REFUSED(Normal(0, 1).icdf(1.5), "the probability is 1.5"),
      REFUSED(Normal(0, 1).sample({-1}), "[-1]"),
      REFUSED(Uniform(3, 1), "high - low is -2"),
      REFUSED(Uniform(0, of({3, 1})).log_prob(2), "the value is 2 at [1]"),
      REFUSED(Bernoulli({.probs = 0.5, .logits = 0}), "exactly one"),
      REFUSED(Bernoulli(0.5).log_prob(0.5), "must be 0 or 1"),
      REFUSED(Categorical(of({0, 0})), "the sum of the probabilities is 0"),
      REFUSED(Categorical({.logits = of({-inf, -inf})}), "the highest logit is -inf"),
      REFUSED(Categorical(of(1)), "1 or more axes"),
      REFUSED(Categorical{two}.log_prob(2), "a whole number from 0 to 1"),
      REFUSED(Poisson(1).log_prob(1.5), "the value is 1.5"),
      REFUSED(Gamma(1, 1).cdf(1), "Gamma has none"),
      REFUSED(Dirichlet{two}.log_prob(two / 2), "the sum of the value is 0.5"),
      REFUSED(Dirichlet{two}.log_prob(of({1})), "must end in [2]"),
      REFUSED(MultivariateNormal(two, skewed), "covariance_matrix is 1 at [0, 1]"),
      REFUSED(MultivariateNormal(two, {.scale_tril = skewed}), "0 above the diagonal"),
      REFUSED(MultivariateNormal(two, of({{1, 2}, {2, 1}})), "positive"),
      REFUSED(MultivariateNormal(two, of({{1}})), "must be 2"),
      REFUSED(kl_divergence(Normal(0, 1), Gamma(1, 1)), "p is a Normal and q a Gamma"),
      REFUSED(kl_divergence(Categorical(two), Categorical(of({1}))), "2 classes and q has 1")};
  for (const auto& each : cases) CHECK_THROWS_WITH_AS(each.first(), Contains(each.second), Error);
}

}  // namespace spool::distributions
