// The special functions, for formula_definitions.inc. `all_of` only skips work that no lane needs,
// so a lane's result never depends on its neighbours. Where a lane's value is known, the primitives
// get a harmless argument, since libmvec drops to scalar code at the ends of its range.

#include <spool/backends/math/formula_fits.inc>

template <class V>
SPOOL_FORMULA_FUNCTION V complementary_error(V x) {
  using T = Lane<V>;
  const auto saturates = x < -6 || x > static_cast<T>(is_float32<V> ? 10.1 : 27.3);
  const V distance = saturates ? V{} : abs(x);
  // exp would magnify the rounding error of the square. `coarse` has an exact square to find it by.
  const V squared = distance * distance;
  const V coarse = nearbyint(distance * 256) / 256;
  const V lost = mul_add(distance - coarse, distance + coarse, coarse * coarse - squared);
  const Fraction<V> fit = erfc_fit(distance);
  const V scaled = fit.numerator / fit.denominator;
  const V tail = saturates ? V{} : mul_add(-lost, scaled, scaled) * exp(-squared);
  return x < 0 ? 2 - tail : tail;
}

template <class V>
SPOOL_FORMULA_FUNCTION V inverse_error(V x) {
  const Fraction<V> fit = erfinv_fit(-log((1 - x) * (1 + x)));
  return x * (abs(x) == 1 ? number<V>(math::infinity<double>) : fit.numerator / fit.denominator);
}

/// The Bernoulli numbers B(2), B(4), ... of the asymptotic series below.
SPOOL_HOST_DEVICE constexpr double bernoulli(int k) {
  constexpr double values[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
  return values[k - 1];
}

/// How many terms of such a series V needs, and from which x on they suffice for lgamma and
/// digamma.
template <class V>
inline constexpr int series_terms = is_float32<V> ? 4 : 7;
inline constexpr int series_start = 10;

/// The sum over k of B(2k) y^(k - 1) / 2k. For Stirling's series each term is also over 2k - 1.
template <bool IsStirling, int K = 1, class V>
SPOOL_FORMULA_FUNCTION V bernoulli_series(V y) {
  constexpr double coefficient = bernoulli(K) / (2 * K * (IsStirling ? 2 * K - 1 : 1));
  if constexpr (K == series_terms<V>) {
    return number<V>(coefficient);
  } else {
    return mul_add(bernoulli_series<IsStirling, K + 1>(y), y, number<V>(coefficient));
  }
}

template <class V>
SPOOL_FORMULA_FUNCTION V log_gamma_of_positive(V x) {
  using T = Lane<V>;
  const auto is_large = x >= series_start;
  const V one = number<V>(1);
  // Below 1 it is lgamma(1 + x) - log(x). The zeros, at 1 and 2, are factors, so nothing cancels.
  const V offset = x < 1 ? x : x - 1;
  const Fraction<V> fit = lgamma_fit(offset);
  const V ratio = (is_large ? one : fit.numerator) / (is_large ? x : fit.denominator);
  const V logarithm = log(x);
  const V near = mul_add(offset * (offset - 1), ratio, x < 1 ? -logarithm : V{});
  constexpr double constant = 0.41893853320467274178;  // (log(2 pi) - 1) / 2
  const V rest = mul_add(bernoulli_series<true>(ratio * ratio), ratio, number<V>(constant));
  return is_large ? mul_add(x - T{0.5}, logarithm - 1, rest) : near;
}

template <class V>
SPOOL_FORMULA_FUNCTION V log_gamma(V x) {
  const V positive = log_gamma_of_positive(x < 0 ? 1 - x : x);
  if (all_of(x > 0)) return positive;
  // Gamma(x) Gamma(1 - x) = pi / sin(pi x).
  const auto is_pole = x <= 0 && x == floor(x);
  const V pi = number<V>(std::numbers::pi);
  const V turn = is_pole || x > 0 ? number<V>(0.5) : abs(x - nearbyint(x));
  const V reflected = -log(sin(pi * turn) / pi) - positive;
  return x > 0 ? positive : is_pole ? number<V>(math::infinity<double>) : reflected;
}

template <class V>
SPOOL_FORMULA_FUNCTION V digamma_of_positive(V x) {
  using T = Lane<V>;
  const auto is_large = x >= series_start;
  // The root is in two parts, so that the distance to it has all its digits.
  constexpr double root = 1.4616321449683622;
  constexpr double root_rest = root - double{static_cast<T>(root)} + 9.549995429965697e-17;
  const V distance = x - static_cast<T>(root) - static_cast<T>(root_rest);
  const Fraction<V> fit = digamma_fit(x);
  const V ratio =
      (is_large ? number<V>(1) : fit.numerator * distance) / (is_large ? x : fit.denominator * x);
  if (all_of(x < series_start)) return ratio;
  const V rest = mul_add(bernoulli_series<false>(ratio * ratio), ratio, number<V>(0.5));
  return is_large ? mul_add(-ratio, rest, log(x)) : ratio;
}

template <class V>
SPOOL_FORMULA_FUNCTION V digamma(V x) {
  const V positive = digamma_of_positive(x < 0 ? 1 - x : x);
  if (all_of(x >= 0)) return positive;
  // digamma(1 - x) - digamma(x) = pi cot(pi x). The cotangent's zeros need the complementary angle.
  const V pi = number<V>(std::numbers::pi);
  const V turn = x < 0 ? x - nearbyint(x) : V{};
  const auto is_near_pole = abs(turn) < Lane<V>{0.25};
  const V tangent = tan(pi * (is_near_pole ? turn : copysign(number<V>(0.5), turn) - turn));
  const V reflected = positive - (is_near_pole ? pi / tangent : pi * tangent);
  return x < 0 ? (turn == 0 ? number<V>(std::numeric_limits<double>::quiet_NaN()) : reflected)
               : positive;
}

/// x^n, for n >= 1.
template <class V>
SPOOL_FORMULA_FUNCTION V whole_power(V x, int n) {
  V power = x;
  for (int rest = n - 1; rest > 0; rest >>= 1) {
    if ((rest & 1) != 0) power *= x;
    x *= x;
  }
  return power;
}

/// The sum over k of B(2k) / (2k)! * (n + 1) (n + 2) ... (n + 2k - 1) * y^(2k - 1).
template <int K = 1, class V>
SPOOL_FORMULA_FUNCTION V zeta_series(V y, int n) {
  using T = Lane<V>;
  V sum = number<V>(bernoulli(K));
  if constexpr (K < series_terms<V>) {
    sum = mul_add(static_cast<T>(n + 2 * K) * y, zeta_series<K + 1>(y, n), sum);
  }
  return static_cast<T>(n + 2 * K - 1) * static_cast<T>(1. / (2 * K * (2 * K - 1))) * y * sum;
}

/// The sum over k >= 0 of (scale / (x + k))^(n + 1), by the Euler-Maclaurin formula.
template <class V>
SPOOL_FORMULA_FUNCTION V scaled_zeta(V x, int n, V scale) {
  using T = Lane<V>;
  constexpr int direct_terms = is_float32<V> ? 4 : 10;
  const V inverse = 1 / (x + direct_terms);
  const V series = zeta_series(inverse, n);
  const V tail = mul_add(series + T{0.5}, inverse, number<V>(1) / static_cast<T>(n)) * scale;
  V sum = whole_power(scale * inverse, n) * tail;
  for (int k = direct_terms - 1; k >= 0; --k) {
    const V base = scale / (x + static_cast<T>(k));
    sum = mul_add(whole_power(base, n), base, sum);
  }
  return sum;
}

/// The derivative of digamma of order n >= 1, which is the same in every lane. `scale`^(n + 1) is
/// n!, which so cannot overflow by itself.
template <class V>
SPOOL_FORMULA_FUNCTION V polygamma(V x, V order, V scale) {
  const auto n = static_cast<int>(first_lane(order));
  const V sign = number<V>(n % 2 == 0 ? -1 : 1);
  const V positive = scaled_zeta(x < 0 ? 1 - x : x, n, scale);
  if (all_of(x > 0)) return sign * positive;
  // The sum over all the integers k has period 1, and the terms with k < 0 are taken out of it.
  const V below = x - floor(x);
  const V above = ceil(x) - x;
  const V periodic = sign * scaled_zeta(below, n, scale) + scaled_zeta(above, n, scale);
  const V reflected = (sign < 0 && below == above ? V{} : periodic) - positive;
  // At a pole, and where opposite terms both overflow, the nearer pole gives the sign.
  const auto is_infinite = x == floor(x) || (x < 0 && !is_finite(reflected));
  const V infinite =
      copysign(number<V>(math::infinity<double>), below > above ? number<V>(1) : sign);
  return x > 0 ? sign * positive : is_infinite ? infinite : reflected;
}

template <class V>
SPOOL_FORMULA_FUNCTION V times_log(V x, V y) {
  const auto vanishes = x == 0 && y == y;  // NOLINT(misc-redundant-expression): NaN
  return vanishes ? V{} : x * log(vanishes ? number<V>(1) : y);
}

/// log(x / (1 - x)), with x held `margin` away from 0 and 1.
template <class V>
SPOOL_FORMULA_FUNCTION V log_odds(V x, V margin) {
  using T = Lane<V>;
  // Adding 0 turns -0 into 0.
  const V nearer = max(margin, min(x, 1 - x)) + 0;
  // The reciprocal of a subnormal number would overflow.
  const auto is_tiny = abs(nearer) < std::numeric_limits<T>::min();
  const V excess = (1 - 2 * nearer) / (is_tiny ? nearer * T{0x1p64} : nearer);
  // This is log1p(excess), which libmvec takes longer over: the sum's rounding is added back.
  const V odds = 1 + excess;
  const V lost = is_finite(odds) ? (excess - (odds - 1)) / odds : V{};
  return copysign(log(odds) + (is_tiny ? number<V>(64 * std::numbers::ln2) : lost), x - T{0.5});
}
