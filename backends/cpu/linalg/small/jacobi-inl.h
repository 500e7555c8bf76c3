// Hermitian eigenvalues and singular values by Jacobi's rotations, with a matrix in each lane.
// Every matrix takes the same steps, and one that has converged is rotated by the identity.

#if defined(SPOOL_LANE_JACOBI_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LANE_JACOBI_INL_H
#undef SPOOL_LANE_JACOBI_INL_H
#else
#define SPOOL_LANE_JACOBI_INL_H
#endif

#include <spool/backends/cpu/linalg/small/factorizations-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
struct Jacobi {
  using N = LaneNumbers<T>;
  using R = typename N::R;
  using V = typename N::V;
  using Z = typename N::Z;
  using Mask = typename N::Mask;
  using Matrix = typename N::Matrix;
  static constexpr R epsilon = std::numeric_limits<R>::epsilon();
  /// Convergence is quadratic, and takes about 10 for the largest of these matrices.
  static constexpr int most_sweeps = 60;

  /// Diagonalizes [alpha, gamma; conj(gamma), beta], from a matrix of `rows` that was normalized.
  struct Rotation {
    HWY_INLINE Rotation(V alpha, V beta, Z gamma, int rows) {
      const V coupling = N::squared(gamma);
      // The floor ends the work on columns that hold only rounding errors.
      constexpr R floor = epsilon * epsilon / 16;
      const V negligible = hn::Abs(alpha * beta) * N::all(rows * epsilon * epsilon);
      is_needed = coupling > hn::Max(negligible, N::all(floor * floor));
      const V half_gap = (beta - alpha) * N::all(0.5);
      const V root = hn::Sqrt(half_gap * half_gap + coupling);
      const V divisor = half_gap + N::select(half_gap < N::all(0), hn::Neg(root), root);
      const V ratio = hn::IfThenElseZero(is_needed, N::all(1) / divisor);
      shift = ratio * coupling;
      cosine = N::all(1) / hn::Sqrt(N::all(1) + shift * ratio);
      sine = N::mul(gamma, ratio * cosine);
    }

    HWY_INLINE void apply(const Matrix& a, int p, int q) const {
      Z* const left = a.column(p);
      Z* const right = a.column(q);
      for (int i = 0; i < a.rows; ++i) {
        const Z x = left[i];
        left[i] = N::sub(N::mul(x, cosine), N::mul(right[i], N::conj(sine)));
        right[i] = N::add(N::mul(right[i], cosine), N::mul(x, sine));
      }
    }

    Mask is_needed;
    /// What alpha loses and beta gains.
    V shift;
    V cosine;
    Z sine;
  };

  /// Rotates both sides of a Hermitian matrix. Returns the lanes that needed it.
  static HWY_INLINE Mask rotate_hermitian(const Matrix& a, const Matrix& v, int p, int q) {
    const V alpha = N::re(a(p, p));
    const V beta = N::re(a(q, q));
    const Z gamma = a(p, q);
    const Rotation rotation(alpha, beta, gamma, 1);
    rotation.apply(a, p, q);
    rotation.apply(v, p, q);
    a(p, p) = N::number(alpha - rotation.shift);
    a(q, q) = N::number(beta + rotation.shift);
    a(p, q) = N::select(rotation.is_needed, N::number(N::all(0)), gamma);
    a(q, p) = N::conj(a(p, q));
    for (int j = 0; j < a.columns; ++j) {
      a(p, j) = N::conj(a(j, p));
      a(q, j) = N::conj(a(j, q));
    }
    return rotation.is_needed;
  }

  /// Makes two columns orthogonal. Returns the lanes that needed it.
  static HWY_INLINE Mask rotate_columns(const Matrix& a, const Matrix& v, int p, int q) {
    V alpha = N::all(0);
    V beta = N::all(0);
    Z gamma = N::number(N::all(0));
    for (int i = 0; i < a.rows; ++i) {
      alpha = alpha + N::squared(a(i, p));
      beta = beta + N::squared(a(i, q));
      gamma = N::add(gamma, N::mul(N::conj(a(i, p)), a(i, q)));
    }
    const Rotation rotation(alpha, beta, gamma, a.rows);
    rotation.apply(a, p, q);
    rotation.apply(v, p, q);
    return rotation.is_needed;
  }

  /// Sweeps over the pairs of columns until none needs a rotation, and returns the status.
  static HWY_NOINLINE V sweep(const Matrix a, const Matrix v, bool is_hermitian) {
    const int n = a.columns;
    N::set_identity(v);
    for (int sweeps = 1;; ++sweeps) {
      Mask rotated = hn::FirstN(typename N::D(), 0);
      // Pairs with one sum share no column, so the processor can overlap their square roots.
      for (int sum = 1; sum <= 2 * n - 3; ++sum) {
        for (int p = HWY_MAX(0, sum - n + 1); 2 * p < sum; ++p) {
          rotated = hn::Or(rotated, is_hermitian ? rotate_hermitian(a, v, p, sum - p)
                                                 : rotate_columns(a, v, p, sum - p));
        }
      }
      if (sweeps == most_sweeps || hn::AllFalse(typename N::D(), rotated)) {
        return N::first_failure(N::all(0), rotated, kernel::Lapack::not_converged);
      }
    }
  }

  /// Sorts `values`, and the columns of both matrices with them.
  static HWY_NOINLINE void sort(V* values, bool descending, const Matrix a, const Matrix b) {
    for (int end = a.columns; end > 1; --end) {
      for (int j = 1; j < end; ++j) {
        const Mask swaps = descending ? values[j - 1] < values[j] : values[j - 1] > values[j];
        N::swap_where(swaps, values[j - 1], values[j]);
        for (int i = 0; i < a.rows; ++i) N::swap_where(swaps, a(i, j - 1), a(i, j));
        for (int i = 0; i < b.rows; ++i) N::swap_where(swaps, b(i, j - 1), b(i, j));
      }
    }
  }

  /// `v` has no rows if only the values are wanted.
  static HWY_NOINLINE V eigh(const Matrix a, V* values, const Matrix v) {
    for (int j = 0; j < a.columns; ++j) {
      a(j, j) = N::number(N::re(a(j, j)));
      for (int i = 0; i < j; ++i) a(i, j) = N::conj(a(j, i));
    }
    const V scale = N::normalize(a.data, a.rows * a.columns);
    const V status = sweep(a, v, true);
    for (int j = 0; j < a.columns; ++j) values[j] = N::re(a(j, j)) * scale;
    sort(values, false, v, {a.data, 0, 0});
    return status;
  }

  /// Gives V and not its adjoint. It has no rows if only the values are wanted.
  static HWY_NOINLINE V svd(const Matrix a, V* values, const Matrix u, const Matrix v) {
    const V scale = N::normalize(a.data, a.rows * a.columns);
    const V status = sweep(a, v, false);
    for (int j = 0; j < a.columns; ++j) {
      const V column_scale = N::normalize(a.column(j), a.rows);
      values[j] = hn::Sqrt(N::sum_of_squares(a.column(j), a.rows)) * column_scale * scale;
    }
    sort(values, true, v, {a.data, v.rows == 0 ? 0 : a.rows, a.columns});
    if (v.rows == 0) return status;
    // The columns are orthogonal, so QR only normalizes them, and fills in any that are missing.
    Factorizations<T>::qr(a, u);
    for (int j = 0; j < a.columns; ++j) {
      const V sign = N::select(N::re(a(j, j)) < N::all(0), N::all(-1), N::all(1));
      for (int i = 0; i < u.rows; ++i) u(i, j) = N::mul(u(i, j), sign);
    }
    return status;
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
