#pragma once

// What each elementwise op computes, on one element. A GPU runs these as they are. The CPU does
// too, except where simd_formulas-inl.h has a vector form, which must agree.

#include <spool/backends/math/scalar_math.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace spool::detail::formula {

/// The compute types that a formula accepts.
enum Types : unsigned { bools = 1, integers = 2, floats = 4, numbers = 6, bits = 3, any = 7 };

template <int Arity, Types Accepted>
struct Formula {
  static constexpr int arity = Arity;
  static constexpr Types types = Accepted;
  /// The result is bool, whatever the compute type.
  static constexpr bool is_predicate = false;
  /// The first input is bool, whatever the compute type.
  static constexpr bool takes_mask = false;
  /// For integers, a second input of 0 is an error, which the backend reports. `apply` gives 0.
  static constexpr bool divides = false;
};

template <int Arity, Types Accepted>
struct Predicate : Formula<Arity, Accepted> {
  static constexpr bool is_predicate = true;
};

struct Division : Formula<2, numbers> {
  static constexpr bool divides = true;
};

template <class T>
inline constexpr Types types_of = std::is_same_v<T, bool>       ? bools
                                  : std::is_integral_v<T>       ? integers
                                  : std::is_floating_point_v<T> ? floats
                                                                : Types{};

template <class F, class T>
inline constexpr bool accepts = (F::types & types_of<T>) != 0;

// `apply` takes x, y, z and w of the compute type T.
#define SPOOL_FORMULA(Name, Base, parameters, ...)              \
  struct Name : Base {                                          \
    template <class T>                                          \
    SPOOL_HOST_DEVICE static auto apply parameters {            \
      using Result = std::conditional_t<is_predicate, bool, T>; \
      return static_cast<Result>(__VA_ARGS__);                  \
    }                                                           \
  }
#define SPOOL_TYPES(Kind, arity, types) Kind<arity, types>
#define SPOOL_UNARY(Name, types, ...) \
  SPOOL_FORMULA(Name, SPOOL_TYPES(Formula, 1, types), (T x), __VA_ARGS__)
#define SPOOL_BINARY(Name, types, ...) \
  SPOOL_FORMULA(Name, SPOOL_TYPES(Formula, 2, types), (T x, T y), __VA_ARGS__)
#define SPOOL_TERNARY(Name, types, ...) \
  SPOOL_FORMULA(Name, SPOOL_TYPES(Formula, 3, types), (T x, T y, T z), __VA_ARGS__)
#define SPOOL_TEST(Name, ...) \
  SPOOL_FORMULA(Name, SPOOL_TYPES(Predicate, 1, floats), (T x), __VA_ARGS__)
#define SPOOL_COMPARISON(Name, op) \
  SPOOL_FORMULA(Name, SPOOL_TYPES(Predicate, 2, numbers), (T x, T y), x op y)

// clang-format off
SPOOL_UNARY(Abs, numbers, math::abs(x));
SPOOL_UNARY(Neg, numbers, math::negate(x));
SPOOL_UNARY(Sign, numbers, (x > 0) - (x < 0));
SPOOL_UNARY(Square, numbers, math::wrapping(x) * math::wrapping(x));
SPOOL_UNARY(Sqrt, floats, std::sqrt(x));
SPOOL_UNARY(Rsqrt, floats, 1 / std::sqrt(x));
SPOOL_UNARY(Reciprocal, floats, 1 / x);
SPOOL_UNARY(Exp, floats, std::exp(x));
SPOOL_UNARY(Expm1, floats, std::expm1(x));
SPOOL_UNARY(Log, floats, std::log(x));
SPOOL_UNARY(Log1p, floats, std::log1p(x));
SPOOL_UNARY(Log2, floats, std::log2(x));
SPOOL_UNARY(Log10, floats, std::log10(x));
SPOOL_UNARY(Erf, floats, std::erf(x));
SPOOL_UNARY(Sin, floats, std::sin(x));
SPOOL_UNARY(Cos, floats, std::cos(x));
SPOOL_UNARY(Tan, floats, std::tan(x));
SPOOL_UNARY(Asin, floats, std::asin(x));
SPOOL_UNARY(Acos, floats, std::acos(x));
SPOOL_UNARY(Atan, floats, std::atan(x));
SPOOL_UNARY(Sinh, floats, std::sinh(x));
SPOOL_UNARY(Cosh, floats, std::cosh(x));
SPOOL_UNARY(Tanh, floats, std::tanh(x));
SPOOL_UNARY(Asinh, floats, std::asinh(x));
SPOOL_UNARY(Acosh, floats, std::acosh(x));
SPOOL_UNARY(Atanh, floats, std::atanh(x));
SPOOL_UNARY(Floor, numbers, std::is_integral_v<T> ? x : static_cast<T>(std::floor(x)));
SPOOL_UNARY(Ceil, numbers, std::is_integral_v<T> ? x : static_cast<T>(std::ceil(x)));
SPOOL_UNARY(Round, numbers, std::is_integral_v<T> ? x : static_cast<T>(std::nearbyint(x)));
SPOOL_UNARY(Trunc, numbers, std::is_integral_v<T> ? x : static_cast<T>(std::trunc(x)));
SPOOL_UNARY(Sigmoid, floats, math::sigmoid(x));
SPOOL_UNARY(Relu, numbers, x < 0 ? T{0} : x);
SPOOL_UNARY(Silu, floats, x / (1 + std::exp(-x)));
SPOOL_UNARY(Gelu, floats, x * math::normal_cdf(x));
SPOOL_UNARY(GeluTanh, floats, x * math::sigmoid(math::gelu_tanh_argument(x)));
SPOOL_UNARY(Not, bits, math::complement(x));

SPOOL_FORMULA(IsZero, SPOOL_TYPES(Predicate, 1, numbers), (T x), x == 0);
SPOOL_TEST(IsNan, x != x);
SPOOL_TEST(IsInf, math::abs(x) == math::infinity<T>);
SPOOL_TEST(IsFinite, math::abs(x) < math::infinity<T>);

SPOOL_BINARY(Add, numbers, math::wrapping(x) + math::wrapping(y));
SPOOL_BINARY(Sub, numbers, math::wrapping(x) - math::wrapping(y));
SPOOL_BINARY(Mul, numbers, math::wrapping(x) * math::wrapping(y));
SPOOL_BINARY(Div, floats, x / y);
SPOOL_BINARY(Pow, numbers, math::pow(x, y));
SPOOL_BINARY(Maximum, numbers, x > y || x != x ? x : y);
SPOOL_BINARY(Minimum, numbers, x < y || x != x ? x : y);
SPOOL_BINARY(Atan2, floats, std::atan2(x, y));
SPOOL_BINARY(Hypot, floats, std::hypot(x, y));
SPOOL_BINARY(LogAddExp, floats, math::logaddexp(x, y));
SPOOL_BINARY(CopySign, floats, std::copysign(x, y));
SPOOL_BINARY(And, bits, x & y);
SPOOL_BINARY(Or, bits, x | y);
SPOOL_BINARY(Xor, bits, x ^ y);
SPOOL_BINARY(ShiftLeft, integers, math::is_shift(y) ? math::wrapping(x) << y : 0);
SPOOL_BINARY(ShiftRight, integers, math::is_shift(y) ? x >> y : -T{x < 0});
SPOOL_BINARY(LeakyRelu, floats, x > 0 ? x : x * y);
SPOOL_BINARY(Elu, floats, x > 0 ? x : y * std::expm1(x));
SPOOL_FORMULA(Fmod, Division, (T x, T y), math::fmod(x, y));
SPOOL_FORMULA(Remainder, Division, (T x, T y), math::remainder(x, y));
SPOOL_FORMULA(FloorDivide, Division, (T x, T y), math::floor_divide(x, y));

SPOOL_COMPARISON(Equal, ==);
SPOOL_COMPARISON(NotEqual, !=);
SPOOL_COMPARISON(Less, <);
SPOOL_COMPARISON(LessEqual, <=);
SPOOL_COMPARISON(Greater, >);
SPOOL_COMPARISON(GreaterEqual, >=);

SPOOL_TERNARY(Clamp, numbers, Minimum::apply(Maximum::apply(x, y), z));
SPOOL_TERNARY(Lerp, floats, math::abs(z) < T{0.5} ? x + z * (y - x) : y - (y - x) * (1 - z));
SPOOL_TERNARY(Softplus, floats, x * y > z ? x : std::log1p(std::exp(x * y)) / y);
SPOOL_FORMULA(NanToNum, SPOOL_TYPES(Formula, 4, floats), (T x, T nan, T high, T low),
              x != x ? nan : x == math::infinity<T> ? high : x == -math::infinity<T> ? low : x);
SPOOL_FORMULA(IsClose, SPOOL_TYPES(Predicate, 4, floats), (T x, T y, T rtol, T atol),
              x == y || (IsFinite::apply(x - y) && math::abs(x - y) <= atol + rtol * math::abs(y)));

// Derivatives in one pass: x is the gradient, and y the op's result (relu, sigmoid, tanh) or input.
SPOOL_BINARY(ReluGrad, floats, y <= 0 ? T{0} : x);
SPOOL_BINARY(SigmoidGrad, floats, x * (1 - y) * y);
SPOOL_BINARY(TanhGrad, floats, x * (1 - y * y));
SPOOL_BINARY(SiluGrad, floats, x * math::silu_slope(y));
SPOOL_BINARY(GeluGrad, floats, x * (math::normal_cdf(y) + y * math::normal_pdf(y)));
SPOOL_BINARY(GeluTanhGrad, floats, x * math::gelu_tanh_slope(y));
// clang-format on

struct Where : Formula<3, numbers> {
  static constexpr bool takes_mask = true;
  template <class T>
  SPOOL_HOST_DEVICE static T apply(bool condition, T y, T z) {
    return condition ? y : z;
  }
};

#undef SPOOL_FORMULA
#undef SPOOL_TYPES
#undef SPOOL_UNARY
#undef SPOOL_BINARY
#undef SPOOL_TERNARY
#undef SPOOL_TEST
#undef SPOOL_COMPARISON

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

using All =
    List<Abs, Neg, Sign, Square, Sqrt, Rsqrt, Reciprocal, Exp, Expm1, Log, Log1p, Log2, Log10, Erf,
         Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Floor, Ceil, Round,
         Trunc, Sigmoid, Relu, Silu, Gelu, GeluTanh, Not, IsZero, IsNan, IsInf, IsFinite, Add, Sub,
         Mul, Div, Pow, Maximum, Minimum, Atan2, Hypot, LogAddExp, CopySign, And, Or, Xor,
         ShiftLeft, ShiftRight, LeakyRelu, Elu, Fmod, Remainder, FloorDivide, Equal, NotEqual, Less,
         LessEqual, Greater, GreaterEqual, Clamp, Lerp, Softplus, NanToNum, IsClose, ReluGrad,
         SigmoidGrad, TanhGrad, SiluGrad, GeluGrad, GeluTanhGrad, Where>;

/// What `kernel::Map::formula` holds for F.
template <class F>
requires(All::index_of<F>() < All::size) inline constexpr int id = All::index_of<F>();

}  // namespace spool::detail::formula
