#pragma once

// The elementwise formulas on one element, as a GPU runs them. formula_table.inc defines them in
// terms of the primitives here, and cpu/elementwise/primitives-inl.h has the same for vectors.

#include <spool/backends/math/scalar_math.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

namespace spool::detail::formula {

/// The compute types that a formula accepts.
enum Types : unsigned { bools = 1, integers = 2, floats = 4, numbers = 6, bits = 3 };

enum Flags : unsigned {
  /// The result is bool, whatever the compute type.
  predicate = 1U << 3,
  /// The first input is bool, whatever the compute type.
  masked = 1U << 4,
  /// For integers, a second input of 0 is an error, which the backend reports.
  division = 1U << 5,
  /// Signed and unsigned integers give the same bits, so they share a kernel.
  signless = 1U << 6,
  /// Converting the operands costs little beside it, so narrow types have no kernels of their own.
  costly = 1U << 7,
  /// The type of the one input holds the result, so a half needs no rounding.
  exact = 1U << 8,
  /// The result is the same for every integer, so those need not be read.
  ignores_integers = 1U << 9,
};

constexpr unsigned operator|(Types types, Flags flag) { return unsigned{types} | unsigned{flag}; }

/// `Properties` are Types and Flags.
template <int Arity, unsigned Properties>
struct Formula {
  static constexpr int arity = Arity;
  static constexpr auto types = static_cast<Types>(Properties & 7U);
  static constexpr bool is_predicate = (Properties & predicate) != 0;
  static constexpr bool takes_mask = (Properties & masked) != 0;
  static constexpr bool divides = (Properties & division) != 0;
  static constexpr bool is_signless = (Properties & signless) != 0;
  static constexpr bool is_costly = (Properties & costly) != 0;
  static constexpr bool is_exact = (Properties & exact) != 0;
  static constexpr bool reads_integers = (Properties & ignores_integers) == 0;
};

template <class T>
inline constexpr Types types_of = std::is_same_v<T, bool>       ? bools
                                  : std::is_integral_v<T>       ? integers
                                  : std::is_floating_point_v<T> ? floats
                                                                : Types{};

template <class F, class T>
inline constexpr bool accepts = (F::types & types_of<T>) != 0;

template <class... Formulas>
struct List {
  static constexpr int size = sizeof...(Formulas);

  template <class F>
  static constexpr int index_of() {
    int index = 0;
    static_cast<void>(((std::is_same_v<F, Formulas> ? false : (++index, true)) && ...));
    return index;
  }
};

/// Drops its first argument, so that a macro can put a comma before each of the others.
template <class Ignored, class... Formulas>
using ListAfter = List<Formulas...>;

// The primitives.

template <class V>
using Lane = V;

using math::abs, math::complement, math::fmod, math::negate, math::pow, math::wrapping;
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil;
using std::copysign, std::cos, std::cosh, std::erf, std::exp, std::expm1, std::floor, std::hypot;
using std::log, std::log10, std::log1p, std::log2, std::nearbyint, std::sin, std::sinh, std::sqrt;
using std::tan, std::tanh, std::trunc;

/// Whether a comparison held in every lane.
SPOOL_HOST_DEVICE constexpr bool all_of(bool held) { return held; }

template <class T>
SPOOL_HOST_DEVICE T first_lane(T x) {
  return x;
}

/// a * b + c, which may be rounded once or twice.
template <class T>
SPOOL_HOST_DEVICE T mul_add(T a, T b, T c) {
  return a * b + c;
}

/// These two give y if either is NaN.
template <class T>
SPOOL_HOST_DEVICE T max(T x, T y) {
  return x > y ? x : y;
}

template <class T>
SPOOL_HOST_DEVICE T min(T x, T y) {
  return x < y ? x : y;
}

/// Integer division, rounded towards zero. The divisor is neither 0 nor -1.
template <class T>
SPOOL_HOST_DEVICE T quotient(T x, T y) {
  return x / y;
}

/// `places` is less than the width of T, in these two.
template <class T>
SPOOL_HOST_DEVICE T shift_left(T x, T places) {
  return static_cast<T>(wrapping(x) << places);
}

template <class T>
SPOOL_HOST_DEVICE T shift_right(T x, T places) {
  return x >> places;
}

template <class T>
SPOOL_HOST_DEVICE T normal_cdf(T x) {
  return T{0.5} * (1 + std::erf(x * static_cast<T>(math::sqrt_half)));
}

#define SPOOL_FORMULA_FUNCTION SPOOL_HOST_DEVICE
#include <spool/backends/math/formula_definitions.inc>
#undef SPOOL_FORMULA_FUNCTION

/// What `kernel::Map::formula` holds for F.
template <class F>
requires(All::index_of<F>() < All::size) inline constexpr int id = All::index_of<F>();

}  // namespace spool::detail::formula
