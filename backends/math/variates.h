#pragma once

// Gamma and Poisson draws. An element takes all of its attempts from its own Philox counter, so it
// depends on no other. Devices agree as far as their logarithms do.

#include <spool/backends/kernels/variates.h>
#include <spool/backends/math/philox.h>

#include <cmath>
#include <cstdint>

namespace spool::detail::variates {

inline constexpr double two_pi = 6.283185307179586477;

/// In (0, 1), from half of a block.
SPOOL_HOST_DEVICE inline double open_unit(const philox::Block& block, int half) {
  const uint64_t bits = philox::joined(block.words[2 * half], block.words[2 * half + 1]);
  return philox::unit(bits | uint64_t{1} << 11);
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables". The logarithm keeps the
/// draws of a small concentration from underflowing.
SPOOL_HOST_DEVICE inline double log_gamma(double concentration, uint64_t seed, uint64_t counter) {
  // Below 1, Gamma(a) is Gamma(a + 1) times U^(1 / a).
  const bool is_small = concentration < 1;
  const double shift =
      is_small ? std::log(open_unit(philox::block_at(seed, counter), 0)) / concentration : 0;
  const double d = concentration + (is_small ? 2.0 / 3 : -1.0 / 3);
  const double c = 1 / (3 * std::sqrt(d));
  for (uint32_t attempt = 1;; ++attempt) {
    const philox::Block block = philox::block_at(seed, counter, attempt);
    const double normal =
        std::sqrt(-2 * std::log(open_unit(block, 0))) * std::cos(two_pi * 0x1p-32 * block.words[2]);
    const double w = c * normal;
    if (w <= -1) continue;
    const double u = (block.words[3] + 0.5) * 0x1p-32;
    const double square = normal * normal;
    // The comparison is negated so that a NaN ends the loop.
    if (u < 1 - 0.0331 * square * square ||
        !(std::log(u) >= square / 2 + d * (3 * std::log1p(w) - w * (3 + w * (3 + w))))) {
      return std::log(d * (1 + w) * (1 + w) * (1 + w)) + shift;
    }
  }
}

/// The logarithm of the probability of `count`. Stirling's form does not cancel at large rates.
SPOOL_HOST_DEVICE inline double log_poisson_mass(double count, double rate) {
  if (count < 10) {
    double factorial = 1;
    for (int k = 2; k <= count; ++k) factorial *= k;
    return count * std::log(rate) - rate - std::log(factorial);
  }
  const double excess = count - rate;
  return excess - count * std::log1p(excess / rate) - std::log(two_pi * count) / 2 -
         (1.0 / 12 - 1 / (360 * count * count)) / count;
}

/// Small rates invert the distribution function. The others follow Hörmann, "The transformed
/// rejection method for generating Poisson random variables".
SPOOL_HOST_DEVICE inline double poisson(double rate, uint64_t seed, uint64_t counter) {
  if (!(rate >= 10)) {
    double rest = open_unit(philox::block_at(seed, counter), 0);
    int count = 0;
    // Rounding may leave the masses short of 1, so the sum ends where they stop counting.
    for (double mass = std::exp(-rate); rest > mass && mass > 0x1p-60; mass *= rate / ++count) {
      rest -= mass;
    }
    return count;
  }
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  for (uint32_t attempt = 0;; ++attempt) {
    const philox::Block block = philox::block_at(seed, counter, attempt);
    const double u = open_unit(block, 0) - 0.5;
    const double v = open_unit(block, 1);
    const double margin = 0.5 - std::fabs(u);
    const double count = std::floor((2 * a / margin + b) * u + rate + 0.43);
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return count;
    if (count < 0 || (margin < 0.013 && v > margin)) continue;
    const double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    if (std::log(height) <= log_poisson_mass(count, rate)) return count;
  }
}

SPOOL_HOST_DEVICE inline double element(const kernel::Variate& draw, double parameter, int64_t i) {
  const uint64_t counter = draw.first_block + static_cast<uint64_t>(i);
  return draw.distribution == kernel::Variate::Distribution::poisson
             ? poisson(parameter, draw.seed, counter)
             : log_gamma(parameter, draw.seed, counter);
}

// Note [Implicit reparameterisation]
// Let y = log x be a draw with concentration a, distribution function F and density q. Holding
// F(a, y) fixed gives its slope h = dy/da = -(dF/da) / q. The three functions below compute h where
// each converges in at most about a hundred terms.

inline constexpr int max_terms = 200;
inline constexpr double last_term = 0x1p-53;

/// From F / q = (1 + x / (a + 1) + x^2 / ((a + 1) (a + 2)) + ...) / a. `gap` is y - digamma(a + 1).
SPOOL_HOST_DEVICE inline double slope_by_series(double a, double x, double gap) {
  double term = 1;
  double sum = 1;
  double harmonic = 0;
  double weighted = 0;
  for (int k = 1; k < max_terms && term > last_term * sum; ++k) {
    const double reciprocal = 1 / (a + k);
    term *= x * reciprocal;
    harmonic += reciprocal;
    sum += term;
    weighted += term * harmonic;
  }
  return (weighted - gap * sum) / a;
}

/// From Legendre's continued fraction for q / (1 - F), by Lentz's method with each quantity's
/// derivative by a beside it. `gap` is y - digamma(a).
SPOOL_HOST_DEVICE inline double slope_by_fraction(double a, double x, double gap) {
  double b = x + 1 - a;
  double fraction = b;
  double log_slope = -1 / b;
  double c = b;
  double c_slope = -1;
  double d = 0;
  double d_slope = 0;
  for (int k = 1; k < max_terms; ++k) {
    const double numerator = k * (a - k);
    b += 2;
    const double divisor_slope = k * d + numerator * d_slope - 1;
    d = 1 / (b + numerator * d);
    d_slope = -divisor_slope * d * d;
    c_slope = (k - numerator * c_slope / c) / c - 1;
    c = b + numerator / c;
    const double change = c_slope / c - divisor_slope * d;
    fraction *= c * d;
    log_slope += change;
    if (std::fabs(c * d - 1) + std::fabs(change) < 8 * last_term) break;
  }
  return (gap - log_slope) / fraction;
}

/// For a large a and x = a (1 + u) near it. There h solves (1 + u) h' = a u h - log(1 + u) + a
/// constant, so its Taylor coefficients in u follow from a recurrence, which is stable downward.
SPOOL_HOST_DEVICE inline double slope_near_mean(double a, double u) {
  double coefficient = 0;
  double above = 0;
  double sum = 0;
  for (int j = 32; j >= 1; --j) {
    const double below = ((j % 2 == 0 ? -1.0 : 1.0) / j + j * coefficient + (j + 1) * above) / a;
    above = coefficient;
    coefficient = below;
    sum = sum * u + coefficient;
  }
  return sum;
}

/// `digamma_above` is digamma(a + 1).
SPOOL_HOST_DEVICE inline double log_gamma_slope(double a, double y, double digamma_above) {
  const double x = std::exp(y);
  if (a >= 100 && std::fabs(x - a) < 0.3 * a) return slope_near_mean(a, x / a - 1);
  const double gap = y - digamma_above;
  return x < a + 3 ? slope_by_series(a, x, gap) : slope_by_fraction(a, x, gap + 1 / a);
}

}  // namespace spool::detail::variates
