// The ops of tests/fixtures/groups/linalg.py.

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::linalg;
using namespace spool::test;

namespace {

Tensor rebuilt(const Tensor& left, const Tensor& values, const Tensor& right) {
  return matmul(left * (values * values).unsqueeze(-2), right);
}

/// Stands for a shape among the results.
Tensor of_shape(const Shape& shape) { return zeros(shape, {float32, test_device()}); }

Tensors svd_of(const Arguments& a) {
  const SvdResult y = svd(X, {.full_matrices = B(1)});
  const int64_t k = y.S.size(-1);
  return {y.S, rebuilt(y.U.narrow(-1, 0, k), y.S, y.Vh.narrow(-2, 0, k)),
          of_shape({y.U.size(-1), y.Vh.size(-2)})};
}

Tensor rebuilt(const EigResult& y) {
  return rebuilt(y.eigenvectors, y.eigenvalues, y.eigenvectors.mH());
}

Tensors qr_of(const Arguments& a) {
  const QrResult y = qr(X);
  return {y.Q, y.R,
          of_shape(qr(X, a[1].word == "complete" ? QrMode::complete : QrMode::r).R.shape())};
}

template <class Pair>
Tensors both(const Pair& pair) {
  const auto& [first, second] = pair;
  return {first, second};
}

Uplo uplo(const Argument& letter) { return letter.word == "U" ? Uplo::upper : Uplo::lower; }
MatrixNorm named(const Argument& ord) {
  return ord.word == "nuc" ? MatrixNorm::nuc : MatrixNorm::fro;
}
RankOptions tolerances(const Arguments& a) {
  return {a[1].optional_real().value_or(0), a[2].optional_real(), B(3)};
}

// clang-format off
constexpr Replay replays[] = {
  OP(solve, solve(X, T(1)))
  OP(solve_triangular, solve_triangular(X, T(1), {B(2), B(3), B(4)}))
  OP(cholesky, cholesky(X, B(1)))
  CALL(cholesky_solve, X, T(1), B(2))
  OP(lu_factor, both(lu_factor(X)))
  OP(lu_solve, lu_solve(X, T(1), T(2), B(3), B(4)))
  OP(inv, inv(X)) OP(det, det(X)) OP(slogdet, both(slogdet(X)))
  OP(qr, qr_of(a)) OP(svd, svd_of(a)) OP(svdvals, svdvals(X))
  OP(eigh, Tensors{eigh(X, uplo(a[1])).eigenvalues, rebuilt(eigh(X, uplo(a[1])))})
  OP(eigvalsh, eigvalsh(X, uplo(a[1])))
  OP(eig, rebuilt(eig(X))) OP(eigvals, eigvals(X).exp().sum(-1))
  OP(lstsq, Tensors{lstsq(X, T(1)).solution, lstsq(X, T(1)).rank})
  OP(pinv, pinv(X, tolerances(a))) OP(matrix_rank, matrix_rank(X, tolerances(a)))
  OP(matrix_power, matrix_power(X, I(1))) OP(matrix_exp, matrix_exp(X))
  OP(matrix_norm, a[1].word.empty() ? matrix_norm(X, R(1), S(2), B(3))
                                    : matrix_norm(X, named(a[1]), S(2), B(3)))
  OP(cond, a[1].word.empty() ? linalg::cond(X, R(1)) : linalg::cond(X, named(a[1])))
  OP(cross, cross(X, T(1), I(2)))
  CALL(kron, X, T(1)) CALL(diag_embed, X, I(1), I(2), I(3))
  CALL(cov, X, {R(1), T(2), T(3)}) CALL(corrcoef, X)
};
// clang-format on

}  // namespace

TEST_CASE("linalg gives PyTorch's answers") { check_fixtures("linalg", replays); }
