#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <vector>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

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
