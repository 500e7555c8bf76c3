// Eigenvalues and eigenvectors of one small matrix, in double precision: reduction to
// Hessenberg form, Francis's double-shift QR iteration, and back substitution. A real matrix stays
// real until only blocks of 2 x 2 are left, so its eigenvalues are real or exact conjugates.

#include <spool/backends/cpu/linalg/small/small_matrices.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>

namespace spool::detail::cpu {
namespace {

using Z = std::complex<double>;
constexpr double epsilon = std::numeric_limits<double>::epsilon();
/// In a matrix whose largest element is about 1, anything less counts as 0.
constexpr double tiny = 1e-150;

double conjugate(double x) { return x; }
Z conjugate(Z z) { return std::conj(z); }
double magnitude(double x) { return std::abs(x); }
double magnitude(Z z) { return std::sqrt(std::norm(z)); }

/// The matrix is z h z^H throughout.
template <class T>
struct Schur {
  int n;
  /// n, or 0 if z is not wanted.
  int z_rows;
  T h[small_size][small_size];
  T z[small_size][small_size];

  /// Reflects the `length` rows and columns from `first`, so that `v` would become a multiple of
  /// the first axis. Those rows are zero before column `first` - 1, and those columns from `end`.
  [[gnu::always_inline]] void reflect(T* v, int length, int first, int end) {
    double scale = 0;
    for (int i = 1; i < length; ++i) scale += pivot_size(v[i]);
    if (scale < tiny) return;
    scale = 1 / (scale + pivot_size(v[0]));
    double squares = 0;
    for (int i = 0; i < length; ++i) squares += std::norm(v[i] *= scale);
    const double norm = std::sqrt(squares);
    const double head = magnitude(v[0]);
    v[0] += head < tiny ? T(norm) : v[0] * (norm / head);
    const double weight = 1 / (squares + norm * head);

    for (int j = std::max(first - 1, 0); j < n; ++j) {
      T dot = 0;
      for (int i = 0; i < length; ++i) dot += conjugate(v[i]) * h[first + i][j];
      for (int i = 0; i < length; ++i) h[first + i][j] -= v[i] * (dot * weight);
    }
    for (int i = 0; i < end + z_rows; ++i) {
      T* const row = (i < end ? h[i] : z[i - end]) + first;
      T dot = 0;
      for (int j = 0; j < length; ++j) dot += row[j] * v[j];
      for (int j = 0; j < length; ++j) row[j] -= (dot * weight) * conjugate(v[j]);
    }
  }

  /// Reflects so that `column` is zero in the `length` - 1 rows below its subdiagonal.
  [[gnu::always_inline]] void clear_below(int column, int length, int end) {
    T v[small_size];
    for (int i = 0; i < length; ++i) v[i] = h[column + 1 + i][column];
    reflect(v, length, column + 1, end);
    for (int i = 1; i < length; ++i) h[column + 1 + i][column] = 0;
  }

  /// Rounding errors are in proportion to the largest element, so a matrix in which some row and
  /// its column differ much in size must first be scaled, as LAPACK does.
  bool is_balanced() const {
    for (int k = 0; k < n; ++k) {
      double column = 0;
      double row = 0;
      for (int i = 0; i < n; ++i) {
        column += pivot_size(h[i][k]);
        row += pivot_size(h[k][i]);
      }
      const double less = std::min(column, row);
      if (less > 0 && std::max(column, row) > 64 * less) return false;
    }
    return true;
  }

  /// Whether the subdiagonal is negligible in row `i`, in which case it becomes 0.
  bool splits_at(int i) {
    const double beside = pivot_size(h[i - 1][i - 1]) + pivot_size(h[i][i]);
    if (pivot_size(h[i][i - 1]) > std::max(epsilon * beside, tiny)) return false;
    h[i][i - 1] = 0;
    return true;
  }

  /// One step on the block from `low` to `high`, shifted by the eigenvalues of its last 2 x 2.
  void francis_step(int low, int high, bool is_stalled) {
    T a = h[high - 1][high - 1];
    T d = h[high][high];
    T cross = h[high - 1][high] * h[high][high - 1];
    if (is_stalled) {
      // Any unrelated shift breaks a cycle, such as that of a permutation.
      const double size = pivot_size(h[high][high - 1]) + pivot_size(h[high - 1][high - 2]);
      a = d += 0.75 * size;
      cross = -0.4375 * size * size;
    }
    a -= h[low][low];
    d -= h[low][low];
    T v[3] = {(a * d - cross) / h[low + 1][low] + h[low][low + 1],
              h[low + 1][low + 1] - h[low][low] - a - d, h[low + 2][low + 1]};
    reflect(v, 3, low, std::min(low + 3, high) + 1);
    for (int k = low; k < high - 2; ++k) clear_below(k, 3, std::min(k + 4, high) + 1);
    clear_below(high - 2, 2, high + 1);
  }

  /// Makes h upper triangular but for blocks of 2 x 2. Returns whether that converged.
  bool reduce() {
    for (int k = 0; k + 2 < n; ++k) clear_below(k, n - k - 1, n);
    for (int high = n - 1, steps = 0; high > 0;) {
      int low = high;
      while (low > 0 && !splits_at(low)) --low;
      if (high - low < 2) {
        high = low - 1;
        steps = 0;
        continue;
      }
      if (++steps > 100) return false;
      francis_step(low, high, steps % 10 == 0);
    }
    return true;
  }
};

/// Makes each block of 2 x 2 triangular. Of a conjugate pair, the one above the real axis is first.
void split_blocks(Schur<Z>& s) {
  for (int k = 0; k + 1 < s.n; ++k) {
    const Z below = s.h[k + 1][k];
    if (below == 0.0) continue;
    const Z last = s.h[k + 1][k + 1];
    const Z half_gap = (s.h[k][k] - last) / 2.0;
    const Z cross = s.h[k][k + 1] * below;
    const Z square = half_gap * half_gap + cross;
    const bool is_pair = square.imag() == 0 && square.real() < 0 && half_gap.imag() == 0;
    Z root = is_pair ? Z(0, std::sqrt(-square.real())) : std::sqrt(square);
    if ((std::conj(half_gap) * root).real() < 0) root = -root;
    const Z offset = half_gap + root;
    Z eigenvector[2] = {offset, below};
    if (s.z_rows > 0) s.reflect(eigenvector, 2, k, k + 2);
    s.h[k][k] = last + offset;
    s.h[k + 1][k + 1] = is_pair || offset == 0.0 ? last + std::conj(offset) : last - cross / offset;
    s.h[k + 1][k] = 0;
  }
}

/// The eigenvector for the kth diagonal element, with a norm of 1 and its largest element real.
void find_eigenvector(const Schur<Z>& s, int k, bool is_real, Z* vector) {
  const Z value = s.h[k][k];
  Z x[small_size];
  x[k] = 1;
  for (int i = k - 1; i >= 0; --i) {
    Z sum = 0;
    for (int j = i + 1; j <= k; ++j) sum += s.h[i][j] * x[j];
    Z gap = value - s.h[i][i];
    if (pivot_size(gap) < std::max(epsilon * pivot_size(value), tiny)) gap = epsilon;
    x[i] = sum * (std::conj(gap) / std::norm(gap));
    if (const double size = pivot_size(x[i]); size > 1) {
      for (int j = i; j <= k; ++j) x[j] /= size;
    }
  }
  Z largest = 0;
  double squares = 0;
  for (int i = 0; i < s.n; ++i) {
    Z sum = 0;
    for (int j = 0; j <= k; ++j) sum += s.z[i][j] * x[j];
    vector[i] = is_real ? sum.real() : sum;
    squares += std::norm(vector[i]);
    if (std::norm(vector[i]) > std::norm(largest)) largest = vector[i];
  }
  const Z factor = std::conj(largest) / (magnitude(largest) * std::sqrt(squares));
  for (int i = 0; i < s.n; ++i) vector[i] *= factor;
}

template <class Element>
bool eig(const LapackOperands& operands, int64_t entry) {
  using R = RealOf<Element>;
  constexpr bool is_real = !ComplexNumber<Element>;
  const int n = static_cast<int>(operands.rows());
  const View& a = operands.a;
  Schur<std::conditional_t<is_real, double, Z>> s;
  s.n = n;
  s.z_rows = operands.left != nullptr ? n : 0;
  double total = 0;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) {
      const Element x = a.as<Element>()[entry * a.strides[0] + i * a.strides[1] + j * a.strides[2]];
      if constexpr (is_real) {
        s.h[i][j] = x;
      } else {
        s.h[i][j] = {x.re, x.im};
      }
      s.z[i][j] = i == j ? 1 : 0;
      total += pivot_size(s.h[i][j]);
    }
  }
  if (!std::isfinite(total)) return false;
  const double scale = total > 0 ? std::ldexp(1.0, std::ilogb(total)) : 1;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) {
      // LAPACK has the safeguards for elements whose products would underflow.
      if (s.h[i][j] != 0.0 && pivot_size(s.h[i][j] /= scale) < 1e-60) return false;
    }
  }
  if (!s.is_balanced() || !s.reduce()) return false;

  Schur<Z> triangular;
  triangular.n = n;
  triangular.z_rows = s.z_rows;
  for (int i = 0; i < n; ++i) {
    std::copy_n(s.h[i], n, triangular.h[i]);
    std::copy_n(s.z[i], n, triangular.z[i]);
  }
  split_blocks(triangular);

  const auto narrow = [](Z z) { return Complex<R>(z.real(), z.imag()); };
  Z vector[small_size];
  for (int k = 0; k < n; ++k) {
    const Z value = triangular.h[k][k];
    operands.values->as<Complex<R>>()[entry * n + k] = narrow(value * scale);
    if (operands.left == nullptr) continue;
    if (is_real && value.imag() < 0) {
      for (int i = 0; i < n; ++i) vector[i] = std::conj(vector[i]);
    } else {
      find_eigenvector(triangular, k, is_real && value.imag() == 0, vector);
    }
    const Shape& strides = operands.left->strides;
    Complex<R>* const column =
        operands.left->as<Complex<R>>() + entry * strides[0] + k * strides[2];
    for (int i = 0; i < n; ++i) column[i * strides[1]] = narrow(vector[i]);
  }
  return true;
}

}  // namespace

bool small_eig(const LapackOperands& operands, int64_t entry) {
  return dispatch<BlasTypes>("eig", operands.a.dtype,
                             [&]<class Element>() { return eig<Element>(operands, entry); });
}

}  // namespace spool::detail::cpu
