#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/dense/support.h>
#include <spool/runtime/nan_guard.h>

#include <cmath>

namespace spool {

using namespace detail;

namespace {

/// U's diagonal, negated at each step that swapped rows, so that its product is the determinant.
Tensor signed_pivots(const Lu& lu) {
  const Tensor diagonal = diagonals(lu.factors);
  const Tensor in_place = arange(1, diagonal.size(-1) + 1, lu.pivots.options());
  return where(lu.pivots == in_place, diagonal, -diagonal);
}

linalg::SlogdetResult sign_and_log_of_product(const Tensor& x) {
  const Tensor size = abs(x);
  return {prod(x / where(size == 0, 1, size), -1), sum(log(size), -1)};
}

/// A partial product may leave the dtype's range although the whole does not.
Tensor safe_product(const Tensor& x) {
  const NanGuardPause pause;
  Tensor product = prod(x, -1);
  const Tensor is_lost = ~isfinite(product) | (product == 0);
  if (!any_of(is_lost)) return product;
  const linalg::SlogdetResult wide =
      sign_and_log_of_product(to(x, promote_types(x.dtype(), float64)));
  return where(is_lost, to(wide.sign * exp(wide.logabsdet), x.dtype()), product);
}

/// For each element along the last axis, the product of the others.
Tensor products_of_others(const Tensor& x) {
  const auto before = [](const Tensor& line) {
    return cumprod(narrow(pad(line, {1, 0}, PadMode::constant, 1), -1, 0, line.size(-1)), -1);
  };
  return before(x) * flip(before(flip(x, -1)), -1);
}

/// The conjugates of A's cofactors, which are det's gradient. In the bases of the singular vectors
/// they and their derivatives are products of singular values, so A need not have an inverse.
Tensor cofactors(const Tensor& A) {
  const linalg::SvdResult parts = linalg::svd(detach(A));
  const Tensor phase = linalg::det(matmul(parts.U, parts.Vh)).conj().unsqueeze(-1).unsqueeze(-1);
  const Tensor result =
      matmul(parts.U * unsqueeze(products_of_others(parts.S), -2), parts.Vh) * phase;
  const Tensor S = record("det", parts.S, {A}, saved(), [](const Tensor&) -> Tensor {
    fail("det: a singular matrix has only first and second derivatives here; perturb it a little");
  });
  return record("det", result, {A}, saved(parts.U, S, parts.Vh, phase),
                [](const Tensor& grad, const Tensor& U, const Tensor& S, const Tensor& Vh,
                   const Tensor& phase) {
                  const Tensor is_diagonal = eye(S.size(-1), {bool_, S.device()});
                  // Element (i, j) leaves out singular values i and j.
                  const Tensor products = masked_fill(
                      products_of_others(where(is_diagonal, 1, unsqueeze(S, -2))), is_diagonal, 0);
                  const Tensor K = matmul(U.mH(), matmul(grad, Vh.mH())).conj();
                  const Tensor middle =
                      diag_embed(sum(products * unsqueeze(diagonals(K), -2), -1)) -
                      products * mT(K);
                  return matmul(U, matmul(middle, Vh)) * phase;
                });
}

/// `scale` times the adjoint of A's inverse.
Tensor scaled_inverse(const Tensor& scale, const Tensor& A, const Lu& lu) {
  return solve_factored(A, lu, identity_like(A), true) * scale.unsqueeze(-1).unsqueeze(-1);
}

Tensor det_gradient(const Tensor& grad, const Tensor& A, const Tensor& det, const Tensor& factors,
                    const Tensor& pivots) {
  if (A.numel() == 0) return zeros_like(A);
  // Through the inverse, the second derivative is a difference of terms as large as the condition
  // number, and the first needs only that the inverse does not overflow.
  const double epsilon = epsilon_of(A.dtype());
  const double least_ratio = is_recording({A}) ? std::sqrt(epsilon) : std::pow(epsilon, 3);
  const Tensor sizes = abs(diagonals(factors));
  if (any_of((detach(det) == 0) | (amin(sizes, -1) <= least_ratio * amax(sizes, -1)))) {
    return cofactors(A) * grad.unsqueeze(-1).unsqueeze(-1);
  }
  return scaled_inverse(grad * det.conj(), A, {factors, pivots});
}

}  // namespace

Tensor linalg::det(const Tensor& A) {
  const CalledOp called("det");
  if (autocasts()) return autocast("det", det, A);
  check_square("det", A);
  const Lu lu = factor_lu("det", A, BadPivot::allowed);
  const Tensor y = safe_product(signed_pivots(lu));
  return record("det", y, {A}, saved(A, y, lu.factors, lu.pivots), &det_gradient);
}

linalg::SlogdetResult linalg::slogdet(const Tensor& A) {
  const CalledOp called("slogdet");
  if (autocasts()) return autocast("slogdet", slogdet, A);
  check_square("slogdet", A);
  const Lu lu = factor_lu("slogdet", A, BadPivot::allowed);
  const SlogdetResult y = sign_and_log_of_product(signed_pivots(lu));
  const std::vector<Tensor> recorded = record_multiple(
      "slogdet", {y.sign, y.logabsdet}, {A},
      saved(A, A.is_complex() ? y.sign : Tensor(), lu.factors, lu.pivots),
      [](const Gradients& grads, const Tensor& A, const Tensor& sign, const Tensor& factors,
         const Tensor& pivots) {
        if (!A.is_complex()) return scaled_inverse(grads[1], A, {factors, pivots});
        // The sign can only turn, which is the imaginary part of a change in the logarithm.
        const Tensor turn = grads[0] * sign.conj();
        return scaled_inverse(grads[1] + (turn - turn.conj()) / 2, A, {factors, pivots});
      });
  return {recorded[0], recorded[1]};
}

}  // namespace spool
