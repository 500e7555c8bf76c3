// Cholesky, LU, QR and substitution, with a matrix in each lane. They follow LAPACK's conventions,
// and those that return a vector return the status of kernel::Lapack.

#if defined(SPOOL_LANE_FACTORIZATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LANE_FACTORIZATIONS_INL_H
#undef SPOOL_LANE_FACTORIZATIONS_INL_H
#else
#define SPOOL_LANE_FACTORIZATIONS_INL_H
#endif

#include <spool/backends/cpu/linalg/small/lane_numbers-inl.h>
#include <spool/backends/cpu/linalg/small/small_matrices.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
struct Factorizations {
  using N = LaneNumbers<T>;
  using R = typename N::R;
  using V = typename N::V;
  using Z = typename N::Z;
  using Mask = typename N::Mask;
  using Matrix = typename N::Matrix;

  static HWY_NOINLINE V cholesky(const Matrix a) {
    V status = N::all(0);
    for (int k = 0; k < a.rows; ++k) {
      Z* const column = a.column(k);
      const V pivot = N::re(column[k]);
      const Mask is_positive = pivot > N::all(0);
      status = N::first_failure(status, hn::Not(is_positive), k + 1);
      const V root = hn::Sqrt(N::select(is_positive, pivot, N::all(1)));
      column[k] = N::number(root);
      for (int i = k + 1; i < a.rows; ++i) column[i] = N::div(column[i], root);
      for (int j = k + 1; j < a.rows; ++j) {
        N::subtract_multiple(a.column(j), column, N::conj(column[j]), j, a.rows);
      }
    }
    return status;
  }

  /// Its tests of the pivots are those of `lu_status`.
  static HWY_NOINLINE V lu(const Matrix a, V* pivots) {
    V status = N::all(0);
    V doubt = N::all(0);
    V least = N::all(pivot_doubt<R>);
    for (int k = 0; k < a.rows && k < a.columns; ++k) {
      Z* const column = a.column(k);
      V largest = N::size(column[k]);
      V row = N::all(k);
      for (int i = k + 1; i < a.rows; ++i) {
        row = N::select(N::size(column[i]) > largest, N::all(i), row);
        largest = hn::Max(largest, N::size(column[i]));
      }
      pivots[k] = row + N::all(1);
      for (int i = k + 1; i < a.rows; ++i) {
        const Mask is_chosen = row == N::all(i);
        if (hn::AllFalse(typename N::D(), is_chosen)) continue;
        for (int j = 0; j < a.columns; ++j) N::swap_where(is_chosen, a(k, j), a(i, j));
      }
      V terms = N::all(0);
      V above = N::all(0);
      for (int j = 0; j < k; ++j) {
        terms = terms + N::size(a(k, j)) * N::size(column[j]);
        above = above + N::size(column[j]);
      }
      status = N::first_failure(status, largest <= terms * N::all(pivot_noise<R>), k + 1);
      const Mask is_least = largest < least * terms;
      least = N::select(is_least, largest / terms, least);
      doubt = N::first_failure(doubt, N::all(k) * largest < N::all(pivot_doubt<R>) * above,
                               kernel::Lapack::doubtful + k + 1);
      doubt = N::select(is_least, N::all(kernel::Lapack::doubtful + k + 1), doubt);
      const Z pivot = N::select(largest == N::all(0), N::number(N::all(1)), column[k]);
      for (int i = k + 1; i < a.rows; ++i) column[i] = N::div(column[i], pivot);
      for (int j = k + 1; j < a.columns; ++j) {
        N::subtract_multiple(a.column(j), column, a(k, j), k + 1, a.rows);
      }
    }
    return N::select(status == N::all(0), doubt, status);
  }

  /// Overwrites `x` with the solution.
  static HWY_NOINLINE V substitute(const kernel::Lapack kernel, const Matrix a, const Matrix x) {
    V status = N::all(0);
    for (int step = 0; step < a.rows; ++step) {
      const int k = kernel.upper ? a.rows - 1 - step : step;
      const int begin = kernel.upper ? 0 : k + 1;
      const int end = kernel.upper ? k : a.rows;
      if (!kernel.unit_diagonal) {
        status = N::first_failure(status, N::size(a(step, step)) == N::all(0), step + 1);
        for (int j = 0; j < x.columns; ++j) x(k, j) = N::div(x(k, j), a(k, k));
      }
      for (int j = 0; j < x.columns; ++j) {
        N::subtract_multiple(x.column(j), a.column(k), x(k, j), begin, end);
      }
    }
    return status;
  }

  /// Applies I - tau v v^H to the columns of `a` from `first` on. v is 0 above row `k` and 1 there.
  static HWY_NOINLINE void reflect(const Matrix a, int first, const Z* v, int k, const Z& tau) {
    for (int j = first; j < a.columns; ++j) {
      Z* const column = a.column(j);
      Z dot = column[k];
      for (int i = k + 1; i < a.rows; ++i) dot = N::add(dot, N::mul(N::conj(v[i]), column[i]));
      dot = N::mul(dot, tau);
      column[k] = N::sub(column[k], dot);
      N::subtract_multiple(column, v, dot, k + 1, a.rows);
    }
  }

  /// Leaves R, whose diagonal is real, in the upper triangle of `a`. `q` may have no columns.
  static HWY_NOINLINE void qr(const Matrix a, const Matrix q) {
    const int steps = HWY_MIN(a.rows, a.columns);
    Z taus[small_size];
    for (int k = 0; k < steps; ++k) {
      Z* const column = a.column(k);
      const V scale = N::normalize(column + k, a.rows - k);
      const Z head = column[k];
      const V tail = N::sum_of_squares(column + k + 1, a.rows - k - 1);
      const Mask is_done = tail + N::size(N::im(head)) == N::all(0);
      const V length = hn::Sqrt(N::squared(head) + tail);
      const V beta = N::select(N::re(head) < N::all(0), length, hn::Neg(length));
      const Z gap = N::select(is_done, N::number(N::all(1)), N::sub(head, N::number(beta)));
      taus[k] = N::select(is_done, N::number(N::all(0)), N::div(gap, hn::Neg(beta)));
      const Z inverse = N::div(N::conj(gap), N::squared(gap));
      for (int i = k + 1; i < a.rows; ++i) column[i] = N::mul(column[i], inverse);
      column[k] = N::number(N::select(is_done, N::re(head), beta) * scale);
      reflect(a, k + 1, column, k, N::conj(taus[k]));
    }
    N::set_identity(q);
    for (int k = steps - 1; k >= 0; --k) {
      reflect(q, k, a.column(k), k, taus[k]);
      for (int i = k + 1; i < a.rows; ++i) a(i, k) = N::number(N::all(0));
    }
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
