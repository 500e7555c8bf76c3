// Note [Doubtful pivots]
// Where a pivot should be zero, rounding leaves a number that may be as large as the true pivot of
// a regular matrix, so neither its size nor a condition number tells them apart. But a small pivot
// k offers an x, with x[k] = 1, that A nearly takes to zero. Given the exact product A x, the
// factors of a regular matrix solve for x again, and those of a singular one give nearly nothing.

#include <spool/ops/complex/complex.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/linalg/dense/support.h>
#include <spool/runtime/nan_guard.h>

namespace spool::detail {
namespace {

using linalg::Uplo;
constexpr int32_t doubtful = kernel::Lapack::doubtful;

/// Rounds doubles to 18 bits of `largest`, so that sums of products of two of them are exact.
Tensor leading_bits(const Tensor& x, const Tensor& largest) {
  Tensor shift = largest * 0x1p36;
  if (x.is_complex()) shift = complex(shift, shift);
  return (x + shift) - shift;
}

/// A times the column `x`, with far less rounding error than their dtype would leave.
Tensor precise_product(const Tensor& A, const Tensor& x) {
  const DType wide = promote_types(A.dtype(), float64);
  if (wide != A.dtype()) return to(matmul(to(A, wide), to(x, wide)), A.dtype());
  // The exponents of x move to the columns of A, which rounds nothing.
  const Tensor powers = pow(2, ceil(log2(abs(x))));
  const Tensor B = A * mT(powers);
  const Tensor y = x / where(powers == 0, 1, powers);
  const Tensor high_B = leading_bits(B, amax(abs(B), -1, true));
  const Tensor high_y = leading_bits(y, ones_like(powers));
  return matmul(high_B, high_y) + (matmul(B - high_B, high_y) + matmul(B, y - high_y));
}

/// The matrices of a batch whose status is doubtful.
class Doubts {
 public:
  explicit Doubts(const Tensor& status) : status_(status), codes_(status.to_vector<int32_t>()) {
    for (int64_t entry = 0; entry < std::ssize(codes_); ++entry) {
      if (codes_[entry] > doubtful) entries_.push_back(entry);
    }
  }

  bool empty() const { return entries_.empty(); }

  /// Their part of `x`, which has the batch's axes, in one batch axis and with no history.
  Tensor of(const Tensor& x) const {
    Shape shape = {status_.numel()};
    for (int64_t axis = status_.ndim(); axis < x.ndim(); ++axis) shape.push_back(x.size(axis));
    const Tensor all = reshape(detach(x), shape);
    if (entries_.size() == codes_.size()) return all;
    return index_select(all, 0, tensor(entries_, {int64, x.device()}));
  }

  /// The status with no doubts, given these matrices, their upper factors, and their solver.
  template <class Solve>
  Tensor settle(const Tensor& A, const Tensor& U, const Solve& solve) {
    const NanGuardPause pause;
    const Tensor pivots = of(status_) - doubtful;
    const Tensor is_pivot = unsqueeze(pivots, -1) == arange(1, A.size(-1) + 1, pivots.options());
    const Tensor x = substitute(U, unsqueeze(where(is_pivot, diagonals(U), 0), -1), Uplo::upper);
    const Tensor again = squeeze(solve(precise_product(A, x)), -1);
    const Tensor is_zero = any(is_pivot & (abs(again) < 0.125), -1);
    const std::vector<int32_t> settled = where(is_zero, pivots, 0).to_vector<int32_t>();
    for (size_t i = 0; i < settled.size(); ++i) codes_[entries_[i]] = settled[i];
    return reshape(tensor(codes_, status_.options()), status_.shape());
  }

 private:
  Tensor status_;
  std::vector<int32_t> codes_;
  std::vector<int64_t> entries_;
};

}  // namespace

Tensor settle_lu_status(const Tensor& A, const Lu& lu) {
  Doubts doubts(lu.status);
  if (doubts.empty()) return lu.status;
  // Nothing is solved by the factors of other shapes.
  if (A.size(-2) != A.size(-1)) return where(lu.status > doubtful, 0, lu.status);
  const Tensor matrices = doubts.of(A);
  const Lu parts = {doubts.of(lu.factors), doubts.of(lu.pivots)};
  return doubts.settle(matrices, parts.factors,
                       [&](const Tensor& b) { return solve_factored(matrices, parts, b, false); });
}

void check_cholesky_pivots(const Tensor& A, const Tensor& L) {
  const double doubt = real_dtype(A.dtype()) == float32 ? pivot_doubt<float> : pivot_doubt<double>;
  const Tensor shares = square(diagonals(L).real()) / diagonals(A).real();
  if (!any_of(shares < doubt)) return;
  Doubts doubts(to(where(amin(shares, -1) < doubt, argmin(shares, -1) + (doubtful + 1), 0), int32));
  const Tensor lower = doubts.of(L);
  const Tensor upper = lower.mH();
  const auto solve = [&](const Tensor& b) {
    return substitute(upper, substitute(lower, b, Uplo::lower), Uplo::upper);
  };
  check_status("cholesky", doubts.settle(hermitian_from_lower(doubts.of(A)), upper, solve),
               BadPivot::indefinite);
}

}  // namespace spool::detail
