// Real and complex numbers with a value in each lane, under the same names, so that an algorithm is
// written once. Nothing uses fused multiply-adds: every instruction set gives the same bits, and
// terms that should cancel do. Include it after <hwy/highway.h>, once for each target.

#if defined(SPOOL_LANE_NUMBERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LANE_NUMBERS_INL_H
#undef SPOOL_LANE_NUMBERS_INL_H
#else
#define SPOOL_LANE_NUMBERS_INL_H
#endif

#include <spool/backends/cpu/simd/square-inl.h>
#include <spool/tensor/complex.h>

#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// For T of BlasTypes, a `Z` holds a T in each lane, and a `V` holds a real number.
template <class T>
struct LaneNumbers {
  using R = RealOf<T>;
  using D = hn::ScalableTag<R>;
  using V = hn::Vec<D>;
  using Mask = hn::Mask<D>;
  struct Pair {
    V re;
    V im;
  };
  using Z = std::conditional_t<ComplexNumber<T>, Pair, V>;

  /// Column-major.
  struct Matrix {
    Z* data;
    int rows;
    int columns;

    HWY_INLINE Z* column(int j) const { return data + j * rows; }
    HWY_INLINE Z& operator()(int i, int j) const { return column(j)[i]; }
  };

  static HWY_INLINE V all(R x) { return hn::Set(D(), x); }
  static HWY_INLINE Z number(V x) {
    if constexpr (ComplexNumber<T>) {
      return {x, all(0)};
    } else {
      return x;
    }
  }

  static HWY_INLINE V re(V x) { return x; }
  static HWY_INLINE V re(Pair z) { return z.re; }
  static HWY_INLINE V im(V) { return all(0); }
  static HWY_INLINE V im(Pair z) { return z.im; }
  static HWY_INLINE V conj(V x) { return x; }
  static HWY_INLINE Pair conj(Pair z) { return {z.re, hn::Neg(z.im)}; }
  static HWY_INLINE V squared(V x) { return x * x; }
  static HWY_INLINE V squared(Pair z) { return z.re * z.re + z.im * z.im; }
  /// As `pivot_size`.
  static HWY_INLINE V size(V x) { return hn::Abs(x); }
  static HWY_INLINE V size(Pair z) { return hn::Abs(z.re) + hn::Abs(z.im); }

  static HWY_INLINE V add(V a, V b) { return a + b; }
  static HWY_INLINE Pair add(Pair a, Pair b) { return {a.re + b.re, a.im + b.im}; }
  static HWY_INLINE V sub(V a, V b) { return a - b; }
  static HWY_INLINE Pair sub(Pair a, Pair b) { return {a.re - b.re, a.im - b.im}; }
  static HWY_INLINE V mul(V a, V b) { return a * b; }
  static HWY_INLINE Pair mul(Pair a, V b) { return {a.re * b, a.im * b}; }
  static HWY_INLINE Pair mul(Pair a, Pair b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  static HWY_INLINE V div(V a, V b) { return a / b; }
  static HWY_INLINE Pair div(Pair a, V b) { return {a.re / b, a.im / b}; }
  static HWY_INLINE Pair div(Pair a, Pair b) {
    // Scaling keeps the divisor's square in range.
    const Pair scaled = conj(mul(b, all(1) / power_of_two(size(b))));
    return div(mul(a, scaled), mul(b, scaled).re);
  }
  static HWY_INLINE V select(Mask mask, V a, V b) { return hn::IfThenElse(mask, a, b); }
  static HWY_INLINE Pair select(Mask mask, Pair a, Pair b) {
    return {select(mask, a.re, b.re), select(mask, a.im, b.im)};
  }
  template <class Number>
  static HWY_INLINE void swap_where(Mask mask, Number& a, Number& b) {
    const Number first = select(mask, b, a);
    b = select(mask, a, b);
    a = first;
  }

  /// The power of two at or below `x`, kept within the range where its reciprocal is normal too.
  static HWY_INLINE V power_of_two(V x) {
    using Limits = std::numeric_limits<R>;
    const V exponent = hn::And(x, all(Limits::infinity()));
    return hn::Min(hn::Max(exponent, all(Limits::min())), all(1 / Limits::min()));
  }

  /// Divides `count` numbers by a power of two near the largest of them, and returns it.
  static HWY_NOINLINE V normalize(Z* x, int count) {
    V largest = all(0);
    for (int i = 0; i < count; ++i) largest = hn::Max(largest, size(x[i]));
    const V scale = power_of_two(largest);
    const V inverse = all(1) / scale;
    for (int i = 0; i < count; ++i) x[i] = mul(x[i], inverse);
    return scale;
  }

  static HWY_INLINE V sum_of_squares(const Z* x, int count) {
    V sum = all(0);
    for (int i = 0; i < count; ++i) sum = sum + squared(x[i]);
    return sum;
  }

  /// y -= x * factor, from `begin` to `end`.
  static HWY_INLINE void subtract_multiple(Z* y, const Z* x, Z factor, int begin, int end) {
    for (int i = begin; i < end; ++i) y[i] = sub(y[i], mul(x[i], factor));
  }

  static HWY_NOINLINE void set_identity(const Matrix& a) {
    for (int j = 0; j < a.columns; ++j) {
      for (int i = 0; i < a.rows; ++i) a(i, j) = number(all(i == j ? 1 : 0));
    }
  }

  /// Gives `code` to the lanes that `failed`, unless they have failed before.
  static HWY_INLINE V first_failure(V status, Mask failed, int code) {
    return select(hn::And(failed, status == all(0)), all(static_cast<R>(code)), status);
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
