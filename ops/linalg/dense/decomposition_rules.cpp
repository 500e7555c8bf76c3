// Note [Vectors that are not unique]
// The vectors of a repeated value, the extra columns of a full factor, and the phase of a complex
// vector are the algorithm's arbitrary choice. The usual formulas divide by zero there. If the loss
// does not depend on the choice, the numerator is zero too, and the term is left out. If it does,
// there is no derivative, which is an error. So is a loss such as V f(w) V^H at a repeated value,
// whose derivative there needs f', which the gradients of w and V do not determine.

#include <spool/ops/linalg/dense/decomposition_rules.h>
#include <spool/ops/linalg/dense/support.h>

#include <cmath>

namespace spool::detail {
namespace {

using linalg::Uplo;

Tensor as_row(const Tensor& x) { return unsqueeze(x, -2); }
Tensor as_column(const Tensor& x) { return unsqueeze(x, -1); }
Tensor magnitude(const Tensor& x) { return abs(detach(x)); }
Tensor skew(const Tensor& x) { return x - x.mH(); }

/// A result that was not used has a gradient of constant zeros.
bool is_used(const Tensor& grad) { return grad.requires_grad() || any_of(grad != 0); }

/// The size of each column of a gradient, against which its rounding errors are measured.
Tensor column_sizes(const Tensor& grad) { return norm(magnitude(grad), 2, -2); }
Tensor for_pairs(const Tensor& sizes) { return as_row(sizes) + as_column(sizes); }

/// Where `x`, which came from terms of this `scale`, is certainly more than their rounding error.
Tensor is_significant(const Tensor& x, const Tensor& scale) {
  return magnitude(x) > 0.01 * scale + 100 * epsilon_of(x.dtype());
}

void refuse_choice(const char* op, const Tensor& depends) {
  if (!any_of(depends)) return;
  fail(
      "{}: the loss has no derivative, since it depends on vectors that are not unique: those of a "
      "repeated value, the extra ones of a full factor, or the phase of a complex one; use only "
      "the values or a projection onto such vectors",
      op);
}

void refuse_undetermined(const char* op, const Tensor& is_undetermined) {
  if (!any_of(is_undetermined)) return;
  fail(
      "{}: the loss uses the vectors together with a value that is repeated or zero, where this "
      "derivative cannot be found from theirs; perturb the matrix a little, or use a function of "
      "the whole matrix such as pinv or matrix_exp",
      op);
}

struct Quotient {
  Tensor value;
  Tensor is_tied;
};

/// Divides by the sums or differences of pairs of `values`, except where those vanish.
Quotient divide_by_pairs(const char* op, const Tensor& numerator, const Tensor& divisor,
                         const Tensor& values, const Tensor& scale) {
  const double epsilon = epsilon_of(values.dtype());
  const Tensor size = magnitude(values);
  // Small values may be accurate, so they are compared with the largest only if the numerator has
  // cancelled.
  const Tensor reference = where(magnitude(numerator) <= std::sqrt(epsilon) * scale,
                                 as_column(amax(size, -1, true)), as_row(size));
  const Tensor is_tied = magnitude(divisor) <= 8 * epsilon * reference;
  refuse_choice(op, is_tied & is_significant(numerator, scale));
  return {where(is_tied, 0, numerator / where(is_tied, 1, divisor)), is_tied};
}

/// The gradient in the basis of the vectors. `projected` is the vectors' own gradient in that
/// basis, and `numerator` is its part that the values' differences divide.
Tensor in_own_basis(const char* op, const Tensor& projected, const Tensor& numerator,
                    const Tensor& values, const Tensor& grad_values, const Tensor& scale) {
  const Tensor gaps = (as_row(values) - as_column(values)).conj();
  const Quotient rotation = divide_by_pairs(op, numerator, gaps, values, scale);
  const Tensor is_repeated = triu(rotation.is_tied, 1);
  if (any_of(is_repeated)) {
    const Tensor g = detach(grad_values);
    const Tensor largest = as_column(amax(abs(g), -1, true));
    const Tensor differs = is_significant(as_row(g) - as_column(g), largest);
    const Tensor mixes = is_significant(as_row(g), largest) & is_significant(projected, scale);
    refuse_undetermined(op, is_repeated & (differs | mixes));
  }
  return rotation.value + diag_embed(grad_values);
}

/// The gradient of the first `k` columns of an orthonormal Q. The others turn only as far as they
/// must to stay orthogonal to those.
Tensor first_columns_gradient(const char* op, const Tensor& grad, const Tensor& Q, int64_t k) {
  const int64_t extra = Q.size(-1) - k;
  Tensor first = narrow(grad, -1, 0, k);
  const Tensor rest = narrow(grad, -1, k, extra);
  if (extra == 0 || !is_used(rest)) return first;
  const Tensor complement = narrow(Q, -1, k, extra);
  refuse_choice(op, is_significant(skew(matmul(detach(complement).mH(), detach(rest))),
                                   for_pairs(column_sizes(rest))));
  return first - matmul(complement, matmul(rest.mH(), narrow(Q, -1, 0, k)));
}

/// The part of the gradient of a tall U that leaves its span, divided by the singular values.
Tensor outside_span(const Tensor& grad, const Tensor& U, const Tensor& projected, const Tensor& S) {
  const Tensor outside = grad - matmul(U, projected);
  const Tensor is_zero = as_row(S == 0);
  refuse_choice("svd", is_zero & is_significant(outside, as_row(column_sizes(grad))));
  return where(is_zero, 0, outside / where(is_zero, 1, as_row(S)));
}

}  // namespace

Tensor qr_gradient(const Gradients& grads, const Tensor& full_Q, const Tensor& full_R) {
  const int64_t k = std::min(full_Q.size(-2), full_R.size(-1));
  const int64_t extra = full_R.size(-1) - k;
  const Tensor Q = narrow(full_Q, -1, 0, k);
  const std::vector<Tensor> R = split(narrow(full_R, -2, 0, k), {k, extra}, -1);
  const std::vector<Tensor> gR = split(narrow(grads[1], -2, 0, k), {k, extra}, -1);
  Tensor gQ = first_columns_gradient("qr", grads[0], full_Q, k);
  // The extra columns of a wide R are Q^H times those of A.
  if (extra > 0) gQ = gQ + matmul(Q, matmul(R[1], gR[1].mH()));
  const Tensor hermitian = hermitian_from_lower(matmul(R[0], gR[0].mH()) - matmul(gQ.mH(), Q));
  const Tensor square = substitute_right(R[0].mH(), gQ + matmul(Q, hermitian), Uplo::lower);
  return extra > 0 ? cat({square, matmul(Q, gR[1])}, -1) : square;
}

Tensor svd_gradient(const Gradients& grads, const Tensor& full_U, const Tensor& S,
                    const Tensor& full_Vh) {
  const int64_t k = S.size(-1);
  const Tensor U = narrow(full_U, -1, 0, k);
  const Tensor Vh = narrow(full_Vh, -2, 0, k);
  const Tensor& gS = grads[1];
  if (S.numel() == 0 || !(is_used(grads[0]) || is_used(grads[2]))) {
    return matmul(U * as_row(gS), Vh);
  }
  const Tensor gU = first_columns_gradient("svd", grads[0], full_U, k);
  const Tensor gV = first_columns_gradient("svd", grads[2].mH(), full_Vh.mH(), k);
  const Tensor left = matmul(U.mH(), gU);
  const Tensor right = matmul(Vh, gV);
  const Tensor scale = for_pairs(column_sizes(gU) + column_sizes(gV));
  // U and V turning together changes A as the differences of S, and turning apart as their sums.
  const Tensor together = left + right;
  const Tensor middle =
      in_own_basis("svd", together, skew(together) / 2, S, gS, scale) +
      divide_by_pairs("svd", skew(left - right) / 2, for_pairs(S), S, scale).value;
  if (U.size(-2) != Vh.size(-1) || U.is_complex()) {
    refuse_undetermined("svd", (S == 0) & is_significant(gS, amax(magnitude(gS), -1, true)));
  }
  if (Vh.size(-1) > k) {
    return matmul(U, matmul(middle, Vh) + outside_span(gV, Vh.mH(), right, S).mH());
  }
  const Tensor product = matmul(U, middle);
  return matmul(U.size(-2) > k ? product + outside_span(gU, U, left, S) : product, Vh);
}

Tensor eigh_gradient(const Gradients& grads, const Tensor& w, const Tensor& V) {
  const Tensor adjoint = V.mH();
  if (V.numel() == 0 || !is_used(grads[1])) return matmul(V * as_row(grads[0]), adjoint);
  const Tensor projected = matmul(adjoint, grads[1]);
  const Tensor middle = in_own_basis("eigh", projected, skew(projected) / 2, w, grads[0],
                                     for_pairs(column_sizes(grads[1])));
  return matmul(V, matmul(middle, adjoint));
}

Tensor eig_gradient(const Gradients& grads, const Tensor& w, const Tensor& V) {
  const Tensor adjoint = V.mH();
  const Lu lu = factor_lu("eig", adjoint, BadPivot::allowed);
  if (any_of(diagonals(lu.factors) == 0)) {
    fail("eig: there is no derivative, since the eigenvectors are not independent; perturb A");
  }
  if (V.numel() == 0 || !is_used(grads[1])) {
    return solve_factored(adjoint, lu, as_column(grads[0]) * adjoint, false);
  }
  const Tensor projected = matmul(adjoint, grads[1]);
  // Each vector keeps a norm of 1.
  const Tensor numerator = projected - matmul(adjoint, V) * as_row(diagonals(projected).real());
  const Tensor middle =
      in_own_basis("eig", projected, numerator, w, grads[0], for_pairs(column_sizes(grads[1])));
  return solve_factored(adjoint, lu, matmul(middle, adjoint), false);
}

}  // namespace spool::detail
