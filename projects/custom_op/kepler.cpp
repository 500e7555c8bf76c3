#include "kepler.h"

#include <cmath>
#include <string>
#include <vector>

namespace sp = spool;

namespace {

double solve_one(double M, double e) {
  if (!(e >= 0 && e < 1)) {
    throw sp::Error("solve_kepler: e is " + std::to_string(e) + "; it must be in [0, 1)");
  }
  // Bisection: E - e sin E grows with E, and E is within e of M.
  double E = M;
  for (double step = e / 2; step > 1e-18; step /= 2) E += E - e * std::sin(E) < M ? step : -step;
  return E;
}

}  // namespace

sp::Tensor solve_kepler(const sp::Tensor& M, const sp::Tensor& e) {
  if (!sp::is_floating_point(M.dtype()) || !sp::is_floating_point(e.dtype())) {
    throw sp::Error("solve_kepler: the dtypes are " + sp::to_string(M.dtype()) + " and " +
                    sp::to_string(e.dtype()) + "; convert them with to(spool::float32)");
  }

  // The sum has the shape, dtype and device that the result needs.
  const sp::Tensor like = M.detach() + e.detach();
  // to_vector reads any layout, from any device.
  std::vector<double> values = M.expand(like.shape()).to_vector<double>();
  const std::vector<double> eccentricities = e.expand(like.shape()).to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) values[i] = solve_one(values[i], eccentricities[i]);
  const sp::Tensor result =
      sp::tensor(values, {.dtype = like.dtype(), .device = like.device()}).reshape(like.shape());

  // Differentiating the equation gives (1 - e cos E) dE = dM + sin E de. The rule returns a
  // gradient for each input, and spool sums it over any axes that were broadcast.
  const auto rule = [](const sp::Tensor& grad, const sp::Tensor& E,
                       const sp::Tensor& eccentricity) {
    const sp::Tensor grad_M = grad / (1 - eccentricity * sp::cos(E));
    return std::vector{grad_M, grad_M * sp::sin(E)};
  };
  return sp::record("solve_kepler", result, {M, e}, sp::saved(result, e), rule);
}
