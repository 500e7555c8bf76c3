#pragma once

// What the ops of linalg.h share: checks of their arguments, and the launch of kernel::Lapack.

#include <spool/backends/kernels/lapack.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/linalg/linalg.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <string>

namespace spool::detail {

using Routine = kernel::Lapack::Routine;

/// These check the shape alone.
void check_has_matrices(const char* op, const Tensor& A);
void check_has_square_matrices(const char* op, const Tensor& A);
/// These also check that LAPACK takes the dtype and the size.
void check_matrices(const char* op, const Tensor& A);
void check_square(const char* op, const Tensor& A);
/// Refuses A if LAPACK would need an array of so many elements for each matrix.
void check_lapack_size(const char* op, const Tensor& A, double elements);
/// Checks that B has A's dtype and `rows` rows, and returns the shape of their common batch.
Shape check_right_side(const char* op, const Tensor& A, const Tensor& B, int64_t rows);
/// Whether `solve` and `lstsq` take B for a vector, or a batch of them.
bool holds_vectors(const Tensor& A, const Tensor& B);

/// The axes before the matrices, and then `more`.
Shape batch_of(const Tensor& A, const Shape& more = {});
/// Uninitialised, with the shape `batch_of(A, more)` and by default the dtype of A.
Tensor allocate_for(const Tensor& A, const Shape& more, std::optional<DType> dtype = {});
/// Identity matrices with the shape of A, which share their memory.
Tensor identity_like(const Tensor& A);
Tensor diagonals(const Tensor& A);
/// The Hermitian matrices that have A's lower triangle and the real part of its diagonal.
Tensor hermitian_from_lower(const Tensor& A);
double epsilon_of(DType dtype);
/// Waits for the values.
bool any_of(const Tensor& mask);

/// The outputs of kernel::Lapack, with A's batch axes.
struct RoutineOutputs {
  Tensor values = {};
  Tensor left = {};
  Tensor right = {};
  /// False leaves out the status of a solve.
  bool has_status = true;
};
/// Launches the kernel, and returns the status of each matrix. It records nothing.
Tensor launch_routine(const char* op, const kernel::Lapack& kernel, const RoutineOutputs& outputs,
                      const Tensor& A, const Tensor& B = {});

/// What a positive status means.
enum class BadPivot { allowed, singular, indefinite };
/// Waits for the statuses, and throws for the first matrix that failed.
void check_status(const char* op, const Tensor& status, BadPivot meaning = BadPivot::allowed);

/// Solves by one triangle of A, whose batch is that of B. A zero on the diagonal is not reported.
Tensor substitute(const Tensor& A, const Tensor& B, linalg::Uplo triangle);
/// The same for X A = B.
Tensor substitute_right(const Tensor& A, const Tensor& B, linalg::Uplo triangle);

/// The results of lu, which have no history.
struct Lu {
  Tensor factors;
  Tensor pivots;
  Tensor status = {};
};
Lu factor_lu(const char* op, const Tensor& A, BadPivot meaning);
/// The status of `lu`, with each doubtful pivot found to be zero or not.
Tensor settle_lu_status(const Tensor& A, const Lu& lu);
/// Throws if a pivot of L, the factor of A's lower triangle, is positive only through rounding.
void check_cholesky_pivots(const Tensor& A, const Tensor& L);
/// The inverse of A or of its adjoint, times B, which has A's batch. Derivatives of every order use
/// the same factors.
Tensor solve_factored(const Tensor& A, const Lu& lu, const Tensor& B, bool adjoint);

}  // namespace spool::detail
