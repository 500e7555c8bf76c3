// Complex arithmetic and functions, and a struct for each row of complex_table.inc. Like
// formula_definitions.inc, it is included once for scalars and once for each instruction set, in a
// namespace inside that of the real primitives. SPOOL_COMPLEX_INLINE marks the short functions and
// SPOOL_COMPLEX_CALL the others.
//
// The branch cuts are those of C, on which the sign of a zero chooses the side. The inverse
// functions and tanh follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).

template <class V>
struct Pair {
  V re;
  V im;
};

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> one() {
  return {number<V>(1), V{}};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator-(Pair<V> z) {
  return {-z.re, -z.im};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator+(Pair<V> z, Pair<V> w) {
  return {z.re + w.re, z.im + w.im};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator-(Pair<V> z, Pair<V> w) {
  return {z.re - w.re, z.im - w.im};
}

/// Without fused multiply-adds, so that z times its conjugate is exactly real.
template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator*(Pair<V> z, Pair<V> w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator*(Pair<V> z, V factor) {
  return {z.re * factor, z.im * factor};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> conjugate(Pair<V> z) {
  return {z.re, -z.im};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> times_i(Pair<V> z) {
  return {-z.im, z.re};
}

/// Around an odd function, it turns the hyperbolic one into the circular one and back.
template <class V>
SPOOL_COMPLEX_INLINE Pair<V> swapped(Pair<V> z) {
  return {z.im, z.re};
}

template <class Mask, class V>
SPOOL_COMPLEX_INLINE Pair<V> choose(Mask mask, Pair<V> z, Pair<V> w) {
  return {mask ? z.re : w.re, mask ? z.im : w.im};
}

template <class V>
SPOOL_COMPLEX_INLINE auto are_equal(Pair<V> z, Pair<V> w) {
  return z.re == w.re && z.im == w.im;
}

template <class V>
SPOOL_COMPLEX_INLINE auto is_zero(Pair<V> z) {
  return z.re == 0 && z.im == 0;
}

template <class V>
SPOOL_COMPLEX_INLINE auto is_infinite(V x) {
  return abs(x) == math::infinity<Lane<V>>;
}

template <class V>
SPOOL_COMPLEX_INLINE auto is_within(V distance, V tolerance) {
  return is_finite(distance) && distance <= tolerance;
}

/// x * y, where a zero stays one beside an infinity.
template <class V>
SPOOL_COMPLEX_INLINE V times_or_zero(V x, V y) {
  return x == 0 || y == 0 ? copysign(V{}, x) * copysign(number<V>(1), y) : x * y;
}

/// Smith's method, which never squares the divisor.
template <class V>
SPOOL_COMPLEX_INLINE Pair<V> operator/(Pair<V> z, Pair<V> w) {
  const auto turns = abs(w.re) < abs(w.im);
  z = choose(turns, -times_i(z), z);
  w = choose(turns, -times_i(w), w);
  const V ratio = w.im == 0 ? w.im : w.im / w.re;
  // The sums below could overflow where the quotient does not.
  const V largest = max(max(abs(z.re), abs(z.im)), abs(w.re));
  const V scale = largest > std::numeric_limits<Lane<V>>::max() / 2 ? number<V>(0.5) : number<V>(1);
  z = z * scale;
  const V divisor = w.re * scale + w.im * scale * ratio;
  return {(z.re + z.im * ratio) / divisor, (z.im - z.re * ratio) / divisor};
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> inverse(Pair<V> z) {
  return one<V>() / z;
}

/// A number as `z` times `unit` squared, where the squares of the parts of `z` are in range.
template <class V>
struct Scaled {
  Pair<V> z;
  /// The magnitude of `z`.
  V length;
  /// A power of two.
  V unit;
};

template <class V>
SPOOL_COMPLEX_INLINE Scaled<V> scaled(Pair<V> z) {
  constexpr double limit = sizeof(Lane<V>) == sizeof(float) ? 0x1p50 : 0x1p350;
  const V large = number<V>(limit);
  const V small = number<V>(1 / limit);
  const V size = max(abs(z.re), abs(z.im));
  const V factor = size > large ? small * small : size < small ? large * large : number<V>(1);
  z = z * factor;
  const V length = is_infinite(z.re) || is_infinite(z.im) ? number<V>(math::infinity<double>)
                                                          : sqrt(z.re * z.re + z.im * z.im);
  return {z, length, size > large ? large : size < small ? small : number<V>(1)};
}

template <class V>
SPOOL_COMPLEX_INLINE V magnitude(Pair<V> z) {
  const Scaled<V> s = scaled(z);
  return s.length * (s.unit * s.unit);
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> direction(Pair<V> z) {
  const Scaled<V> s = scaled(z);
  return choose(is_zero(z), Pair<V>{}, Pair<V>{s.z.re / s.length, s.z.im / s.length});
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_sqrt(Pair<V> z) {
  const Scaled<V> s = scaled(z);
  const V major = is_infinite(z.im) ? abs(z.im) : sqrt((abs(s.z.re) + s.length) / 2) * s.unit;
  const V minor = is_infinite(z.im) || is_zero(z) ? abs(z.im) : abs(z.im) / (2 * major);
  return {z.re < 0 ? minor : major, copysign(z.re < 0 ? major : minor, z.im)};
}

template <class V>
SPOOL_COMPLEX_CALL V log_magnitude(Pair<V> z) {
  constexpr double log_limit = (sizeof(Lane<V>) == sizeof(float) ? 50 : 350) * std::numbers::ln2;
  const Scaled<V> s = scaled(z);
  const V shift = number<V>(2 * log_limit) * sign(s.unit - 1);
  // What rounding took from the length, which near 1 is much of its logarithm.
  const V major = max(abs(s.z.re), abs(s.z.im));
  const V minor = min(abs(s.z.re), abs(s.z.im));
  const V lost = ((major - s.length) * (major + s.length) + minor * minor) / 2;
  return log(s.length) + (abs(s.length - 1) < number<V>(0.01) && shift == 0 ? lost : shift);
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> complex_log(Pair<V> z) {
  return {log_magnitude(z), atan2(z.im, z.re)};
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_log1p(Pair<V> z) {
  const Pair<V> far = complex_log(Pair<V>{z.re + 1, z.im});
  const auto is_near = abs(z.re) + abs(z.im) < number<V>(0.5);
  const V near = log1p(is_near ? z.re * (2 + z.re) + z.im * z.im : V{}) / 2;
  return {is_near ? near : far.re, far.im};
}

/// From here on exp overflows, though its product with a sine may not.
template <class V>
SPOOL_COMPLEX_INLINE auto is_steep(V x) {
  return x > (sizeof(Lane<V>) == sizeof(float) ? Lane<V>{80} : Lane<V>{700});
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_exp(Pair<V> z) {
  const V size = exp(is_steep(z.re) ? z.re / 2 : z.re);
  const V rest = is_steep(z.re) ? size : number<V>(1);
  return {times_or_zero(size, cos(z.im)) * rest,
          z.im == 0 ? z.im : times_or_zero(size, sin(z.im)) * rest};
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_expm1(Pair<V> z) {
  const Pair<V> far = complex_exp(z);
  const V near = expm1(z.re) * cos(z.im) - 2 * square(sin(z.im / 2));
  return {abs(z.re) < 1 ? near : far.re - 1, far.im};
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_pow(Pair<V> z, Pair<V> w) {
  const Pair<V> logarithm = complex_log(z);
  const Pair<V> power =
      complex_exp(Pair<V>{times_or_zero(w.re, logarithm.re) - times_or_zero(w.im, logarithm.im),
                          times_or_zero(w.re, logarithm.im) + times_or_zero(w.im, logarithm.re)});
  return choose(is_zero(w), one<V>(), power);
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_sigmoid(Pair<V> z) {
  const Pair<V> odds = complex_exp(choose(z.re < 0, z, -z));
  return choose(z.re < 0, odds, one<V>()) / (one<V>() + odds);
}

/// sinh(x) * a + i cosh(x) * b.
template <class V>
SPOOL_COMPLEX_CALL Pair<V> hyperbolic(V x, V a, V b) {
  // Where they are steep, both are exp(|x|) / 2, which is twice the square of cosh(x / 2).
  const V odd = sinh(is_steep(abs(x)) ? x / 2 : x);
  const V even = abs(odd) > number<V>(1e9) ? abs(odd) : sqrt(1 + odd * odd);
  const V rest = is_steep(abs(x)) ? 2 * even : number<V>(1);
  return {times_or_zero(times_or_zero(odd, a), rest), times_or_zero(times_or_zero(even, b), rest)};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> complex_sinh(Pair<V> z) {
  return hyperbolic(z.re, cos(z.im), sin(z.im));
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> complex_cosh(Pair<V> z) {
  return swapped(hyperbolic(z.re, sin(z.im), cos(z.im)));
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_tanh(Pair<V> z) {
  const V t = tan(z.im);
  const V beta = 1 + t * t;
  const V s = sinh(z.re);
  const V divisor = 1 + beta * s * s;
  const auto is_flat = abs(z.re) > 20;
  return {is_flat ? copysign(number<V>(1), z.re) : beta * sqrt(1 + s * s) * s / divisor,
          z.im == 0 ? z.im : t / divisor};
}

/// asin(z) or acos(z), from the roots of 1 - z and 1 + z, which avoids cancellation.
template <class V>
SPOOL_COMPLEX_CALL Pair<V> inverse_circular(Pair<V> z, bool is_cosine) {
  // Far out, dividing z by 4 only takes log(4) from the height, and keeps the products in range.
  const auto is_far = max(abs(z.re), abs(z.im)) > number<V>(1e18);
  z = z * (is_far ? number<V>(0.25) : number<V>(1));
  const Pair<V> minus = complex_sqrt(Pair<V>{1 - z.re, -z.im});
  const Pair<V> plus = complex_sqrt(Pair<V>{1 + z.re, z.im});
  const V near = asinh(times_or_zero(minus.re, plus.im) - times_or_zero(minus.im, plus.re));
  const V height = is_far ? near + copysign(number<V>(2 * std::numbers::ln2), near) : near;
  if (is_cosine) return {2 * atan2(minus.re, plus.re), -height};
  return {atan2(z.re, times_or_zero(minus.re, plus.re) - times_or_zero(minus.im, plus.im)), height};
}

template <class V>
SPOOL_COMPLEX_INLINE Pair<V> complex_acosh(Pair<V> z) {
  const Pair<V> w = inverse_circular(z, true);
  return {abs(w.im), copysign(w.re, z.im)};
}

template <class V>
SPOOL_COMPLEX_CALL Pair<V> complex_atanh(Pair<V> z) {
  const V x = abs(z.re);
  const V gap = magnitude(Pair<V>{1 - x, z.im});
  const V near_pole = (number<V>(std::numbers::ln2) - log(gap)) / 2;
  const V elsewhere = is_infinite(gap) ? V{} : log1p(4 * (x / gap) / gap) / 4;
  const V angle = is_infinite(gap) ? copysign(number<V>(std::numbers::pi), z.im)
                                   : atan2(z.im, ((1 - x) * (1 + x) - z.im * z.im) / 2);
  return {copysign(gap < number<V>(1e-18) ? near_pole : elsewhere, z.re), angle / 2};
}

/// A real result or a truth value is the real part of what `apply` gives.
#define SPOOL_COMPLEX(Name, kind, parameters, ...)                   \
  struct Name {                                                      \
    static constexpr int id = formula::complex_id<formula::Name>;    \
    static constexpr int arity = SPOOL_ARITY parameters;             \
    static constexpr auto result = formula::ComplexResult::kind;     \
    template <class V, class Z = Pair<V>>                            \
    SPOOL_COMPLEX_INLINE static Z apply parameters {                 \
      const auto value = (__VA_ARGS__);                              \
      if constexpr (result == formula::ComplexResult::complex) {     \
        return value;                                                \
      } else if constexpr (result == formula::ComplexResult::real) { \
        return {value, V{}};                                         \
      } else {                                                       \
        return {value ? number<V>(1) : V{}, V{}};                    \
      }                                                              \
    }                                                                \
  };
#define SPOOL_FIFTH(a, b, c, d, e, ...) e
#define SPOOL_ARITY(...) SPOOL_FIFTH(__VA_ARGS__, 4, 3, 2, 1, 0)
#include <spool/backends/math/complex_table.inc>
#undef SPOOL_ARITY
#undef SPOOL_FIFTH
#undef SPOOL_COMPLEX

#define SPOOL_COMPLEX(Name, ...) , Name
using All = formula::ListAfter<void
#include <spool/backends/math/complex_table.inc>
                               >;
#undef SPOOL_COMPLEX
