#pragma once

#include <spool/backends/family.h>
#include <spool/tensor/complex.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail {
namespace kernel {

/// One of LAPACK's problems, for each matrix of A, which is [batch, m, n].
///
/// Inputs: A and, for a solve, B. Outputs: a status, the values, and a left and a right matrix.
///
///   routine            A                    values        left      right
///   cholesky           its lower triangle                 L
///   lu                                      pivots        L and U
///   qr                                                    Q?        R
///   eigh               its lower triangle   ascending     V?
///   svd                m >= n               descending    U?        Vh?
///   eig                square               complex       V?
///   triangular_solve   one triangle                       X
///
/// Those with a ? are optional, and so is the status of a solve. Q and U have min(m, n) or m
/// columns. Pivots are int32 and count from 1. The values are [batch, min(m, n), 1], and the status
/// is int32 and [batch, 1, 1]. Those two and X are contiguous, the other outputs are dense, and the
/// inputs have any strides. No size is 0, and A's dtype is one of BlasTypes.
///
/// A status is 0, one of the constants here, or the position from 1 of the first pivot that is zero
/// or, for cholesky, not positive. Where it is not 0, only lu and a solve give meaningful outputs.
struct Lapack {
  enum class Routine : uint8_t { cholesky, lu, qr, eigh, svd, eig, triangular_solve };
  static constexpr int32_t not_finite = -1;
  static constexpr int32_t not_converged = -2;
  static constexpr int32_t overflowed = -3;
  /// Plus the position of lu's least pivot, if that is small but none is zero.
  static constexpr int32_t doubtful = 1 << 20;

  Routine routine = Routine::lu;
  // These are for a solve.
  bool upper = false;
  bool unit_diagonal = false;

  struct Rows {
    int64_t begin;
    int64_t end;
  };
  /// The part of a column of A that is read.
  constexpr Rows rows_read(int64_t column, int64_t rows) const {
    if (routine == Routine::cholesky || routine == Routine::eigh) return {column, rows};
    if (routine != Routine::triangular_solve) return {0, rows};
    const int64_t skipped = unit_diagonal ? 1 : 0;
    return upper ? Rows{0, column + 1 - skipped} : Rows{column + skipped, rows};
  }
};

/// Copies each matrix of the first input, and swaps its rows as the second, lu's pivots, says. The
/// matrices are [batch, m, n], and the pivots are [batch, k, 1] and from 1 to m. The output is
/// contiguous, and the inputs have any strides.
struct SwapRows {
  /// Makes the swaps in the opposite order, which undoes them.
  bool inverse = false;
};

}  // namespace kernel

/// The operands of kernel::Lapack by name. Those that are absent are null.
struct LapackOperands {
  explicit LapackOperands(const Operands& all)
      : a(all.in(0)),
        b(all.has_in(1) ? all.inputs[1] : nullptr),
        status(all.outputs[0]),
        values(all.outputs[1]),
        left(all.outputs[2]),
        right(all.outputs[3]) {}

  int64_t batch() const { return a.shape[0]; }
  int64_t rows() const { return a.shape[1]; }
  int64_t columns() const { return a.shape[2]; }
  int64_t steps() const { return std::min(rows(), columns()); }

  const View& a;
  const View* b;
  const View* status;
  const View* values;
  const View* left;
  const View* right;
};

/// |re| + |im|, by which LAPACK chooses pivots.
template <class T>
constexpr RealOf<T> pivot_size(T x) {
  if constexpr (ComplexNumber<T>) {
    return pivot_size(x.real()) + pivot_size(x.imag());
  } else {
    return x < 0 ? -x : x;
  }
}

/// A pivot of lu counts as zero if it is at most this share of the terms that were subtracted to
/// make it. It is then only their rounding error, as in most matrices that are exactly singular.
/// float32 has no digits to spare for a wider margin.
template <class R>
inline constexpr R pivot_noise = sizeof(R) == 4 ? 0x1p-22 : 0x1p-47;

/// Below this share, it may still be only rounding error: see Note [Doubtful pivots]. It is above
/// the square root of epsilon, since two pivots may share the smallness of one.
template <class R>
inline constexpr R pivot_doubt = sizeof(R) == 4 ? 0x1p-9 : 0x1p-23;

/// The status of lu, from column-major factors with `steps` pivots.
template <class T>
constexpr int32_t lu_status(const T* lu, int64_t leading, int64_t steps) {
  for (int64_t k = 0; k < steps; ++k) {
    if (pivot_size(lu[k * (leading + 1)]) * 0 != 0) return kernel::Lapack::overflowed;
  }
  int32_t status = 0;
  using R = RealOf<T>;
  double least = pivot_doubt<R>;
  for (int32_t k = 0; k < steps; ++k) {
    const T* column = lu + k * leading;
    const double pivot = pivot_size(column[k]);
    double above = 0;
    for (int64_t j = 0; j < k; ++j) above += pivot_size(column[j]);
    // No element of L exceeds 2, so its row, which is scattered, is often not needed.
    if (pivot > 2 * pivot_doubt<R> * above) continue;
    double terms = 0;
    for (int64_t j = 0; j < k; ++j) {
      terms += pivot_size(lu[j * leading + k]) * pivot_size(column[j]);
    }
    if (pivot <= pivot_noise<R> * terms) return k + 1;
    const bool is_least = pivot < least * terms;
    if (is_least) least = pivot / terms;
    // In a sparse matrix, the terms themselves may be only rounding errors.
    if (is_least || (status == 0 && k * pivot < pivot_doubt<R> * above)) {
      status = kernel::Lapack::doubtful + k + 1;
    }
  }
  return status;
}

/// An element of a real matrix's eigenvector. LAPACK gives a conjugate pair as a column of real
/// parts and one of imaginary parts; `imaginary` is that part of this column's eigenvalue.
template <class R>
constexpr Complex<R> unpack_eigenvector(const R* element, int64_t leading, R imaginary) {
  if (imaginary == 0) return element[0];
  return imaginary > 0 ? Complex<R>(element[0], element[leading])
                       : Complex<R>(element[-leading], -element[0]);
}

namespace cpu {
void run(const kernel::Lapack& kernel, const Operands& operands);
void run(const kernel::SwapRows& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Lapack> descriptor<kernel::Lapack> = {
    .name = "Lapack",
    .on_cpu = cpu::run,
    .cost = [](const kernel::Lapack&, const Operands& operands) {
      return Cost{operands.largest(), 4 + LapackOperands(operands).steps() / 16.0};
    }};

template <>
inline constexpr Descriptor<kernel::SwapRows> descriptor<kernel::SwapRows> = {.name = "SwapRows",
                                                                              .on_cpu = cpu::run};

}  // namespace spool::detail
