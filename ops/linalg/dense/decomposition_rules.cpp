// Note [Vectors that are not unique]
// The vectors of a repeated value, the extra columns of a full factor, and the phase of a complex
// vector are the algorithm's arbitrary choice. The usual formulas divide by zero there. If the loss
// does not depend on the choice, the numerator is zero too, and the term is left out. If it does,
// there is no derivative, which is an error.
//
// A loss of V f(w) V^H, or of U f(S) V^H, needs f' at a repeated value. If G is that matrix's
// gradient in the basis of the vectors, the values' gradient is f' times G's diagonal, and the
// vectors' is 2 f G. So where those two diagonals vary and are in proportion, their ratio gives the
// missing terms, and those that rounding spoils at close values. Where they are not, the derivative
// at a repeated value is not determined, which is an error too.

#include <spool/ops/linalg/dense/decomposition_rules.h>
#include <spool/ops/linalg/dense/support.h>

#include <cmath>

namespace spool::detail {
namespace {

using linalg::Uplo;

Tensor as_row(const Tensor& x) { return unsqueeze(x, -2); }
Tensor as_column(const Tensor& x) { return unsqueeze(x, -1); }
Tensor magnitude(const Tensor& x) { return abs(detach(x)); }
Tensor largest_of(const Tensor& x) { return as_column(amax(magnitude(x), -1, true)); }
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
  /// Where the divisor is so small that the quotient has lost half of its digits.
  Tensor is_close;
};

/// Divides by the sums or differences of pairs of `values`, except where those vanish.
Quotient divide_by_pairs(const char* op, const Tensor& numerator, const Tensor& divisor,
                         const Tensor& values, const Tensor& grad_values, const Tensor& scale) {
  const double epsilon = epsilon_of(values.dtype());
  const Tensor gap = magnitude(divisor);
  // Small values may be accurate, so they are compared with the largest only if the numerator has
  // cancelled, and its rounding error would show in the gradient.
  const Tensor is_noise = (magnitude(numerator) <= std::sqrt(epsilon) * scale) &
                          (gap * largest_of(grad_values) <= 1000 * epsilon * scale);
  const Tensor reference = where(is_noise, largest_of(values), as_row(magnitude(values)));
  const Tensor is_tied = gap <= 8 * epsilon * reference;
  refuse_choice(op, is_tied & is_significant(numerator, scale));
  return {where(is_tied, 0, numerator / where(is_tied, 1, divisor)), is_tied,
          gap <= std::sqrt(epsilon) * reference};
}

struct Slopes {
  /// f' / 2 f at each value, as a column.
  Tensor ratio;
  Tensor is_known;
};

/// Fits the values' gradient `g` to `diagonal` over the values that are close to each.
Slopes fit_slopes(const Tensor& is_close, const Tensor& g, const Tensor& diagonal) {
  const auto total = [&](const Tensor& x) { return sum(where(is_close, x, 0), -1, true); };
  const Tensor weight = total(as_row(abs(diagonal)));
  const Tensor ratio = total(as_row(g * sign(diagonal))) / where(weight == 0, 1, weight);
  const Tensor size = total(as_row(abs(g)));
  const Tensor misfit = total(abs(as_row(g) - ratio * as_row(diagonal)));
  const Tensor spread = total(abs(as_row(g) - as_column(g)));
  return {ratio, (misfit <= 0.01 * size) & (spread >= 100 * epsilon_of(g.dtype()) * size)};
}

/// The gradient in the basis of the vectors. `projected` is the vectors' own gradient in that
/// basis, and `numerator` is its part that the values' differences divide.
Tensor in_own_basis(const char* op, const Tensor& projected, const Tensor& numerator,
                    const Tensor& values, const Tensor& grad_values, const Tensor& scale) {
  const Tensor gaps = (as_row(values) - as_column(values)).conj();
  const Quotient rotation = divide_by_pairs(op, numerator, gaps, values, grad_values, scale);
  Tensor middle = rotation.value + diag_embed(grad_values);
  const Tensor is_close = triu(rotation.is_close, 1);
  if (!any_of(is_close)) return middle;
  Tensor is_repeated = is_close & rotation.is_tied;
  // The fit holds only for orthogonal vectors, and has no derivative of its own.
  if (!values.is_complex() && !is_recording({values, grad_values, projected})) {
    const Slopes slopes = fit_slopes(rotation.is_close, grad_values, diagonals(projected).real());
    const Tensor fitted = slopes.ratio * (projected - numerator);
    // It replaces a quotient only within that one's rounding error.
    const Tensor agrees = abs(fitted * gaps - numerator) <= 8 * epsilon_of(gaps.dtype()) * scale;
    const Tensor is_fitted = is_close & slopes.is_known & (is_repeated | agrees);
    middle = where(is_fitted, fitted, where(mT(is_fitted), fitted.mH(), middle));
    is_repeated = is_repeated & ~is_fitted;
  }
  if (!any_of(is_repeated)) return middle;
  const Tensor g = detach(grad_values);
  const Tensor largest = largest_of(g);
  const Tensor differs = is_significant(as_row(g) - as_column(g), largest);
  const Tensor mixes = is_significant(as_row(g), largest) & is_significant(projected, scale);
  refuse_undetermined(op, is_repeated & (differs | mixes));
  return middle;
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
  if (any_of(diagonals(R[0]) == 0)) {
    fail("qr: there is no derivative, since the columns are not independent; perturb A");
  }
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
      divide_by_pairs("svd", skew(left - right) / 2, for_pairs(S), S, gS, scale).value;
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
