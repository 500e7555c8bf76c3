#pragma once

// Linear algebra. A matrix is the last two axes of a tensor, and any axes before them are a batch,
// which broadcasts. Decompositions take float32, float64, complex64 and complex128, and throw an
// Error that names the batch entry for a matrix that holds a NaN or an infinity.

#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

/// The Kronecker product: a copy of `b` for each element of `a`, times that element.
Tensor kron(const Tensor& a, const Tensor& b);
/// Matrices in the axes `dim1` and `dim2`, with the last axis of `x` on one diagonal.
Tensor diag_embed(const Tensor& x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);

struct CovOptions {
  /// The divisor is the count minus this.
  double correction = 1;
  /// How many times each observation was made, as integers.
  Tensor fweights = {};
  /// How much each observation counts.
  Tensor aweights = {};
};
/// The covariances of variables that are the rows of `x`, whose columns are observations.
Tensor cov(const Tensor& x, const CovOptions& options = {});
/// Pearson's correlations of the rows of `x`.
Tensor corrcoef(const Tensor& x);

/// Solves A X = B, given the Cholesky `factor` of A.
Tensor cholesky_solve(const Tensor& B, const Tensor& factor, Flag upper = false);

namespace linalg {

using spool::cholesky_solve;
using spool::corrcoef;
using spool::cov;
using spool::kron;

// Systems of equations. B may be a vector, and `left` = false solves X A = B. A singular matrix is
// an Error.

/// Solves A X = B, where a B with the shape of A less its last axis is a batch of vectors.
Tensor solve(const Tensor& A, const Tensor& B, Flag left = true);

struct SolveTriangularOptions {
  /// Which triangle of A is read. It must be given.
  std::optional<bool> upper = {};
  bool left = true;
  /// Takes the diagonal to be ones, and does not read it.
  bool unitriangular = false;
};
/// Solves A X = B for a triangular A.
Tensor solve_triangular(const Tensor& A, const Tensor& B, const SolveTriangularOptions& options);

/// The inverse.
Tensor inv(const Tensor& A);

/// L with A = L L^H from the lower triangle of a positive definite A, or L^H from the upper.
Tensor cholesky(const Tensor& A, Flag upper = false);

struct LuFactorResult {
  /// U, and below the diagonal L, whose own diagonal is ones.
  Tensor LU;
  /// int32. Step i swapped row i with row `pivots[i]` - 1.
  Tensor pivots;
};
/// The LU factorization with partial pivoting.
LuFactorResult lu_factor(const Tensor& A);
/// Solves A X = B, or with `adjoint` A^H X = B, given the results of `lu_factor`.
Tensor lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, Flag left = true,
                Flag adjoint = false);

/// The determinant.
Tensor det(const Tensor& A);

struct SlogdetResult {
  Tensor sign;
  Tensor logabsdet;
};
/// The determinant's sign and the logarithm of its magnitude: 0 and -inf for a singular matrix.
SlogdetResult slogdet(const Tensor& A);

// Orthogonal and spectral decompositions, of an m x n matrix whose shorter side is k.

/// Q has k columns if `reduced`, m if `complete`, and no elements if `r`.
enum class QrMode { reduced, complete, r };
struct QrResult {
  Tensor Q;
  Tensor R;
};
/// A = Q R, where Q has orthonormal columns and R is upper triangular.
QrResult qr(const Tensor& A, QrMode mode = QrMode::reduced);

struct SvdOptions {
  /// Makes U and Vh square. Otherwise U has k columns and Vh has k rows.
  bool full_matrices = true;
};
struct SvdResult {
  Tensor U;
  Tensor S;
  Tensor Vh;
};
/// A = U diag(S) Vh, with the singular values S in descending order.
SvdResult svd(const Tensor& A, const SvdOptions& options = {});
/// The singular values, in descending order.
Tensor svdvals(const Tensor& A);

/// The triangle that is read.
enum class Uplo { lower, upper };
struct EigResult {
  Tensor eigenvalues;
  /// One in each column, with a norm of 1.
  Tensor eigenvectors;
};
/// The ascending eigenvalues and orthonormal eigenvectors of a symmetric or Hermitian matrix.
EigResult eigh(const Tensor& A, Uplo uplo = Uplo::lower);
/// The ascending eigenvalues of a symmetric or Hermitian matrix.
Tensor eigvalsh(const Tensor& A, Uplo uplo = Uplo::lower);
/// The complex eigenvalues, in no set order, and the eigenvectors of any square matrix.
EigResult eig(const Tensor& A);
/// The complex eigenvalues of any square matrix, in no set order.
Tensor eigvals(const Tensor& A);

// Matrices of any rank.

/// A singular value counts as 0 if it is at most `atol`, or `rtol` times the largest.
struct RankOptions {
  double atol = 0;
  /// By default 0 if there is an `atol`, and otherwise the size of rounding errors.
  std::optional<double> rtol = {};
  /// Reads only the lower triangle, of a matrix that is symmetric or Hermitian.
  bool hermitian = false;
};
/// The Moore-Penrose pseudoinverse.
Tensor pinv(const Tensor& A, const RankOptions& options = {});
/// The number of singular values that do not count as 0, as int64.
Tensor matrix_rank(const Tensor& A, const RankOptions& options = {});

/// Both give the same solution. `gelsd` is slower, and also gives the singular values.
enum class LstsqDriver { gelsy, gelsd };
struct LstsqResult {
  Tensor solution;
  /// The sum of squares of each column of A X - B.
  Tensor residuals;
  Tensor rank;
  /// Empty unless the driver is `gelsd`.
  Tensor singular_values;
};
/// The X of least norm among those that minimise that of A X - B; `rcond` is `pinv`'s `rtol`.
LstsqResult lstsq(const Tensor& A, const Tensor& B, std::optional<double> rcond = {},
                  LstsqDriver driver = LstsqDriver::gelsy);

// Functions of matrices.

/// A multiplied by itself `n` times, or its inverse for a negative `n`.
Tensor matrix_power(const Tensor& A, int64_t n);
/// The matrix exponential.
Tensor matrix_exp(const Tensor& A);
/// The cross product of vectors of three elements along `dim`.
Tensor cross(const Tensor& a, const Tensor& b, int64_t dim = -1);

// Norms. A matrix's `ord` is a MatrixNorm, or 1, 2 or infinity for the largest column sum, singular
// value or row sum, or the negative of one of those for the smallest.

/// Frobenius's norm, and the nuclear norm, which is the sum of the singular values.
enum class MatrixNorm { fro, nuc };
/// The norm of each matrix in the two axes `dim`.
Tensor matrix_norm(const Tensor& A, MatrixNorm ord = MatrixNorm::fro, const Dims& dim = {-2, -1},
                   Flag keepdim = false);
Tensor matrix_norm(const Tensor& A, double ord, const Dims& dim = {-2, -1}, Flag keepdim = false);
/// The norm of all the elements, or of those along `dim`, as one vector.
Tensor vector_norm(const Tensor& x, double ord = 2);
Tensor vector_norm(const Tensor& x, double ord, const Dims& dim, Flag keepdim = false);
/// `vector_norm` over one axis or with no `ord`, and `matrix_norm` over two.
Tensor norm(const Tensor& x, std::optional<double> ord = {});
Tensor norm(const Tensor& x, std::optional<double> ord, const Dims& dim, Flag keepdim = false);
// A template, so that an `ord` of {} means none.
template <std::same_as<MatrixNorm> Order>
Tensor norm(const Tensor& x, Order ord, const Dims& dim = {-2, -1}, Flag keepdim = false) {
  return matrix_norm(x, ord, dim, keepdim);
}
/// The condition number, which is the norm of A times that of its inverse, or infinity.
Tensor cond(const Tensor& A, double ord = 2);
Tensor cond(const Tensor& A, MatrixNorm ord);

}  // namespace linalg
}  // namespace spool
