#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <cmath>
#include <limits>
#include <vector>

#include "tests/support/op_table.h"
#include "tests/support/references.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

using Doubles = std::vector<double>;
constexpr double inf = std::numeric_limits<double>::infinity();

/// The distances, and the gradients of a weighted sum of them.
template <class Distances>
std::vector<Tensor> results(const Distances& f, const Tensor& a, const Tensor& b,
                            const Tensor& weights) {
  const Tensor x = a.detach().requires_grad_();
  const Tensor y = b.detach().requires_grad_();
  const Tensor distances = f(x, y);
  const std::vector<Tensor> grads = grad((distances * weights).sum(), {x, y});
  return {distances.detach(), grads[0], grads[1]};
}

void check_against_differences(const Tensor& a, const Tensor& b, double p, double tolerance) {
  const Tensor weights = randint(1, 4, {a.size(-2), b.size(-2)}, {a.dtype(), test_device()});
  const auto found =
      results([p](const Tensor& x, const Tensor& y) { return cdist(x, y, p); }, a, b, weights);
  const auto expected =
      results([p](const Tensor& x,
                  const Tensor& y) { return norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1); },
              a.to(float64), b.to(float64), weights.to(float64));
  for (size_t i = 0; i < found.size(); ++i) {
    CAPTURE(i);
    REQUIRE(found[i].shape() == expected[i].shape());
    CHECK(found[i].dtype() == a.dtype());
    CHECK((found[i] - expected[i]).abs().amax().item<double>() <=
          tolerance * expected[i].abs().amax().item<double>());
  }
}

}  // namespace

TEST_CASE("cdist and its gradients are right on each side of a tile") {
  manual_seed(0);
  const std::pair<Shape, Shape> cases[] = {{{131, 7}, {161, 7}},
                                           {{5, 261}, {33, 261}},
                                           {{2, 1, 9, 3}, {3, 17, 3}},
                                           {{2, 17000}, {3, 17000}}};
  const std::pair<DType, double> tolerances[] = {
      {float64, 1e-12}, {float32, 2e-6}, {bfloat16, 4e-3}};
  for (const auto& [left, right] : cases) {
    for (const auto& [dtype, tolerance] : tolerances) {
      for (const double p : {1.0, 2.0}) {
        const Tensor a = randn(left, {dtype, test_device()});
        const Tensor b = randn(right, {dtype, test_device()}).mT().contiguous().mT();
        INFO(a.shape(), " and ", b.shape(), " in ", a.dtype(), " with p ", p);
        check_against_differences(a, b, p, tolerance);
        check_against_differences(a, a, p, tolerance);
      }
    }
  }
}

TEST_CASE("cdist keeps distances whose squares float32 cannot hold") {
  manual_seed(0);
  for (const double scale : {1e-30, 1e30}) {
    CAPTURE(scale);
    const TensorOptions options = {float32, test_device()};
    check_against_differences(randn({6, 5}, options) * scale, randn({7, 5}, options) * scale, 2,
                              2e-6);
  }
}

TEST_CASE("cdist keeps a NaN to its own point") {
  for (const double p : {1.0, 2.0, double{INFINITY}}) {
    CAPTURE(p);
    Tensor a = ones({3, 200}, {.device = test_device()});
    a[{1, 7}] = NAN;
    const Tensor distances = cdist(a, zeros({5, 200}, {.device = test_device()}), p);
    CHECK(isnan(distances[1]).all().item<bool>());
    CHECK(isnan(distances).sum().item<int64_t>() == 5);
  }
}

OP_ROWS("cdist at random sizes") {
  const auto draw = [](Sampler& sampler) -> Row {
    const Shape batch = sampler.shape(sampler.one_of({0, 0, 1, 2}), sampler.size(1, 12));
    const Shape sides = sampler.shape(3, sampler.elements() / count_of(batch) + 1);
    Sample sample = {sampler.broadcast_from(batch), sampler.broadcast_from(batch)};
    for (const int which : {0, 1}) {
      sample[which].push_back(sides[which]);
      sample[which].push_back(sides[2]);
    }
    const double p = sampler.one_of({2.0, 2.0, 2.0, 1.0, 3.0, 0.0, inf});
    return {.op = [=](const Tensors& x) { return cdist(x[0], x[1], p); },
            .reference = [=](const Arrays& x) { return cdist_reference(x[0], x[1], p); },
            .samples = {sample},
            .dtypes = floating_dtypes,
            .options = format_message("p {}", p)};
  };
  check_drawn_rows(draw, 2);
}

TEST_CASE("cdist") {
  const TensorOptions exact = {.dtype = float64, .device = test_device()};
  const Tensor a = tensor({{0, 0}, {3, 4}}, exact).requires_grad_();
  const Tensor b = tensor({{0, 0}, {6, 8}, {3, 0}}, exact);
  CHECK(cdist(a, b).to_vector<double>() == Doubles{0, 10, 3, 5, 5, 4});
  CHECK(cdist(a, b, 1).to_vector<double>() == Doubles{0, 14, 3, 7, 7, 4});
  CHECK(cdist(a, b, inf).to_vector<double>() == Doubles{0, 8, 3, 4, 4, 4});
  CHECK(cdist(a, b, 0).to_vector<double>() == Doubles{0, 2, 1, 2, 2, 1});
  // Two points that coincide add nothing to the gradient.
  CHECK(allclose(grad(cdist(a, b).sum(), {a})[0], tensor({{-1.6, -0.8}, {0, 1}}, exact)));
  CHECK(cdist(a.to(float16), b.to(float16)).dtype() == float16);

  // Enough rows for several parts, and batches that broadcast.
  const Tensor many = randn({2, 1, 301, 9}, exact);
  const Tensor others = randn({3, 40, 9}, exact);
  CHECK(allclose(cdist(many, others), norm(many.unsqueeze(-2) - others.unsqueeze(-3), 2, -1)));

  CHECK(cdist(ones({0, 2}), ones({3, 2})).shape() == Shape{0, 3});
  CHECK(equal(cdist(ones({2, 0}), ones({3, 0}), inf), zeros({2, 3})));
  CHECK_THROWS_WITH(cdist(ones({2, 1}), ones({2, 3})), Contains("[2, 1] and [2, 3]"));
  CHECK_THROWS_WITH(cdist(a, b, -1), Contains("p is -1"));
}
