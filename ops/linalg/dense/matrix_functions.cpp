// Powers, the exponential, norms and condition numbers, all composed of other ops.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/dense/support.h>

#include <array>
#include <cmath>
#include <limits>

namespace spool {

using namespace detail;

namespace {

Dims matrix_axes() { return {-2, -1}; }

/// How many halvings bring a size with this binary logarithm down to 1.
Tensor halvings_for(const Tensor& log_size) { return clamp_min(ceil(log_size), 0); }

/// Taylor's polynomial by Paterson and Stockmeyer's scheme, from the powers 0 to 4 of matrices. Its
/// degree makes it exact to rounding where their norm is at most 1.
Tensor exponential_series(const std::array<Tensor, 5>& powers) {
  const int degree = real_dtype(powers[1].dtype()) == float32 ? 12 : 20;
  const auto coefficient = [](int k) { return 1 / std::tgamma(k + 1); };
  Tensor total = powers[4] * coefficient(degree);
  for (int k = degree - 1; k >= 0; --k) {
    total = std::move(total) + powers[k % 4] * coefficient(k);
    if (k % 4 == 0 && k > 0) total = matmul(total, powers[4]);
  }
  return total;
}

/// Squares each matrix as many times as its own element of `counts` says.
Tensor square_repeatedly(Tensor X, const Tensor& counts) {
  const auto least = amin(counts).item<int64_t>();
  const auto most = amax(counts).item<int64_t>();
  for (int64_t step = 0; step < least; ++step) X = matmul(X, X);
  for (int64_t step = least; step < most; ++step) {
    // A finished matrix is zeroed, since its square might overflow and spoil the gradient.
    const Tensor goes_on = counts > step;
    const Tensor active = where(goes_on, X, 0);
    X = where(goes_on, matmul(active, active), X);
  }
  return X;
}

void check_has_norm(const char* op, const Tensor& x) {
  require_dtype<UnionOf<FloatingTypes, ComplexTypes>>(op, x.dtype());
}

Tensor as_real(const Tensor& x) { return x.is_complex() ? abs(x) : x; }

/// Applies `reduce` to A with the axes `dim` last, and puts those back if they are to be kept.
template <class Reduce>
Tensor over_matrices(const Tensor& A, const Dims& dim, bool keepdim, const Reduce& reduce) {
  constexpr const char* op = "matrix_norm";
  const CalledOp called(op);
  check_has_matrices(op, A);
  check_has_norm(op, A);
  if (dim.size() != 2) fail("{}: dim is {}; it must name two axes", op, dim);
  const Tensor norms = reduce(movedim(A, dim, matrix_axes()));
  return keepdim ? movedim(norms.unsqueeze(-1).unsqueeze(-1), matrix_axes(), dim) : norms;
}

void check_order(const char* op, double ord) {
  if (std::abs(ord) == 1 || std::abs(ord) == 2 || std::isinf(ord)) return;
  fail(
      "{}: ord is {}; for a matrix it must be 1, 2, infinity, the negative of one, or a MatrixNorm",
      op, ord);
}

template <class Order>
Tensor cond_by_inverse(const Tensor& A, Order ord) {
  if (autocasts()) return autocast("cond", cond_by_inverse<Order>, A, ord);
  check_square("cond", A);
  const Tensor is_singular = settle_lu_status(A, factor_lu("cond", A, BadPivot::allowed)) != 0;
  const Tensor regular = where(is_singular.unsqueeze(-1).unsqueeze(-1), identity_like(A), A);
  return where(is_singular, std::numeric_limits<double>::infinity(),
               linalg::matrix_norm(regular, ord) * linalg::matrix_norm(linalg::inv(regular), ord));
}

}  // namespace

Tensor linalg::matrix_power(const Tensor& A, int64_t n) {
  const CalledOp called("matrix_power");
  if (autocasts()) return autocast("matrix_power", matrix_power, A, n);
  check_has_square_matrices("matrix_power", A);
  if (n == 0) {
    return record("matrix_power", clone(contiguous(identity_like(A))), {A}, saved(),
                  [](const Tensor& grad) { return zeros_like(grad); });
  }
  if (n == 1) return clone(A);
  Tensor square = n < 0 ? inv(A) : A;
  Tensor product;
  for (uint64_t bits = n < 0 ? 0 - static_cast<uint64_t>(n) : n;; bits /= 2) {
    if (bits % 2 == 1) product = product.defined() ? matmul(product, square) : square;
    if (bits == 1) return product;
    square = matmul(square, square);
  }
}

// Scaling and squaring. As Al-Mohy and Higham showed, the roots of the norms of A's powers bound
// the series' error, and may be far below the norm of A, which would ask for squarings that only
// lose accuracy.
Tensor linalg::matrix_exp(const Tensor& A) {
  constexpr const char* op = "matrix_exp";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, matrix_exp, A);
  if (is_half(A.dtype())) return to(matrix_exp(to(A, float32)), A.dtype());
  check_square(op, A);
  if (A.numel() == 0) return clone(A);
  const Tensor largest = amax(abs(detach(A)), matrix_axes(), true);
  check_status(op,
               to(~isfinite(reshape(largest, batch_of(A))), int32) * kernel::Lapack::not_finite);
  const int64_t n = A.size(-1);
  if (n == 1) return exp(A);

  // The first scaling only keeps the fourth power from overflowing.
  const double headroom = largest.dtype() == float32 ? 28 : 240;
  const Tensor first = halvings_for(log2(largest) + (std::log2(n) - headroom));
  std::array<Tensor, 5> powers = {eye(n, A.options()), A * pow(0.5, first)};
  for (size_t k = 2; k < powers.size(); ++k) powers[k] = matmul(powers[k - 1], powers[1]);
  const auto log_root = [&](size_t k) {
    return log2(matrix_norm(detach(powers[k]), 1, matrix_axes(), true)) / k;
  };
  const Tensor second = halvings_for(maximum(log_root(3), log_root(4)));
  for (size_t k = 1; k < powers.size(); ++k) powers[k] = powers[k] * pow(0.5, second * k);
  return square_repeatedly(exponential_series(powers), first + second);
}

Tensor linalg::matrix_norm(const Tensor& A, MatrixNorm ord, const Dims& dim, Flag keepdim) {
  return over_matrices(A, dim, keepdim, [&](const Tensor& X) {
    return ord == MatrixNorm::fro ? vector_norm(X, 2, matrix_axes()) : sum(svdvals(X), -1);
  });
}

Tensor linalg::matrix_norm(const Tensor& A, double ord, const Dims& dim, Flag keepdim) {
  return over_matrices(A, dim, keepdim, [&](const Tensor& X) {
    check_order("matrix_norm", ord);
    const Tensor sizes =
        std::abs(ord) == 2 ? svdvals(X) : vector_norm(X, 1, std::isinf(ord) ? -1 : -2);
    if (ord < 0) return amin(sizes, -1);
    return sizes.size(-1) == 0 ? sum(sizes, -1) : amax(sizes, -1);
  });
}

Tensor linalg::vector_norm(const Tensor& x, double ord) {
  const CalledOp called("vector_norm");
  check_has_norm("vector_norm", x);
  return spool::norm(as_real(x), ord);
}

Tensor linalg::vector_norm(const Tensor& x, double ord, const Dims& dim, Flag keepdim) {
  const CalledOp called("vector_norm");
  check_has_norm("vector_norm", x);
  return spool::norm(as_real(x), ord, dim, keepdim);
}

Tensor linalg::norm(const Tensor& x, std::optional<double> ord) {
  const CalledOp called("norm");
  return ord ? linalg::norm(x, ord, all_axes(x.ndim())) : vector_norm(x);
}

Tensor linalg::norm(const Tensor& x, std::optional<double> ord, const Dims& dim, Flag keepdim) {
  const CalledOp called("norm");
  if (!ord || dim.size() == 1) return vector_norm(x, ord.value_or(2), dim, keepdim);
  if (dim.size() != 2) {
    fail("norm: an ord needs one axis or two, not {}; name them, or use vector_norm", dim.size());
  }
  return matrix_norm(x, *ord, dim, keepdim);
}

Tensor linalg::cond(const Tensor& A, double ord) {
  const CalledOp called("cond");
  check_order("cond", ord);
  if (std::abs(ord) != 2) return cond_by_inverse(A, ord);
  const Tensor S = svdvals(A);
  if (S.size(-1) == 0) return sum(S, -1);
  const Tensor largest = select(S, -1, 0);
  const Tensor smallest = select(S, -1, -1);
  // A matrix of zeros is as singular as any other.
  const Tensor nonzero = where(largest == 0, 1, largest);
  return ord > 0 ? nonzero / smallest : smallest / nonzero;
}

Tensor linalg::cond(const Tensor& A, MatrixNorm ord) {
  const CalledOp called("cond");
  return cond_by_inverse(A, ord);
}

}  // namespace spool
