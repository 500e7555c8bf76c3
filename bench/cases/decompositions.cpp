// The groups `decompositions`, of one large matrix, and `matrices`, of many small ones. Each case
// returns a result that is unique, though it computes the others too.

#include <cmath>
#include <string>

#include "../harness.h"

#define LINALG(call) EITHER(spool::linalg::call, torch::linalg_##call)
#define FIELD(name, position, call) EITHER((call).name, std::get<position>(call))

namespace bench {
namespace {

using T = const Tensor&;

struct Problem {
  const char* name;
  Tensor (*solve)(T a);
  /// The rows of the large matrix, and of the small ones in turn. 0 leaves a case out.
  int64_t rows;
  Sizes small_rows;
  bool is_symmetric = false;
  table::DType dtype = float32;
};

/// Its eigenvalues lie around 1, so it is well conditioned, and positive definite if symmetric.
Tensor matrices(const Sizes& shape, const Problem& problem) {
  const int64_t n = shape.back();
  const Tensor noise = input(shape, 0.3 / std::sqrt(static_cast<double>(n)));
  const Tensor a = (problem.is_symmetric ? noise + noise.mT() : noise) + placed(lib::eye(n));
  return a.contiguous().to(problem.dtype);
}

/// The gradient of a Gaussian process's loss with respect to its covariance.
Tensor likelihood_gradient(T covariance) {
  const Tensor K = covariance.detach().requires_grad_(true);
  const Tensor y = covariance.narrow(-1, 0, 1);
  const Tensor L = LINALG(cholesky(K));
  const Tensor loss = (y * lib::cholesky_solve(y, L)).sum() / 2 + L.diagonal(0, -2, -1).log().sum();
  return table::gradients(loss, {K}, lib::ones_like(loss))[0];
}

Tensor triangular_solution(T a) {
  return EITHER(spool::linalg::solve_triangular(a, a.mT(), {.upper = false}),
                torch::linalg_solve_triangular(a, a.mT(), false));
}

Tensor least_squares(T a) {
  const Tensor tall = a.narrow(-1, 0, (a.size(-1) + 1) / 2);
  return FIELD(solution, 0, LINALG(lstsq(tall, a.narrow(-1, 0, 2))));
}

Tensor singular_values(T a) {
  return EITHER(spool::linalg::svd(a).S, std::get<1>(torch::linalg_svd(a)));
}

bool add_cases() {
  const Problem problems[] = {
      {"cholesky", [](T a) { return LINALG(cholesky(a)); }, 2000, {3, 8}, true},
      {"cholesky float64", [](T a) { return LINALG(cholesky(a)); }, 1000, {}, true, float64},
      {"Gaussian process gradient float64", likelihood_gradient, 1000, {}, true, float64},
      {"solve", [](T a) { return LINALG(solve(a, a.narrow(-1, 0, 1) + 1)); }, 1500, {3, 8}},
      {"solve_triangular", triangular_solution, 1000, {5}},
      {"inv", [](T a) { return LINALG(inv(a)); }, 1000, {4, 8}},
      {"det", [](T a) { return LINALG(det(a)); }, 0, {3, 6}},
      {"qr", [](T a) { return FIELD(Q, 0, LINALG(qr(a))); }, 1000, {3, 7}},
      {"lstsq", least_squares, 1000, {8}},
      {"eigh", [](T a) { return FIELD(eigenvalues, 0, LINALG(eigh(a))); }, 700, {3, 6}, true},
      {"svd", singular_values, 500, {3, 5}},
      {"eigvals", [](T a) { return LINALG(eigvals(a)).abs().sum(-1); }, 500, {4}},
      {"matrix_exp", [](T a) { return LINALG(matrix_exp(a)); }, 500, {4}}};
  for (const Problem& problem : problems) {
    const auto add = [&](const std::string& name, const Sizes& shape) {
      add_case_of_many(name, [problem, shape] {
        return [solve = problem.solve, a = matrices(scaled(shape), problem)] {
          return Tensors{solve(a)};
        };
      });
    };
    const auto title = [&](int64_t rows) {
      return std::string(problem.name) + ' ' + std::to_string(rows);
    };
    const int64_t n = problem.rows;
    if (n > 0) add("decompositions/" + title(n), {n, n});
    for (const int64_t rows : problem.small_rows)
      add("matrices/" + title(rows), {10000, rows, rows});
  }
  return true;
}

[[maybe_unused]] const bool are_added = add_cases();

}  // namespace
}  // namespace bench
