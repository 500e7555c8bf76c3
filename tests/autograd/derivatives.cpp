#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/support/array.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

Line values_of(const Tensor& x) { return x.to_vector<double>(); }
Tensor point(const Line& values) { return tensor(values); }

/// (x0 x1, x1 x1, x0)
Tensor products(const Tensor& x) { return stack({x[0] * x[1], x[1] * x[1], x[0]}); }
/// x0^2 x1
Tensor cubic(const Tensor& x) { return x[0] * x[0] * x[1]; }
/// The sum of a a b, where the third input is not used.
Tensor of_three(const Tensors& x) { return (x[0] * x[0] * x[1]).sum(); }

/// A user's op, x^3, with its rule given as a function of the gradient and x.
template <class Rule>
FunctionOfOne cube_with(Rule rule) {
  return [=](const Tensor& x) { return record("cube", pow(x.detach(), 3), {x}, saved(x), rule); };
}

}  // namespace

TEST_CASE("vjp, jvp and jacobian") {
  const Tensor x = point({2, 3});
  const auto [value, product] = vjp(products, x, point({1, 10, 100}));
  CHECK(values_of(value) == Line{6, 9, 2});
  CHECK(values_of(product) == Line{103, 62});
  CHECK(values_of(vjp(cubic, x).product) == Line{12, 4});
  CHECK(values_of(jvp(products, x, point({1, 10})).product) == Line{23, 60, 1});
  const Tensor matrix = jacobian(products, x);
  CHECK(matrix.shape() == Shape{3, 2});
  CHECK(values_of(matrix) == Line{3, 2, 0, 6, 1, 0});
  CHECK(!(x.requires_grad() || value.requires_grad() || matrix.requires_grad()));
}

TEST_CASE("hvp and hessian") {
  const Tensor x = point({2, 3});
  CHECK(values_of(hessian(cubic, x)) == Line{6, 4, 4, 0});
  CHECK(values_of(hvp(cubic, x, point({1, 10})).product) == Line{46, 4});
  CHECK(values_of(hessian([](const Tensor& v) { return v.sum(); }, x)) == Line(4, 0));
}

TEST_CASE("derivatives of a function of several tensors") {
  const Tensors x = {point({2, 3}), point({5}), point({7})};
  const Tensors blocks = jacobian(of_three, x);
  CHECK(values_of(blocks[0]) == Line{20, 30});
  CHECK(values_of(blocks[1]) == Line{13});
  CHECK(values_of(blocks[2]) == Line{0});
  const Tensors v = {point({1, 0}), point({1}), point({1})};
  CHECK(jvp(of_three, x, v).product.item<double>() == 33);
  CHECK(values_of(hvp(of_three, x, v).products[0]) == Line{14, 6});
  const std::vector<Tensors> second = hessian(of_three, x);
  CHECK(second[0][1].shape() == Shape{2, 1});
  CHECK(values_of(second[0][1]) == Line{4, 6});
  CHECK(values_of(second[2][0]) == Line{0, 0});
}

TEST_CASE("a tensor given twice, or captured, counts as separate inputs") {
  const Tensor x = point({3}).requires_grad_();
  for (const bool create_graph : {false, true}) {
    const auto f = [&](const Tensors& v) { return v[0] * x + 10 * v[1]; };
    const Tensors grads = vjp(f, {x, x}, {}, {create_graph}).products;
    CHECK(values_of(cat(grads)) == Line{3, 10});
  }
  CHECK(!x.grad().defined());
}

TEST_CASE("derivatives nest under create_graph, and work under NoGrad") {
  const auto slope = [](const Tensor& x) { return jacobian(cubic, x, {.create_graph = true}); };
  const auto curvature = [](const Tensor& x) { return hessian(cubic, x, {.create_graph = true}); };
  const NoGrad guard;
  CHECK(values_of(jacobian(slope, point({2, 3}))) == Line{6, 4, 4, 0});
  CHECK(values_of(jacobian(curvature, point({2, 3}))) == Line{0, 2, 2, 0, 2, 0, 0, 0});
  CHECK(!is_grad_enabled());
}

TEST_CASE("derivatives of constant and empty functions") {
  const auto constant = [](const Tensor&) { return ones({2}, {float64}); };
  const auto nothing = [](const Tensor& x) { return x[Slice(0, 0)]; };
  CHECK(values_of(jacobian(constant, point({1}))) == Line{0, 0});
  CHECK(values_of(jvp(constant, point({1}), point({1})).product) == Line{0, 0});
  CHECK(jacobian(nothing, point({1, 2})).shape() == Shape{0, 2});
}

TEST_CASE("derivatives say what is wrong") {
  const Tensor x = point({2, 3});
  CHECK_THROWS_WITH_AS(vjp(products, x), Contains("pass a v of that shape"), Error);
  CHECK_THROWS_WITH_AS(jvp(products, x, point({1})), Contains("the input's, [2]"), Error);
  CHECK_THROWS_WITH_AS(hessian(products, x), Contains("must have one element"), Error);
  CHECK_THROWS_WITH_AS(jacobian(products, tensor({2, 3})), Contains("int64"), Error);
  CHECK_THROWS_WITH_AS(gradcheck(products, x), Contains("no input requires grad"), Error);
  CHECK_THROWS_WITH_AS(gradcheck(products, ones({2}).requires_grad_()), Contains("make it float64"),
                       Error);
}

TEST_CASE("gradcheck passes a right rule, and leaves its input as it was") {
  const auto cube = cube_with([](const Tensor& g, const Tensor& x) { return g * 3 * x * x; });
  const Tensor x = point({0.1, -2, 3}).requires_grad_();
  const GradcheckReport report = gradcheck(cube, x);
  CHECK(report);
  CHECK(report.compared == 9);
  CHECK(gradgradcheck(cube, x));
  CHECK(gradcheck(cube, x.expand({2, 3})));
  CHECK(values_of(x) == Line{0.1, -2, 3});
  CHECK(!x.grad().defined());
}

TEST_CASE("gradcheck says where a wrong rule differs") {
  const auto cube = cube_with([](const Tensor& g, const Tensor& x) { return g * 3 * x * abs(x); });
  const Tensor x = point({1, -2, -1}).requires_grad_();
  const GradcheckReport report = gradcheck(cube, x, {.raise_exception = false});
  CHECK(!report);
  CHECK(report.mismatches == 2);
  CHECK_THROWS_WITH_AS(
      gradcheck(cube, x),
      Contains("element [1] of the result by element [1] of input 0: the tape gives -12"), Error);
}

TEST_CASE("gradcheck catches a cut graph, a NaN, and a rule with no second derivative") {
  const Tensor x = point({1, 2}).requires_grad_();
  const GradcheckOptions without_throwing = {.raise_exception = false};
  CHECK(!gradcheck([](const Tensor& v) { return v.detach() * 2; }, x, without_throwing));
  CHECK(!gradcheck([&](const Tensor&) { return x * x.detach(); }, x, without_throwing));
  CHECK(!gradcheck(cube_with([](const Tensor& g, const Tensor&) { return g * NAN; }), x,
                   without_throwing));
  const auto once =
      cube_with([](const Tensor& g, const Tensor& v) { return g * 3 * square(v.detach()); });
  CHECK(gradcheck(once, x, without_throwing));
  CHECK(!gradgradcheck(once, x, without_throwing));
}
