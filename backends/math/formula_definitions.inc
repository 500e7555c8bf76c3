// Makes a struct of each row of formula_table.inc, and the list `All` of them. It is included in a
// namespace that has the primitives: once for scalars, and once for each instruction set's vectors,
// because a function can be compiled for only one. SPOOL_FORMULA_FUNCTION marks the functions.
//
// V is a number or a GNU vector of numbers, on which operators, `?:` included, work lane by lane.

template <class V>
SPOOL_FORMULA_FUNCTION V number(double value) {
  return static_cast<Lane<V>>(value) - V{};
}

template <class V>
SPOOL_FORMULA_FUNCTION auto is_finite(V x) {
  return x * 0 == 0;
}

template <class V>
SPOOL_FORMULA_FUNCTION V larger(V x, V y) {
  return x != x ? x : max(x, y);  // NOLINT(misc-redundant-expression): NaN
}

template <class V>
SPOOL_FORMULA_FUNCTION V smaller(V x, V y) {
  return x != x ? x : min(x, y);  // NOLINT(misc-redundant-expression): NaN
}

template <class V>
SPOOL_FORMULA_FUNCTION V sign(V x) {
  return x > 0 ? number<V>(1) : x < 0 ? negate(number<V>(1)) : V{};
}

template <class V>
SPOOL_FORMULA_FUNCTION V times(V x, V y) {
  return V(wrapping(x) * wrapping(y));
}

template <class V>
SPOOL_FORMULA_FUNCTION V square(V x) {
  return times(x, x);
}

template <class V>
SPOOL_FORMULA_FUNCTION auto is_shift(V places) {
  return wrapping(places) < std::make_unsigned_t<Lane<V>>{8 * sizeof(Lane<V>)};
}

/// The bits of `places` that a shift of V may have.
template <class V>
SPOOL_FORMULA_FUNCTION V low_bits(V places) {
  return places & Lane<V>{8 * sizeof(Lane<V>) - 1};
}

/// Whether a division that left `rest` rounded up, as it does when the quotient is negative.
template <class V>
SPOOL_FORMULA_FUNCTION auto rounded_up(V rest, V divisor) {
  return (rest < 0 && divisor > 0) || (rest > 0 && divisor < 0);
}

/// The remainder with the divisor's sign.
template <class V>
SPOOL_FORMULA_FUNCTION V python_remainder(V x, V y) {
  const V rest = fmod(x, y);
  return rounded_up(rest, y) ? V(wrapping(rest) + wrapping(y)) : rest;
}

template <class V>
SPOOL_FORMULA_FUNCTION V floor_divide(V x, V y) {
  const V one = number<V>(1);
  if constexpr (std::is_integral_v<Lane<V>>) {
    const V divisor = y == 0 || y == -1 ? one : y;
    const V whole = quotient(x, divisor);
    return y == -1 ? negate(x) : whole - (rounded_up(x - whole * divisor, y) ? one : V{});
  } else {
    // floor(x / y) could round up to the next integer, and so disagree with the remainder.
    const V rest = fmod(x, y);
    const V whole = (x - rest) / y - (rounded_up(rest, y) ? one : V{});
    const V below = floor(whole);
    const V nearest = whole - below > Lane<V>{0.5} ? below + 1 : below;
    return y == 0 ? x / y : whole == 0 ? copysign(V{}, x / y) : nearest;
  }
}

/// The integer that fmod(x, y) took y away by, which trunc(x / y) can exceed.
template <class V>
SPOOL_FORMULA_FUNCTION V fmod_quotient(V x, V y) {
  const V ratio = x / y;
  return is_finite(ratio) ? copysign(floor_divide(abs(x), abs(y)), ratio) : ratio;
}

template <class V>
SPOOL_FORMULA_FUNCTION V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

template <class V>
SPOOL_FORMULA_FUNCTION V normal_pdf(V x) {
  return number<V>(math::normal_peak) * exp(Lane<V>{-0.5} * x * x);
}

/// linear + `factor` * cubic * x^2, with the constants of gelu's tanh form.
template <class V>
SPOOL_FORMULA_FUNCTION V gelu_factor(V x, double factor) {
  return mul_add(number<V>(factor * math::gelu_cubic) * x, x, number<V>(math::gelu_linear));
}

/// The slope of x * sigmoid(u), given u and its slope.
template <class V>
SPOOL_FORMULA_FUNCTION V gated_slope(V x, V u, V slope) {
  const V gate = sigmoid(u);
  return gate * mul_add(x * (1 - gate), slope, number<V>(1));
}

template <class V>
SPOOL_FORMULA_FUNCTION V huber(V error, V delta) {
  const V held = min(max(error, -delta), delta);
  return held * (error - held * Lane<V>{0.5});
}

/// -log(sigmoid(x)) * y * weight - log(sigmoid(-x)) * (1 - y).
template <class V>
SPOOL_FORMULA_FUNCTION V logistic_loss(V x, V y, V weight) {
  const V shared = log1p(exp(-abs(x)));
  return y * (shared - (x > 0 ? V{} : x)) * weight + (1 - y) * (shared + (x < 0 ? V{} : x));
}

template <class V>
SPOOL_FORMULA_FUNCTION V logistic_loss_slope(V x, V y, V weight) {
  const V odds = exp(-abs(x));
  const V one = number<V>(1);
  return ((1 - y) * (x < 0 ? odds : one) - y * weight * (x < 0 ? one : odds)) / (1 + odds);
}

#include <spool/backends/math/formula_special.inc>

/// `function` of a float. An integer is whole already.
#define SPOOL_ROUNDING(name, function)           \
  template <class V>                             \
  SPOOL_FORMULA_FUNCTION V name(V x) {           \
    if constexpr (std::is_integral_v<Lane<V>>) { \
      return x;                                  \
    } else {                                     \
      return function(x);                        \
    }                                            \
  }
SPOOL_ROUNDING(round_down, floor)
SPOOL_ROUNDING(round_upward, ceil)
SPOOL_ROUNDING(round_to_even, nearbyint)
SPOOL_ROUNDING(round_to_zero, trunc)
#undef SPOOL_ROUNDING

#define SPOOL_FORMULA(Name, properties, parameters, ...)                        \
  struct Name : Formula<SPOOL_ARITY parameters, properties> {                   \
    template <class V>                                                          \
    SPOOL_FORMULA_FUNCTION static auto apply parameters {                       \
      using T [[maybe_unused]] = Lane<V>;                                       \
      using Result = std::conditional_t<is_predicate, decltype(V{} == V{}), V>; \
      return Result(__VA_ARGS__);                                               \
    }                                                                           \
  };
#define SPOOL_FIFTH(a, b, c, d, e, ...) e
#define SPOOL_ARITY(...) SPOOL_FIFTH(__VA_ARGS__, 4, 3, 2, 1, 0)
#include <spool/backends/math/formula_table.inc>
#undef SPOOL_ARITY
#undef SPOOL_FIFTH
#undef SPOOL_FORMULA

#define SPOOL_FORMULA(Name, ...) , Name
using All = ListAfter<void
#include <spool/backends/math/formula_table.inc>
                      >;
#undef SPOOL_FORMULA
