// Ops that decide a matrix's rank.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/dense/support.h>
#include <spool/runtime/nan_guard.h>

#include <algorithm>
#include <cmath>

namespace spool {

using namespace detail;
using linalg::RankOptions;
using linalg::Uplo;

namespace {

/// The size of rounding errors, relative to the largest singular value. The usual bound is epsilon
/// times the longer side, but for 100,000 rows of float32 that would discard all below 1%. Errors
/// in long sums grow as the square root.
double rounding_tolerance(const Tensor& A) {
  const auto longer = static_cast<double>(std::max(A.size(-2), A.size(-1)));
  return epsilon_of(A.dtype()) * std::min(longer, 10 * std::sqrt(longer));
}

double relative_tolerance(const Tensor& A, const RankOptions& options) {
  return options.rtol.value_or(options.atol > 0 ? 0 : rounding_tolerance(A));
}

void check_arguments(const char* op, const Tensor& A, const RankOptions& options) {
  (options.hermitian ? check_square : check_matrices)(op, A);
  for (const double tolerance : {options.atol, options.rtol.value_or(0)}) {
    if (!(tolerance >= 0)) fail("{}: a tolerance is {}; it must be 0 or more", op, tolerance);
  }
}

/// Which of A's singular values or eigenvalues do not count as 0.
Tensor is_kept(const Tensor& values, const Tensor& A, const RankOptions& options) {
  const Tensor size = abs(detach(values));
  if (size.numel() == 0) return size > 0;
  return size > maximum(relative_tolerance(A, options) * amax(size, -1, true), options.atol);
}

/// The matrix that the lower triangle of A stands for, with the gradient of A itself.
Tensor as_hermitian(const Tensor& A) {
  return record("pinv", hermitian_from_lower(detach(A)), {A}, saved(),
                [](const Tensor& grad) { return grad; });
}

/// Golub and Pereyra's derivative at constant rank. No product is larger than A.
Tensor pinv_gradient(const Tensor& grad, const Tensor& A, const Tensor& P) {
  if (A.size(-2) > A.size(-1)) return mT(pinv_gradient(mT(grad), mT(A), mT(P)));
  const Tensor adjoint = P.mH();
  const Tensor K = matmul(grad.mH(), P);
  const Tensor across = matmul(K, adjoint);
  return across - matmul(matmul(A, P), across) - matmul(K.mH(), adjoint) +
         matmul(matmul(adjoint, P), grad.mH() - matmul(K, A));
}

struct Pseudoinverse {
  Tensor matrix;
  Tensor values;
  Tensor kept;
};

Pseudoinverse invert_values(const Tensor& A, const RankOptions& options) {
  linalg::SvdResult parts;
  if (options.hermitian) {
    const linalg::EigResult pairs = linalg::eigh(A);
    parts = {pairs.eigenvectors, pairs.eigenvalues, pairs.eigenvectors.mH()};
  } else {
    parts = linalg::svd(A, {.full_matrices = false});
  }
  const Tensor kept = is_kept(parts.S, A, options);
  const Tensor inverses = where(kept, 1 / where(kept, parts.S, 1), 0);
  return {matmul(parts.Vh.mH() * unsqueeze(inverses, -2), parts.U.mH()), parts.S, kept};
}

Pseudoinverse pseudoinverse(const Tensor& A, const RankOptions& options) {
  Pseudoinverse result = invert_values(detach(A), options);
  if (!is_recording({A})) return result;
  // If more than rounding errors was discarded, the rank is not constant, and how the singular
  // vectors turn matters.
  if (any_of(is_kept(result.values, A, {}) & ~result.kept)) return invert_values(A, options);
  const Tensor whole = options.hermitian ? as_hermitian(A) : A;
  result.matrix =
      record("pinv", result.matrix, {whole}, saved(whole, result.matrix), &pinv_gradient);
  return result;
}

/// Solves by QR, which is several times as fast as the SVD. The result is undefined unless every
/// matrix certainly has full rank.
Tensor solve_full_rank(const Tensor& A, const Tensor& B, double tolerance) {
  const bool is_tall = A.size(-2) >= A.size(-1);
  const linalg::QrResult parts = linalg::qr(is_tall ? A : A.mH());
  {
    // Frobenius norms bound the condition number from above.
    const NanGuardPause pause;
    const Tensor R = detach(parts.R);
    const Tensor inverse = substitute(R, identity_like(R), Uplo::upper);
    if (any_of(~(linalg::matrix_norm(R) * linalg::matrix_norm(inverse) * tolerance < 1))) return {};
  }
  if (is_tall) return linalg::solve_triangular(parts.R, matmul(parts.Q.mH(), B), {.upper = true});
  return matmul(parts.Q, linalg::solve_triangular(parts.R.mH(), B, {.upper = false}));
}

}  // namespace

Tensor linalg::pinv(const Tensor& A, const RankOptions& options) {
  const CalledOp called("pinv");
  if (autocasts()) return autocast("pinv", pinv, A, options);
  check_arguments("pinv", A, options);
  return pseudoinverse(A, options).matrix;
}

Tensor linalg::matrix_rank(const Tensor& A, const RankOptions& options) {
  const CalledOp called("matrix_rank");
  if (autocasts()) return autocast("matrix_rank", matrix_rank, A, options);
  check_arguments("matrix_rank", A, options);
  const Tensor values = options.hermitian ? eigvalsh(detach(A)) : svdvals(detach(A));
  return sum(is_kept(values, A, options), -1);
}

linalg::LstsqResult linalg::lstsq(const Tensor& A, const Tensor& B, std::optional<double> rcond,
                                  LstsqDriver driver) {
  const CalledOp called("lstsq");
  if (autocasts()) return autocast("lstsq", lstsq, A, B, rcond, driver);
  const RankOptions options = {.rtol = rcond};
  check_arguments("lstsq", A, options);
  const bool is_vector = holds_vectors(A, B);
  const Tensor columns = is_vector ? unsqueeze(B, -1) : B;
  check_right_side("lstsq", A, columns, A.size(-2));

  LstsqResult result;
  Tensor X = solve_full_rank(A, columns, relative_tolerance(A, options));
  if (X.defined()) {
    result.rank = full(batch_of(A), std::min(A.size(-2), A.size(-1)), {int64, A.device()});
  } else {
    const Pseudoinverse inverse = pseudoinverse(A, options);
    X = matmul(inverse.matrix, columns);
    // A product with an inverse leaves a residual as large as the condition number allows, and one
    // step of refinement removes it. In exact arithmetic it adds 0, so it is not recorded.
    X = X + matmul(detach(inverse.matrix), detach(columns) - matmul(detach(A), detach(X)));
    result.rank = sum(inverse.kept, -1);
  }
  const Tensor error = matmul(A, X) - columns;
  result.residuals = sum((error * error.conj()).real(), -2);
  result.solution = is_vector ? squeeze(X, -1) : X;
  result.singular_values =
      driver == LstsqDriver::gelsd ? svdvals(A) : result.residuals.new_zeros(0);
  return result;
}

}  // namespace spool
