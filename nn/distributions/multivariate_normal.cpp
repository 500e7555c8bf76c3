// MultivariateNormal. Its parameters are the mean and the lower Cholesky factor of the covariance.

#include <spool/nn/distributions/formulas.h>
#include <spool/ops/autocast.h>
#include <spool/ops/linalg/linalg.h>
#include <spool/ops/linalg/products.h>

namespace spool::distributions {

using namespace detail;

namespace {

constexpr const char* name = "MultivariateNormal";

/// No gradient goes above the diagonal, so a factor that is trained stays triangular.
Tensor factor_of(const Parameters& p) { return p[1].tril(); }

Tensor multiplied(const Tensor& a, const Tensor& b) {
  const Autocast no_autocast(std::nullopt);
  return matmul(a, b);
}

Tensor solved(const Tensor& factor, const Tensor& columns) {
  return linalg::solve_triangular(factor, columns, {.upper = false});
}

Tensor identity_like(const Tensor& matrix) { return eye(matrix.size(-1), matrix.options()); }

/// Half of the logarithm of the covariance's determinant.
Tensor log_scale(const Tensor& factor) { return log(factor.diagonal(0, -2, -1)).sum(-1); }

/// Applies `product` to each of `vectors` with its own factor. Vectors that share a factor become
/// the columns of one matrix, so that the factor is not repeated.
Tensor times_vectors(Tensor (*product)(const Tensor&, const Tensor&), const Tensor& factor,
                     const Tensor& vectors) {
  const Shape shape = broadcast_shapes(name, shape_of(vectors), factor.select(-1, 0).shape());
  const int64_t last = shape.size() - 1;
  Dims shared;
  Dims behind;
  Shape own;
  int64_t count = 1;
  for (int64_t axis = 0; axis < last; ++axis) {
    const int64_t in_factor = axis - last + factor.ndim() - 2;
    if (in_factor >= 0 && factor.size(in_factor) != 1) {
      own.push_back(shape[axis]);
    } else {
      behind.insert(0, last - shared.size());
      shared.push_back(axis);
      count *= shape[axis];
    }
  }
  own.push_back(shape[last]);
  Shape matrices = own;
  matrices.push_back(shape[last]);
  own.push_back(count);
  const Tensor moved = vectors.expand(shape).movedim(shared, behind);
  const Tensor columns = product(factor.reshape(matrices), moved.reshape(own));
  return columns.reshape(moved.shape()).movedim(behind, shared);
}

/// The squared Mahalanobis length of each of `vectors`.
Tensor mahalanobis(const Tensor& factor, const Tensor& vectors) {
  return square(times_vectors(solved, factor, vectors)).sum(-1);
}

double dimensions(const Parameters& p) { return static_cast<double>(p[1].size(-1)); }

constexpr Formulas multivariate_formulas = {
    .name = name,
    .check_support = [](const char* op, const Parameters&,
                        const Tensor& value) { check_finite(op, "the value", value); },
    .mean = first_parameter,
    .variance = [](const Parameters& p) { return square(factor_of(p)).sum(-1); },
    .entropy =
        [](const Parameters& p) { return log_scale(p[1]) + dimensions(p) * (1 + log_two_pi) / 2; },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const Tensor noise = randn(draw.shape, draw.generator, p[0].options());
          return (times_vectors(multiplied, factor_of(p), noise) + p[0]).contiguous();
        },
    .log_prob =
        [](const Parameters& p, const Tensor& x) {
          const auto& [loc, factor] = p;
          return (mahalanobis(factor, x - loc) + dimensions(p) * log_two_pi) / -2 -
                 log_scale(factor);
        },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          const Tensor trace = square(solved(q[1], factor_of(p))).sum({-2, -1});
          return (trace + mahalanobis(q[1], q[0] - p[0]) - dimensions(p)) / 2 + log_scale(q[1]) -
                 log_scale(p[1]);
        }};

/// The Cholesky factor of a `matrix` that is symmetric but for rounding.
Tensor checked_cholesky(const char* what, const Tensor& matrix) {
  const Tensor symmetric = (matrix + matrix.mT()) / 2;
  const Tensor scales = sqrt(abs(matrix.detach().diagonal(0, -2, -1)));
  const Tensor skew = abs(matrix.detach() - symmetric.detach());
  check_elements(name, what, matrix, skew <= 1e-3 * scales.unsqueeze(-1) * scales.unsqueeze(-2),
                 "finite, and the same across the diagonal");
  return linalg::cholesky(symmetric);
}

Tensor factor_from_precision(const Tensor& precision) {
  // With both axes reversed, the factor of the inverse is the inverse of the transposed factor.
  const Tensor reversed =
      checked_cholesky("the reversed precision_matrix", precision.flip({-2, -1}));
  return solved(reversed.flip({-2, -1}).mT(), identity_like(precision));
}

void check_factor(const Tensor& factor) {
  check_finite(name, "scale_tril", factor);
  check_elements(name, "scale_tril", factor, factor.triu(1) == 0, "0 above the diagonal");
  check_positive(name, "the diagonal of scale_tril", factor.diagonal(0, -2, -1));
}

DistributionState state_of(const Operand& loc, const Covariance& given) {
  const CalledOp called(name);
  std::vector<Tensor> matrices = {given.covariance_matrix, given.precision_matrix,
                                  given.scale_tril};
  std::erase_if(matrices, [](const Tensor& each) { return !each.defined(); });
  if (matrices.size() != 1) {
    fail("{}: {} of covariance_matrix, precision_matrix and scale_tril are given; give exactly one",
         name, matrices.size());
  }
  const Operand matrix = matrices.front();
  DistributionState state(multivariate_formulas, {&loc, &matrix}, {1, 2});
  auto& [mean, factor] = state.parameters;
  const int64_t n = mean.size(-1);
  if (factor.size(-1) != n || factor.size(-2) != n) {
    fail("{}: loc has shape {} and the matrix {}; its last two sizes must be {}", name,
         shape_of(mean), shape_of(factor), n);
  }
  state.event_shape = n;
  check_finite(name, "loc", mean);
  if (given.scale_tril.defined()) {
    check_factor(factor.detach());
  } else {
    const Tensor wide = factor.to(compute_type(state.dtype));
    factor = given.precision_matrix.defined() ? factor_from_precision(wide)
                                              : checked_cholesky("covariance_matrix", wide);
  }
  return state;
}

Tensor evaluate_matrix(const char* op, const DistributionState& state,
                       Formulas::Statistic formula) {
  return state.evaluate(op, formula, {state.event_shape[0], state.event_shape[0]});
}

}  // namespace

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix)
    : MultivariateNormal(loc, Covariance{.covariance_matrix = covariance_matrix}) {}

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Covariance& given)
    : Distribution(state_of(loc, given)) {}

Tensor MultivariateNormal::loc() const {
  return state().evaluate("loc", first_parameter, event_shape());
}

Tensor MultivariateNormal::covariance_matrix() const {
  return evaluate_matrix("covariance_matrix", state(), [](const Parameters& p) {
    const Tensor factor = factor_of(p);
    return multiplied(factor, factor.mT());
  });
}

Tensor MultivariateNormal::precision_matrix() const {
  return evaluate_matrix("precision_matrix", state(), [](const Parameters& p) {
    const Tensor inverse = solved(p[1], identity_like(p[1]));
    return multiplied(inverse.mT(), inverse);
  });
}

Tensor MultivariateNormal::scale_tril() const {
  return evaluate_matrix("scale_tril", state(), factor_of);
}

}  // namespace spool::distributions
