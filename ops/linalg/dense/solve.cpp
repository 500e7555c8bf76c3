// Square systems of equations: substitution, and the Cholesky and LU factorizations on top of it.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/dense/support.h>

#include <algorithm>

namespace spool {

using namespace detail;
using linalg::Uplo;

namespace {

constexpr kernel::Lapack triangle_of(bool upper, bool unit_diagonal = false) {
  return {Routine::triangular_solve, upper, unit_diagonal};
}

/// With an `op`, a triangle that is singular or not finite is an error in its name.
Tensor solve_by(kernel::Lapack triangle, const Tensor& A, const Tensor& B,
                const char* op = nullptr) {
  constexpr const char* name = "solve_triangular";
  const Tensor X = allocate_for(B, {B.size(-2), B.size(-1)});
  const Tensor status =
      launch_routine(name, triangle, {.left = X, .has_status = op != nullptr}, A, B);
  if (op != nullptr) check_status(op, status, BadPivot::singular);
  return record(name, X, {A, B}, saved(A, needed_by(A, X)),
                [triangle](const Tensor& grad, Wanted wanted, const Tensor& A, const Tensor& X) {
                  const Tensor gB =
                      solve_by(triangle_of(!triangle.upper, triangle.unit_diagonal), A.mH(), grad);
                  if (!wanted[0]) return Gradients{{}, gB};
                  const Tensor gA = matmul(-gB, X.mH());
                  const int64_t skipped = triangle.unit_diagonal ? 1 : 0;
                  return Gradients{triangle.upper ? triu(gA, skipped) : tril(gA, -skipped), gB};
                });
}

/// `pivots` has the batch of B.
Tensor swap_rows(const Tensor& B, const Tensor& pivots, bool inverse) {
  const Tensor X = allocate_for(B, {B.size(-2), B.size(-1)});
  if (X.numel() > 0) {
    const Tensor matrices = reshape(detach(B), {-1, B.size(-2), B.size(-1)});
    launch("lu_solve", kernel::SwapRows{inverse}, {alias_as(X, matrices.shape())},
           {matrices, reshape(pivots, {matrices.size(0), pivots.size(-1), 1})});
  }
  return record("lu_solve", X, {B}, saved(pivots),
                [inverse](const Tensor& grad, const Tensor& pivots) {
                  return swap_rows(grad, pivots, !inverse);
                });
}

Tensor solve_by_lu(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool adjoint,
                   const char* op = nullptr) {
  if (!adjoint) {
    const Tensor Y = solve_by(triangle_of(false, true), LU, swap_rows(B, pivots, false), op);
    return solve_by(triangle_of(true), LU, Y, op);
  }
  const Tensor flipped = LU.mH();
  const Tensor Y = solve_by(triangle_of(false), flipped, B, op);
  return swap_rows(solve_by(triangle_of(true, true), flipped, Y, op), pivots, true);
}

/// B as matrices on the left, one for each of A. Those that share a matrix of A are put side by
/// side, so that it is neither copied nor factored again. X A = B becomes A^H X^H = B^H.
class RightSide {
 public:
  RightSide(const char* op, const Tensor& A, const Tensor& B, bool left, bool is_vector)
      : left_(left), is_vector_(is_vector) {
    columns_ = is_vector ? unsqueeze(B, vector_axis()) : B;
    check_has_matrices(op, columns_);
    if (!left) columns_ = columns_.mH();
    const int64_t n = A.size(-1);
    Shape shape = check_right_side(op, A, columns_, n);
    if (batch_of(columns_) == batch_of(A)) return;

    const int64_t batch_axes = shape.size();
    Dims shared;
    int64_t count = columns_.size(-1);
    for (int64_t axis = 0; axis < batch_axes; ++axis) {
      const int64_t own = axis - batch_axes + A.ndim() - 2;
      if (own >= 0 && A.size(own) == shape[axis]) {
        order_.push_back(axis);
      } else {
        shared.push_back(axis);
        count *= shape[axis];
      }
    }
    order_.push_back(batch_axes);
    for (const int64_t axis : shared) order_.push_back(axis);
    order_.push_back(batch_axes + 1);
    shape.push_back(n);
    shape.push_back(columns_.size(-1));
    columns_ = permute(expand(columns_, shape), order_);
    permuted_shape_ = columns_.shape();
    check_lapack_size(op, B, 1.0 * n * count);
    columns_ = reshape(columns_, batch_of(A, {n, count}));
  }

  const Tensor& columns() const { return columns_; }

  /// From the solution for `columns` to that for B.
  Tensor restore(Tensor X) const {
    if (!order_.empty()) X = movedim(reshape(X, permuted_shape_), all_axes(order_.size()), order_);
    if (!left_) X = X.mH();
    return contiguous(is_vector_ ? squeeze(X, vector_axis()) : X);
  }

 private:
  int64_t vector_axis() const { return left_ ? -1 : -2; }

  bool left_;
  bool is_vector_;
  Tensor columns_;
  /// Empty if B had the batch of A.
  Dims order_;
  Shape permuted_shape_;
};

/// The gradient of a Hermitian A = L L^H, which is Hermitian too.
Tensor cholesky_gradient(const Tensor& grad, const Tensor& L) {
  const Tensor adjoint = L.mH();
  const Tensor middle = hermitian_from_lower(matmul(adjoint, grad)) / 2;
  return substitute_right(L, substitute(adjoint, middle, Uplo::upper), Uplo::lower);
}

/// The rows or columns past the square part are solved from it, and pass their gradients on to it.
Tensor lu_gradient(const Tensor& grad, const Tensor& LU, const Tensor& pivots) {
  const int64_t k = pivots.size(-1);
  const bool is_wide = LU.size(-1) > k;
  const int64_t axis = is_wide ? -1 : -2;
  const int64_t extra = LU.size(axis) - k;
  const Tensor adjoint = narrow(LU, axis, 0, k).mH();
  Tensor gL = narrow(grad, axis, 0, k);
  Tensor gU = gL;
  Tensor rest = narrow(grad, axis, k, extra);
  if (is_wide) {
    rest = solve_by(triangle_of(true, true), adjoint, rest);
    gL = gL - matmul(rest, narrow(LU, axis, k, extra).mH());
  } else if (extra > 0) {
    rest = substitute_right(adjoint, rest, Uplo::lower);
    gU = gU - matmul(narrow(LU, axis, k, extra).mH(), rest);
  }
  const Tensor middle =
      tril(gL + matmul(triu(adjoint, 1), gL), -1) + triu(matmul(gU, tril(adjoint)));
  const Tensor square =
      substitute_right(adjoint, solve_by(triangle_of(true, true), adjoint, middle), Uplo::lower);
  return swap_rows(cat({square, rest}, axis), pivots, true);
}

}  // namespace

Tensor detail::substitute(const Tensor& A, const Tensor& B, Uplo triangle) {
  return solve_by(triangle_of(triangle == Uplo::upper), A, B);
}

Tensor detail::substitute_right(const Tensor& A, const Tensor& B, Uplo triangle) {
  return mT(solve_by(triangle_of(triangle != Uplo::upper), mT(A), mT(B)));
}

Lu detail::factor_lu(const char* op, const Tensor& A, BadPivot meaning) {
  Lu lu = {allocate_for(A, {A.size(-2), A.size(-1)}),
           allocate_for(A, std::min(A.size(-2), A.size(-1)), int32)};
  lu.status = launch_routine(op, {Routine::lu}, {.values = lu.pivots, .left = lu.factors}, A);
  check_status(op, meaning == BadPivot::allowed ? lu.status : settle_lu_status(A, lu), meaning);
  return lu;
}

Tensor detail::solve_factored(const Tensor& A, const Lu& lu, const Tensor& B, bool adjoint) {
  const Tensor X = solve_by_lu(lu.factors, lu.pivots, detach(B), adjoint);
  return record("solve", X, {A, B}, saved(A, needed_by(A, X), lu.factors, lu.pivots),
                [adjoint](const Tensor& grad, Wanted wanted, const Tensor& A, const Tensor& X,
                          const Tensor& factors, const Tensor& pivots) {
                  const Tensor gB = solve_factored(A, {factors, pivots}, grad, !adjoint);
                  if (!wanted[0]) return Gradients{{}, gB};
                  return Gradients{adjoint ? matmul(X, (-gB).mH()) : matmul(-gB, X.mH()), gB};
                });
}

Tensor cholesky_solve(const Tensor& B, const Tensor& factor, Flag upper) {
  constexpr const char* op = "cholesky_solve";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, cholesky_solve, B, factor, upper);
  check_square(op, factor);
  const RightSide side(op, factor, B, true, B.ndim() == 1);
  const Tensor adjoint = factor.mH();
  const Tensor Y = solve_by(triangle_of(false), upper ? adjoint : factor, side.columns(), op);
  return side.restore(solve_by(triangle_of(true), upper ? factor : adjoint, Y));
}

Tensor linalg::solve(const Tensor& A, const Tensor& B, Flag left) {
  constexpr const char* op = "solve";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, solve, A, B, left);
  check_square(op, A);
  const RightSide side(op, A, B, left, holds_vectors(A, B));
  const Lu lu = factor_lu(op, A, BadPivot::singular);
  return side.restore(solve_factored(A, lu, side.columns(), !left));
}

Tensor linalg::solve_triangular(const Tensor& A, const Tensor& B,
                                const SolveTriangularOptions& options) {
  constexpr const char* op = "solve_triangular";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, solve_triangular, A, B, options);
  check_square(op, A);
  if (!options.upper) fail("{}: the triangle is not given; set .upper to true or false", op);
  const RightSide side(op, A, B, options.left, B.ndim() == 1);
  const kernel::Lapack triangle =
      triangle_of(*options.upper == options.left, options.unitriangular);
  return side.restore(solve_by(triangle, options.left ? A : A.mH(), side.columns(), op));
}

Tensor linalg::inv(const Tensor& A) {
  const CalledOp called("inv");
  if (autocasts()) return autocast("inv", inv, A);
  check_square("inv", A);
  const Lu lu = factor_lu("inv", A, BadPivot::singular);
  const Tensor Y = solve_by_lu(lu.factors, lu.pivots, identity_like(A), false);
  return record("inv", Y, {A}, saved(Y), [](const Tensor& grad, const Tensor& Y) {
    const Tensor adjoint = Y.mH();
    return -matmul(adjoint, matmul(grad, adjoint));
  });
}

Tensor linalg::cholesky(const Tensor& A, Flag upper) {
  constexpr const char* op = "cholesky";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, cholesky, A, upper);
  check_square(op, A);
  // If A = U^H U, then U^T is the lower factor of A^T.
  const auto as_lower = [upper](const Tensor& x) { return upper ? mT(x) : x; };
  const Tensor factor = allocate_for(A, {A.size(-1), A.size(-1)});
  const Tensor lower = as_lower(detach(A));
  const Tensor L = as_lower(alias(factor));
  check_status(op, launch_routine(op, {Routine::cholesky}, {.left = L}, lower),
               BadPivot::indefinite);
  check_cholesky_pivots(lower, L);
  return record(op, factor, {A}, saved(factor), [as_lower](const Tensor& grad, const Tensor& F) {
    return as_lower(cholesky_gradient(as_lower(grad), as_lower(F)));
  });
}

linalg::LuFactorResult linalg::lu_factor(const Tensor& A) {
  constexpr const char* op = "lu_factor";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, lu_factor, A);
  check_matrices(op, A);
  const Lu lu = factor_lu(op, A, BadPivot::singular);
  return {record(op, lu.factors, {A}, saved(lu.factors, lu.pivots), &lu_gradient), lu.pivots};
}

Tensor linalg::lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, Flag left,
                        Flag adjoint) {
  constexpr const char* op = "lu_solve";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, lu_solve, LU, pivots, B, left, adjoint);
  check_square(op, LU);
  const int64_t n = LU.size(-1);
  if (pivots.dtype() != int32 || pivots.shape() != batch_of(LU, n)) {
    fail("{}: the pivots are {} of shape {}; they must be lu_factor's, int32 of shape {}", op,
         pivots.dtype(), pivots.shape(), batch_of(LU, n));
  }
  if (any_of((pivots < 1) | (pivots > n))) {
    fail("{}: the pivots run from {} to {}; they must be from 1 to {}, as lu_factor gives them", op,
         amin(pivots).item<int64_t>(), amax(pivots).item<int64_t>(), n);
  }
  const RightSide side(op, LU, B, left, B.ndim() == 1);
  return side.restore(solve_by_lu(LU, pivots, side.columns(), left ? bool{adjoint} : !adjoint, op));
}

}  // namespace spool
