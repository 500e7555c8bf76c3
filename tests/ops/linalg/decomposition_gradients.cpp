#include <vector>

#include "tests/ops/linalg/matrices.h"

using namespace spool;
using namespace spool::linalg;
using namespace spool::test;

namespace {

Tensor hermitian(const Tensor& A) { return A + A.mH(); }
Tensor gram(const Tensor& A) { return matmul(A, A.mH()); }
Tensor joined(const Tensor& a, const Tensor& b) { return cat({a.flatten(), b.flatten()}); }

/// Compares the first and second derivatives with finite differences along one random direction,
/// which is as cheap at any size.
bool has_derivatives(const FunctionOfOne& f, const Tensor& at) {
  const auto inner = [](const Tensor& a, const Tensor& b) { return (a.conj() * b).real().sum(); };
  const Tensor x = at.detach().requires_grad_();
  const Tensor y = f(x);
  const Tensor weights = random_matrices(y.shape(), y.dtype());
  const Tensor direction = random_matrices(x.shape(), x.dtype());
  // The square makes the gradient that reaches the op depend on x too.
  const auto loss = [&](const Tensor& result) { return inner(weights + result / 4, result); };
  const Tensor first = grad(loss(y), {x}, {.create_graph = true})[0];
  const Tensor second = grad(inner(first, direction), {x})[0];

  constexpr double step = 1e-6;
  std::vector<Tensor> losses;
  std::vector<Tensor> gradients;
  for (const double distance : {step, -step}) {
    const Tensor moved = (at + distance * direction).detach().requires_grad_();
    losses.push_back(loss(f(moved)));
    gradients.push_back(grad(losses.back(), {moved})[0]);
  }
  constexpr double ulps = 1e11;
  return is_near(inner(first, direction), (losses[0] - losses[1]) / (2 * step), ulps) &&
         is_near(second, (gradients[0] - gradients[1]) / (2 * step), ulps);
}

Tensor gradient_at(const Tensor& at, const FunctionOfOne& f) { return vjp(f, at).product; }

struct Function {
  const char* name;
  Tensor (*call)(const Tensor&);
};
#define FUNCTION(...) {#__VA_ARGS__, [](const Tensor& A) { return __VA_ARGS__; }},

// These depend on no choice of sign, phase or basis.

Tensor through_svd(const Tensor& A, bool is_full) {
  const SvdResult parts = svd(A, {.full_matrices = is_full});
  const Tensor top = matmul(parts.U.narrow(-1, 0, 2), parts.Vh.narrow(-2, 0, 2));
  const auto rest = [](const Tensor& Q) { return gram(Q.narrow(-1, 2, Q.size(-1) - 2)); };
  return joined(joined(top, parts.S), joined(rest(parts.U), rest(parts.Vh.mH())));
}

Tensor through_qr(const Tensor& A, QrMode mode) {
  const QrResult parts = qr(A, mode);
  return joined(joined(parts.Q.narrow(-1, 0, 2), parts.R),
                gram(parts.Q.narrow(-1, 2, parts.Q.size(-1) - 2)));
}

Tensor through_pairs(const EigResult& pairs) {
  const Tensor& V = pairs.eigenvectors;
  return matmul(V * pairs.eigenvalues.exp().unsqueeze(-2), V.mH());
}

Tensor through_lu(const Tensor& A, bool left, bool adjoint) {
  const LuFactorResult lu = lu_factor(A);
  return lu_solve(lu.LU, lu.pivots, A.exp(), left, adjoint);
}

Tensor of_rank_two(const Tensor& A) { return matmul(A.narrow(-1, 0, 2), A.narrow(-2, 0, 2)); }

// clang-format off
constexpr Function of_square[] = {
  FUNCTION(solve(A, A.exp())) FUNCTION(solve(A, A.exp(), false)) FUNCTION(solve(A[0], A.exp()))
  FUNCTION(solve_triangular(A.roll(-1, -2), A.exp(), {.upper = true}))
  FUNCTION(solve_triangular(A, A.exp(), {.upper = false, .left = false, .unitriangular = true}))
  FUNCTION(cholesky(gram(A))) FUNCTION(cholesky(gram(A), true))
  FUNCTION(spool::cholesky_solve(A.exp(), A.roll(-1, -2)))
  FUNCTION(through_lu(A, true, false)) FUNCTION(through_lu(A, true, true))
  FUNCTION(inv(A)) FUNCTION(det(A)) FUNCTION(slogdet(A).sign + slogdet(A).logabsdet)
  FUNCTION(through_pairs(eigh(hermitian(A)))) FUNCTION(eigvalsh(hermitian(A), Uplo::upper))
  FUNCTION(through_pairs(eig(A))) FUNCTION(eigvals(A).abs().sum(-1))
  FUNCTION(matrix_power(A, -3)) FUNCTION(matrix_exp(A * 3)) FUNCTION(linalg::cond(A, 1))
  FUNCTION(pinv(gram(A.narrow(-1, 0, 2)), {.rtol = 1e-10, .hermitian = true}))};
constexpr Function of_any[] = {
  FUNCTION(lu_factor(A).LU) FUNCTION(qr(A, QrMode::r).R)
  FUNCTION(through_qr(A, QrMode::reduced)) FUNCTION(through_qr(A, QrMode::complete))
  FUNCTION(through_svd(A, false)) FUNCTION(through_svd(A, true))
  FUNCTION(pinv(A)) FUNCTION(pinv(of_rank_two(A), {.rtol = 1e-10})) FUNCTION(pinv(A, {.rtol = 0.7}))
  FUNCTION(lstsq(A, A.exp()).solution) FUNCTION(lstsq(of_rank_two(A), A, 1e-10).solution)
  FUNCTION(matrix_norm(A, MatrixNorm::nuc)) FUNCTION(linalg::cond(A))
  FUNCTION(spool::corrcoef(A[0])) FUNCTION(diag_embed(A, 1, 0, 2))};
// clang-format on

}  // namespace

TEST_CASE("linalg's first and second derivatives are those of finite differences") {
  manual_seed(19);
  for (const DType dtype : {float64, complex128}) {
    for (const Shape& shape : {Shape{2, 4, 4}, Shape{1, 18, 18}, Shape{2, 5, 3}, Shape{1, 3, 6}}) {
      INFO(dtype, shape);
      const Tensor A = random_matrices(shape, dtype);
      for (const Function& f : of_any)
        CHECK_MESSAGE(has_derivatives(f.call, A), std::string(f.name));
      if (shape[1] != shape[2]) continue;
      const Tensor B = well_conditioned(shape, dtype);
      for (const Function& f : of_square) {
        CHECK_MESSAGE(has_derivatives(f.call, B), std::string(f.name));
      }
    }
  }
}

TEST_CASE("det has its derivatives at a singular matrix") {
  const FunctionOfOne shifted = [](const Tensor& A) { return det(A) + A.sum(); };
  for (const DType dtype : {float64, complex128}) {
    const Tensor G = random_matrices({4, 4}, dtype);
    for (const int64_t rank : {3, 2, 0}) {
      INFO(dtype, " of rank ", rank);
      CHECK(has_derivatives(shifted, matmul(G.narrow(1, 0, rank), G.narrow(0, 0, rank))));
    }
  }
  CHECK(has_derivatives(shifted, diag(matrix_of({1, 1, 0}))));
  CHECK(is_near(gradient_at(matrix_of({{1, 2}, {2, 4}}), det), matrix_of({{4, -2}, {-2, 1}})));
}

TEST_CASE("repeated values give the gradient where it is determined, and otherwise an error") {
  const Tensor I = identity(3);
  const auto nuclear = [](const Tensor& A) { return matrix_norm(A, MatrixNorm::nuc); };
  CHECK(is_near(gradient_at(I, nuclear), I));
  // The gradient is the nearest rotation, which follows the antisymmetric part of a change.
  const Tensor change = random_matrices({3, 3});
  CHECK(is_near(hvp(nuclear, I, change).product, (change - change.mT()) / 2));
  CHECK(is_near(gradient_at(I, [](const Tensor& A) { return eigvalsh(A).square().sum(); }), 2 * I));
  CHECK(is_near(gradient_at(I, [](const Tensor& A) { return eigvals(A).real().sum(); }), I));
  CHECK(is_near(gradient_at(I, [](const Tensor& A) { return svd(A).S.sum(); }), I));

  const Tensor Q = qr(random_matrices({3, 3})).Q;
  const auto plane = [](const Tensor& A) {
    return gram(eigh(hermitian(A)).eigenvectors.narrow(1, 0, 2));
  };
  const Tensor twice = diag(matrix_of({1, 1, 3}));
  CHECK(gradcheck(plane, twice.clone().requires_grad_()));
  CHECK(gradcheck(plane, matmul(Q, matmul(twice, Q.mT())).requires_grad_()));

  const auto one_vector = [](const Tensor& A) { return eigh(A).eigenvectors.select(1, 0).sum(); };
  CHECK(refuses([&] { gradient_at(twice, one_vector); }, "not unique"));
  const auto exponential = [](const Tensor& A) { return through_pairs(eigh(A)).sum(); };
  CHECK(refuses([&] { gradient_at(twice, exponential); }, "repeated or zero"));
  const auto triangle = [](const Tensor& A) { return qr(A).R.sum(); };
  CHECK(refuses([&] { gradient_at(twice - I, triangle); }, "not independent"));
}

TEST_CASE("a function of a matrix through its vectors has its gradient at close and equal values") {
  manual_seed(19);
  for (const DType dtype : {float32, float64, complex64}) {
    for (const int64_t n : {12, 40}) {
      INFO(dtype, " with ", n, " rows");
      const Tensor weights = random_matrices({n, n}, dtype);
      const auto agree = [&](const Tensor& at, const FunctionOfOne& f, const FunctionOfOne& plain) {
        const auto gradient = [&](const FunctionOfOne& each) {
          return gradient_at(at,
                             [&](const Tensor& A) { return (each(A) * weights).real().mean(); });
        };
        return is_near(gradient(f), gradient(plain), 1000);
      };
      const auto exponential = [](const Tensor& A) { return through_pairs(eigh(hermitian(A))); };
      const auto series = [](const Tensor& A) { return matrix_exp(hermitian(A)); };
      const auto rebuilt = [](const Tensor& A) {
        const SvdResult parts = svd(A);
        return matmul(parts.U * parts.S, parts.Vh);
      };
      // Rounding spreads the values of these over many units in the last place.
      const Tensor Q = qr(random_matrices({n, n}, dtype)).Q;
      const Tensor low_rank = gram(Q.narrow(1, 0, n / 4));
      for (const Tensor& A : {gram(Q), low_rank, identity(n, dtype)}) {
        CHECK(agree(A, exponential, series));
      }
      for (const Tensor& A : {Q, low_rank}) {
        CHECK(agree(A, rebuilt, [](const Tensor& same) { return same * 1; }));
      }
      const auto nearest_rotation = [](const Tensor& A) {
        const SvdResult parts = svd(A);
        return matmul(parts.U, parts.Vh);
      };
      CHECK(agree(Q, nearest_rotation, [](const Tensor& A) { return (A + inv(A).mH()) / 2; }));
    }
  }
}
