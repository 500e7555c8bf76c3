#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <stdexcept>

#include "tests/support/device.h"

using namespace spool;
using namespace spool::optim;
using namespace spool::test;
using doctest::Contains;

namespace {

Tensor leaf(const detail::Literal& values, DType dtype = float64) {
  return tensor(values, {dtype, test_device(), true});
}

Tensor rosenbrock(const Tensor& x) { return square(1 - x[0]) + 100 * square(x[1] - square(x[0])); }

/// `steps` steps on `f`. Returns how many times it was called.
template <class F>
int descend(Optimizer& opt, int steps, const F& f) {
  int calls = 0;
  for (int i = 0; i < steps; ++i) {
    opt.step([&] {
      ++calls;
      opt.zero_grad();
      Tensor loss = f();
      loss.backward();
      return loss;
    });
  }
  return calls;
}

double distance(const Tensor& x, const detail::Literal& expected) {
  return abs(x.detach().to(float64) - leaf(expected)).amax().item<double>();
}

}  // namespace

TEST_CASE("L-BFGS finds the minimum of Rosenbrock's function in few calls") {
  for (const DType dtype : {float32, float64}) {
    for (const int64_t history_size : {3, 100}) {
      const Tensor x = leaf({-1.2, 1.0}, dtype);
      LBFGS opt({x}, {.history_size = history_size});
      CHECK(descend(opt, 3, [&] { return rosenbrock(x); }) < 65);
      CHECK(distance(x, {1, 1}) < 1e-4);
    }
  }
}

TEST_CASE("without a line search, L-BFGS takes PyTorch's steps") {
  const Tensor x = leaf({-1.2, 1.0});
  LBFGS opt({x}, {.lr = 0.5, .max_iter = 4, .history_size = 3, .line_search_fn = LineSearch::none});
  descend(opt, 2, [&] { return rosenbrock(x); });
  CHECK(distance(x, {-1.02380500798, 1.05714621857}) < 1e-10);
}

TEST_CASE("L-BFGS converges at any scale of the loss") {
  for (const double scale : {1e-6, 1e25}) {
    const Tensor x = leaf({3, -2}, float32);
    LBFGS opt({x});
    descend(opt, 5, [&] { return scale * square(x - 1).sum(); });
    CHECK(distance(x, {1, 1}) < 0.05);
  }
}

TEST_CASE("a step returns the first loss, and leaves the gradient of where it ends") {
  const Tensor x = leaf({-1.2, 1.0});
  // It clears no gradient, and runs under NoGrad.
  const auto closure = [&] {
    Tensor loss = rosenbrock(x);
    loss.backward();
    return loss;
  };
  LBFGS opt({x}, {.max_iter = 3});
  SGD plain({x});
  const NoGrad no_grad;
  CHECK(opt.step(closure).item<double>() == doctest::Approx(24.2));
  CHECK(allclose(x.grad(), jacobian(rosenbrock, x)));

  const Tensor expected = x - 1e-3 * x.grad();
  plain.zero_grad();
  plain.step(closure);
  CHECK(allclose(x, expected));
}

TEST_CASE("autocast reaches the closure, and not L-BFGS itself") {
  const Tensor x = leaf({-1.2, 1.0}, float32);
  const Tensor y = leaf({-1.2, 1.0}, float32);
  LBFGS plain({x});
  LBFGS narrow({y});
  descend(plain, 1, [&] { return rosenbrock(x); });
  const Autocast scope(bfloat16);
  descend(narrow, 1, [&] { return autocast_dtype() == bfloat16 ? rosenbrock(y) : y.sum(); });
  CHECK(equal(x, y));
}

TEST_CASE("L-BFGS takes parameters of any dtype and layout, and skips those without a gradient") {
  const Tensor half = leaf({4, 4}, bfloat16);
  const Tensor strided = leaf({{1, 2}, {3, 4}}, float32).detach().t().requires_grad_();
  const Tensor nothing = empty({0}, {float64, test_device(), true});
  const Tensor unused = leaf(5);
  const Tensor z = complex(leaf({1, 2}), leaf({3, 4})).detach().requires_grad_();
  LBFGS opt({half, strided, nothing, unused, z});
  const auto loss = [&](double target) {
    return square(half.to(float32) - 1).sum() + pow(strided - target, 2).sum() * 3 +
           square(real(z) - target).sum() + square(imag(z) + 1).sum();
  };
  descend(opt, 2, [&] { return loss(2); });
  CHECK(distance(half, 1) + distance(strided, 2) + distance(view_as_real(z), {2, -1}) < 0.02);
  CHECK((distance(unused, 5) == 0 && !unused.grad().defined()));

  const Tensor frozen = strided.requires_grad_(false).clone();
  descend(opt, 2, [&] { return loss(7); });
  CHECK((equal(strided, frozen) && distance(real(z), 7) < 0.02));
}

TEST_CASE("L-BFGS backs away from a loss that is not finite") {
  for (const LineSearch search : {LineSearch::none, LineSearch::strong_wolfe}) {
    const Tensor x = leaf({0.5});
    LBFGS opt({x}, {.line_search_fn = search});
    descend(opt, 3, [&] { return (100 * x - log(x)).sum(); });
    CHECK(distance(x, 0.01) < 1e-5);

    const Tensor before = x.detach().clone();
    int calls = 0;
    descend(opt, 1, [&] { return x.sum() * (++calls > 1 ? NAN : 1); });
    CHECK((calls > 1 && equal(x, before)));
    CHECK_THROWS_WITH(descend(opt, 1, [&] { return log(-x).sum(); }), Contains("before any move"));
    CHECK(equal(x, before));
  }
}

TEST_CASE("a closure that throws leaves the last finished iteration") {
  const Tensor x = leaf({-1.2, 1.0});
  const Tensor y = leaf({-1.2, 1.0});
  LBFGS whole({x}, {.max_iter = 5, .max_eval = 100});
  LBFGS stopped({y});
  int left = descend(whole, 1, [&] { return rosenbrock(x); });
  const auto failing = [&] { return left-- > 0 ? rosenbrock(y) : throw std::range_error("stop"); };
  CHECK_THROWS_AS(descend(stopped, 1, failing), std::range_error);
  CHECK((equal(x, y) && equal(x.grad(), y.grad())));
}

TEST_CASE("with an L1 penalty, L-BFGS meets the lasso's conditions with exact zeros") {
  Generator generator(1);
  const TensorOptions wide = {float64, test_device()};
  const Tensor X = randn({30, 12}, generator, wide) + randn({30, 1}, generator, wide);
  const Tensor y = 2 * X.select(1, 0) - X.select(1, 1) + 5 + randn({30}, generator, wide);
  const Tensor w = ones({12}, wide).requires_grad_();
  const Tensor b = leaf(0);
  LBFGS saved({w, b}, {.tolerance_change = 0});
  CHECK_THROWS_WITH(saved.set_l1_penalty({leaf(-1), {}}), Contains("strength is -1"));
  CHECK_THROWS_WITH(saved.set_l1_penalty({y, {}}), Contains("shape [30]"));
  saved.set_l1_penalty({leaf(15), {}});
  LBFGS opt({w, b});
  opt.load_state_dict(saved.state_dict());
  descend(opt, 3, [&] { return square(matmul(X, w) + b - y).sum(); });
  CHECK(distance(where(w == 0, relu(abs(w.grad()) - 15), w.grad() + 15 * sign(w)), 0) < 1e-4);
  CHECK(distance(b.grad(), 0) < 1e-4);
  CHECK(count_nonzero(w).item<int>() < 8);
}

TEST_CASE("L-BFGS resumes exactly") {
  for (const DType dtype : {float32, float64}) {
    const Tensor x = leaf({-1.2, 1.0}, dtype);
    LBFGS opt({x}, {.max_iter = 5, .history_size = 4});
    descend(opt, 2, [&] { return rosenbrock(x); });
    const TensorMap state = opt.state_dict();
    const Tensor y = x.detach().clone().requires_grad_();
    descend(opt, 2, [&] { return rosenbrock(x); });

    LBFGS resumed({y});
    TensorMap damaged = state;
    damaged.erase("history.3.move");
    CHECK_THROWS_WITH(resumed.load_state_dict(damaged), Contains("history.3.move"));
    CHECK_THROWS_WITH(resumed.load_state_dict(SGD({y}).state_dict()), Contains("same kind"));
    CHECK(resumed.options().max_iter == 20);
    Optimizer& any = resumed;
    any.load_state_dict(deserialize(serialize(state)));
    descend(resumed, 2, [&] { return rosenbrock(y); });
    CHECK((equal(x, y) && resumed.options().max_iter == 5));
  }
}

TEST_CASE("L-BFGS follows a schedule, and refuses misuse") {
  const Tensor x = leaf({1, 2});
  LBFGS opt({x});
  ExponentialLR schedule(opt, 0.5);
  schedule.step();
  CHECK(opt.options().lr == 0.5);

  CHECK_THROWS_WITH(opt.step(), Contains("pass a closure"));
  CHECK_THROWS_WITH(opt.step([&] { return x.sum(); }), Contains("call backward()"));
  CHECK_THROWS_WITH(opt.step([&] { return x * 2; }), Contains("float64 [2]"));
  CHECK_THROWS_WITH(LBFGS({x}, {.lr = -1}), Contains("lr is -1"));
  CHECK_THROWS_WITH(LBFGS({x}, {.max_eval = 0}), Contains("max_eval is 0"));
  CHECK_THROWS_WITH(LBFGS({x}, {.history_size = 0}), Contains("history_size is 0"));
  CHECK_THROWS_WITH(LBFGS({x, x}), Contains("listed twice"));
}
