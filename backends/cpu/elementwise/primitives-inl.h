// The formulas on vectors: the primitives of formulas.h, and formula_table.inc on top of them.
// Operators come from GNU vectors, which have them for every lane type, and the rest from Highway.
// Include it after <hwy/highway.h>, once for each target whose vectors have a fixed size.

#if defined(SPOOL_PRIMITIVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_PRIMITIVES_INL_H
#undef SPOOL_PRIMITIVES_INL_H
#else
#define SPOOL_PRIMITIVES_INL_H
#endif

#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/math/formulas.h>

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE::vector_formula {

using formula::Formula, formula::ListAfter;
using enum formula::Types;
using enum formula::Flags;

template <class T, size_t Bytes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias.
  typedef T Type __attribute__((vector_size(Bytes)));
};

template <class T, size_t Bytes = HWY_MAX_BYTES>
using Vector = typename VectorOf<T, Bytes>::Type;

template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V&>()[0])>;

template <class V>
inline constexpr int lane_count = sizeof(V) / sizeof(Lane<V>);

template <class V>
HWY_INLINE Vec<Lane<V>> to_highway(V x) {
  return Vec<Lane<V>>{decltype(Vec<Lane<V>>::raw)(x)};
}

template <class H>
HWY_INLINE Vector<hn::TFromV<H>> from_highway(H x) {
  return Vector<hn::TFromV<H>>(x.raw);
}

/// Whether a comparison held in every lane.
template <class M>
HWY_INLINE bool all_of(M mask) {
  using Signed = hwy::SignedFromSize<sizeof(Lane<M>)>;
  return hn::AllTrue(Tag<Signed>(), hn::MaskFromVec(to_highway(Vector<Signed>(mask))));
}

template <class V>
HWY_INLINE Lane<V> first_lane(V x) {
  return x[0];
}

#define SPOOL_UNARY(name, function)               \
  template <class V>                              \
  HWY_INLINE V name(V x) {                        \
    return from_highway(function(to_highway(x))); \
  }
#define SPOOL_BINARY(name, function)                             \
  template <class V>                                             \
  HWY_INLINE V name(V x, V y) {                                  \
    return from_highway(function(to_highway(x), to_highway(y))); \
  }
#define SPOOL_LIBRARY(name) SPOOL_UNARY(name, vector_##name)
// clang-format off
SPOOL_UNARY(sqrt, hn::Sqrt) SPOOL_UNARY(floor, hn::Floor) SPOOL_UNARY(ceil, hn::Ceil)
SPOOL_UNARY(nearbyint, hn::Round) SPOOL_UNARY(trunc, hn::Trunc)
SPOOL_LIBRARY(exp) SPOOL_LIBRARY(expm1) SPOOL_LIBRARY(erf)
SPOOL_LIBRARY(log) SPOOL_LIBRARY(log1p) SPOOL_LIBRARY(log2) SPOOL_LIBRARY(log10)
SPOOL_LIBRARY(sin) SPOOL_LIBRARY(cos) SPOOL_LIBRARY(tan)
SPOOL_LIBRARY(asin) SPOOL_LIBRARY(acos) SPOOL_LIBRARY(atan)
SPOOL_LIBRARY(sinh) SPOOL_LIBRARY(cosh) SPOOL_LIBRARY(tanh)
SPOOL_LIBRARY(asinh) SPOOL_LIBRARY(acosh) SPOOL_LIBRARY(atanh)
SPOOL_BINARY(copysign, hn::CopySign) SPOOL_BINARY(library_pow, vector_pow)
SPOOL_BINARY(atan2, vector_atan2) SPOOL_BINARY(hypot, vector_hypot)
#undef SPOOL_UNARY
#undef SPOOL_BINARY
#undef SPOOL_LIBRARY
static_assert(true, "a statement, after which clang-format finds its place again");
// clang-format on

template <class V>
HWY_INLINE V mul_add(V a, V b, V c) {
  return from_highway(hn::MulAdd(to_highway(a), to_highway(b), to_highway(c)));
}

// Only x86's instructions give y for NaN.

template <class V>
HWY_INLINE V max(V x, V y) {
  return HWY_ARCH_X86 ? from_highway(hn::Max(to_highway(x), to_highway(y))) : x > y ? x : y;
}

template <class V>
HWY_INLINE V min(V x, V y) {
  return HWY_ARCH_X86 ? from_highway(hn::Min(to_highway(x), to_highway(y))) : x < y ? x : y;
}

template <class V>
HWY_INLINE auto wrapping(V x) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return Vector<std::make_unsigned_t<Lane<V>>>(x);
  } else {
    return x;
  }
}

template <class V>
HWY_INLINE V negate(V x) {
  return V(-wrapping(x));
}

template <class V>
HWY_INLINE V complement(V x) {
  return ~x;
}

template <class V>
HWY_INLINE V abs(V x) {
  if constexpr (std::is_unsigned_v<Lane<V>>) {
    return x;
  } else {
    return from_highway(hn::Abs(to_highway(x)));
  }
}

// x86 cannot shift narrow lanes by different amounts, so they take a step for each bit of `places`.

template <class V>
HWY_INLINE V shift_left(V x, V places) {
  auto result = wrapping(x);
  if constexpr (sizeof(Lane<V>) > 2) {
    result <<= wrapping(places);
  } else {
    if constexpr (sizeof(Lane<V>) == 2) result = (places & 8) != 0 ? result << 8 : result;
    result = (places & 4) != 0 ? result << 4 : result;
    result = (places & 2) != 0 ? result << 2 : result;
    result = (places & 1) != 0 ? result << 1 : result;
  }
  return V(result);
}

template <class V>
HWY_INLINE V shift_right(V x, V places) {
  if constexpr (sizeof(Lane<V>) > 2) {
    return x >> places;
  } else {
    if constexpr (sizeof(Lane<V>) == 2) x = (places & 8) != 0 ? x >> 8 : x;
    x = (places & 4) != 0 ? x >> 4 : x;
    x = (places & 2) != 0 ? x >> 2 : x;
    return (places & 1) != 0 ? x >> 1 : x;
  }
}

template <class V>
HWY_NOINLINE V quotient_by_lanes(V x, V y) {
  return x / y;
}

/// Below 2^52, a quotient of doubles cannot round up to an integer that the true one is short of.
template <class V>
HWY_INLINE V quotient(V x, V y) {
  if constexpr (sizeof(Lane<V>) == 8) {
    if (HWY_UNLIKELY(!all_of(wrapping(abs(x) | abs(y)) >> 52 == 0))) return quotient_by_lanes(x, y);
  }
  using Doubles = Vector<double, lane_count<V> * sizeof(double)>;
  const Doubles ratio = __builtin_convertvector(x, Doubles) / __builtin_convertvector(y, Doubles);
  return __builtin_convertvector(ratio, V);
}

template <class V>
HWY_NOINLINE V fmod_by_lanes(V x, V y) {
  for (int i = 0; i < lane_count<V>; ++i) x[i] = std::fmod(x[i], y[i]);
  return x;
}

template <class V>
HWY_INLINE V fmod(V x, V y) {
  using T = Lane<V>;
  if constexpr (std::is_integral_v<T>) {
    const V divisor = y == 0 || y == -1 ? V{} + 1 : y;
    return x - quotient(x, divisor) * divisor;
  } else if constexpr (HWY_NATIVE_FMA) {
    // While it fits the significand, `whole` is right or one too many, and either rest is exact.
    const V whole = trunc(abs(x) / abs(y));
    const V rest = mul_add(-whole, abs(y), abs(x));
    const T limit = 1 / std::numeric_limits<T>::epsilon();
    if (HWY_UNLIKELY(!all_of(whole < limit && rest == rest))) return fmod_by_lanes(x, y);
    return copysign(rest < 0 ? rest + abs(y) : rest, x);
  } else {
    return fmod_by_lanes(x, y);
  }
}

template <class V>
HWY_INLINE V pow(V x, V y) {
  using T = Lane<V>;
  const V one = V{} + 1;
  if constexpr (std::is_integral_v<T>) {
    auto result = wrapping(one);
    auto factor = wrapping(x);
    // Only 1 and -1 have negative powers, which depend on the lowest bit alone.
    for (auto rest = wrapping(y < 0 ? y & 1 : y); !all_of(rest == 0); rest >>= 1) {
      result = (rest & 1) != 0 ? result * factor : result;
      factor *= factor;
    }
    return y < 0 && abs(x) != 1 ? V{} : V(result);
  } else {
    // The library is a hundred times as slow for a base that is negative or 0.
    if (all_of(x > 0)) return library_pow(x, y);
    constexpr T infinity = math::infinity<T>;
    const V of_zero = y > 0 ? V{} : y < 0 ? one * infinity : y + 1;
    const V size = x == 0 ? of_zero : library_pow(x == 0 ? one : abs(x), y);
    const V of_fraction = x < 0 && x > -infinity ? one * std::numeric_limits<T>::quiet_NaN() : size;
    return trunc(y) != y ? of_fraction : trunc(y / 2) * 2 != y ? copysign(size, x) : size;
  }
}

HWY_INLINE Vector<double> normal_cdf(Vector<double> x) {
  return 0.5 * (1 + erf(x * math::sqrt_half));
}

/// The polynomial with these coefficients, the highest first, as two chains that overlap in time.
template <size_t Count>
HWY_INLINE Vector<float> split_polynomial(Vector<float> x, const float (&coefficients)[Count]) {
  using V = Vector<float>;
  V sums[] = {coefficients[0] - V{}, coefficients[1] - V{}};
#pragma GCC unroll 16
  for (size_t i = 2; i < Count; ++i) {
    sums[i % 2] = mul_add(sums[i % 2], x * x, coefficients[i] - V{});
  }
  return mul_add(sums[Count % 2], x, sums[1 - Count % 2]);
}

/// The logarithm of the tail is smooth enough for one polynomial, fitted to within 5e-8 of the
/// result. That is three times as fast as erf, and does not cancel for negative x.
HWY_INLINE Vector<float> normal_cdf(Vector<float> x) {
  using V = Vector<float>;
  const auto is_certain = abs(x) > 5.6F;
  const V distance = is_certain ? V{} : abs(x);
  const V slope = split_polynomial(
      distance, {-1.14837040e-06F, 1.91835250e-05F, -9.17842667e-05F, -0.000356922867F,
                 0.00733364456F, -0.0526657044F, -0.459160312F, -1.15110955F});
  // The tail is 2^(slope * distance - 1). Adding `shifter` leaves the exponent in the low bits.
  const V shifter = 0x1.8p23F + 126 - V{};
  const V shifted = mul_add(slope, distance, shifter);
  const V fraction = mul_add(slope, distance, shifter - shifted);
  const V curve = split_polynomial(fraction, {1.54035304e-04F, 1.33335581e-03F, 9.61812911e-03F,
                                              5.55041087e-02F, 0.240226507F, 0.693147181F});
  const V scale = is_certain ? V{} : V(Vector<uint32_t>(shifted) << 23);
  const V tail = mul_add(curve, fraction * scale, scale);
  return x < 0 ? tail : 1 - tail;
}

#define SPOOL_FORMULA_FUNCTION HWY_INLINE
#include <spool/backends/math/formula_definitions.inc>
#undef SPOOL_FORMULA_FUNCTION

}  // namespace spool::detail::cpu::HWY_NAMESPACE::vector_formula
HWY_AFTER_NAMESPACE();

#endif
