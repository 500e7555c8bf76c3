#pragma once

// Slow references for the special functions that <cmath> lacks.

#include <cmath>
#include <numbers>

namespace spool::test {

/// Newton's method on log(erfc), which is concave, and near 0 on erf.
inline double reference_erfinv(double p) {
  const double size = std::abs(p);
  if (!(size < 1)) return size == 1 ? p * INFINITY : NAN;
  double x = std::sqrt(-std::log1p(-size * size));
  for (int step = 0; step < 6; ++step) {
    const double slope = 2 * std::numbers::inv_sqrtpi * std::exp(-x * x);
    const double tail = size < 0.5 ? 0 : std::erfc(x);
    x += (size < 0.5 ? size - std::erf(x) : tail * std::log(tail / (1 - size))) / slope;
  }
  return std::copysign(x, p);
}

inline double reference_digamma(long double x) {
  constexpr auto pi = std::numbers::pi_v<long double>;
  if (x == 0) return static_cast<double>(-1 / x);
  if (x < 0 && x == std::floor(x)) return NAN;
  long double sum = 0;
  if (x < 0) {
    sum = -pi / std::tan(pi * (x - std::round(x)));
    x = 1 - x;
  }
  while (x < 24) sum -= 1 / x++;
  const long double y = 1 / (x * x);
  const long double series =
      y * (1.L / 12 - y * (1.L / 120 - y * (1.L / 252 - y * (1.L / 240 - y / 132))));
  return static_cast<double>(sum + std::log(x) - 1 / (2 * x) - series);
}

/// For an order `n` of 1 or more, and an `x` that is no pole and not far below 0.
inline double reference_polygamma(int n, long double x) {
  const auto term = [n](long double at) {
    long double power = 1 / at;
    for (int i = 1; i <= n; ++i) power *= i / at;
    return power;
  };
  long double sum = 0;
  while (x < 300) sum += term(x++);
  const long double s = n + 1;
  const long double cubic = s * (s + 1) * (s + 2) / (720 * x * x * x);
  sum += term(x) * (x / n + 0.5L + s / (12 * x) - cubic * (1 - (s + 3) * (s + 4) / (42 * x * x)));
  return static_cast<double>(n % 2 == 0 ? -sum : sum);
}

}  // namespace spool::test
