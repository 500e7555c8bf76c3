// Highway forms of the common formulas. Include it once for each target.

#if defined(SPOOL_SIMD_FORMULAS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_FORMULAS_INL_H
#undef SPOOL_SIMD_FORMULAS_INL_H
#else
#define SPOOL_SIMD_FORMULAS_INL_H
#endif

#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/math/formulas.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// `types` are the compute types that have a vector form.
template <class F>
struct Simd {
  static constexpr unsigned types = 0;
};

template <class V>
HWY_INLINE V number(V, double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

/// x where it is NaN, and otherwise `other`.
template <class V>
HWY_INLINE V nan_or(V x, V other) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::IfThenElse(hn::Eq(x, x), other, x);
  } else {
    return other;
  }
}

template <class V>
HWY_INLINE auto at_most(V x, V y) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::Le(x, y);
  } else {
    return hn::Not(hn::Lt(y, x));
  }
}

template <class V>
HWY_INLINE V larger(V x, V y) {
  return nan_or(x, hn::IfThenElse(hn::Gt(x, y), x, y));
}

template <class V>
HWY_INLINE V smaller(V x, V y) {
  return nan_or(x, hn::IfThenElse(hn::Lt(x, y), x, y));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  return number(x, 1) / (number(x, 1) + vector_exp(hn::Neg(x)));
}

template <class V>
HWY_INLINE V normal_cdf(V x) {
  return number(x, 0.5) * (number(x, 1) + vector_erf(x * number(x, math::sqrt_half)));
}

/// The logarithm of the tail is smooth enough for one polynomial, fitted to within 5e-8 of the
/// result. That is three times as fast as erf, and does not cancel for negative x.
HWY_INLINE Vec<float> normal_cdf(Vec<float> x) {
  const auto is_certain = hn::Gt(hn::Abs(x), number(x, 5.6));
  const auto distance = hn::IfThenZeroElse(is_certain, hn::Abs(x));
  const auto slope =
      polynomial(distance, {-7.95989706e-07F, 1.32970063e-05F, -6.36200057e-05F, -0.000247400079F,
                            0.00508329505F, -0.0365050845F, -0.318265676F, -0.797888339F});
  const auto tail = hn::IfThenZeroElse(is_certain, number(x, 0.5) * vector_exp(slope * distance));
  return hn::IfThenElse(hn::Lt(x, number(x, 0)), tail, number(x, 1) - tail);
}

template <class V>
HWY_INLINE V normal_pdf(V x) {
  return number(x, math::normal_peak) * vector_exp(number(x, -0.5) * x * x);
}

template <class V>
HWY_INLINE V gelu_gate(V x) {
  return sigmoid(x * hn::MulAdd(number(x, math::gelu_cubic) * x, x, number(x, math::gelu_linear)));
}

/// The slope of x * sigmoid(u), given `gate` = sigmoid(u) and the slope of u.
template <class V>
HWY_INLINE V gated_slope(V x, V gate, V inner) {
  return gate * hn::MulAdd(x * (number(x, 1) - gate), inner, number(x, 1));
}

#define SPOOL_SIMD(Name, Types, parameters, ...)      \
  template <>                                         \
  struct Simd<formula::Name> {                        \
    static constexpr unsigned types = formula::Types; \
    template <class V>                                \
    static HWY_INLINE auto apply parameters {         \
      return __VA_ARGS__;                             \
    }                                                 \
  }
#define SPOOL_UNARY(Name, Types, ...) SPOOL_SIMD(Name, Types, (V x), __VA_ARGS__)
#define SPOOL_BINARY(Name, Types, ...) SPOOL_SIMD(Name, Types, (V x, V y), __VA_ARGS__)

// clang-format off
SPOOL_UNARY(Abs, floats, hn::Abs(x));
SPOOL_UNARY(Neg, floats, hn::Neg(x));
SPOOL_UNARY(Sign, floats, hn::IfThenElseZero(hn::Gt(hn::Abs(x), number(x, 0)), hn::CopySign(number(x, 1), x)));
SPOOL_UNARY(Square, floats, x * x);
SPOOL_UNARY(Sqrt, floats, hn::Sqrt(x));
SPOOL_UNARY(Rsqrt, floats, number(x, 1) / hn::Sqrt(x));
SPOOL_UNARY(Reciprocal, floats, number(x, 1) / x);
SPOOL_UNARY(Exp, floats, vector_exp(x));
SPOOL_UNARY(Expm1, floats, vector_expm1(x));
SPOOL_UNARY(Log, floats, vector_log(x));
SPOOL_UNARY(Log1p, floats, vector_log1p(x));
SPOOL_UNARY(Log2, floats, vector_log2(x));
SPOOL_UNARY(Log10, floats, vector_log10(x));
SPOOL_UNARY(Erf, floats, vector_erf(x));
SPOOL_UNARY(Sin, floats, vector_sin(x));
SPOOL_UNARY(Cos, floats, vector_cos(x));
SPOOL_UNARY(Tan, floats, vector_tan(x));
SPOOL_UNARY(Asin, floats, vector_asin(x));
SPOOL_UNARY(Acos, floats, vector_acos(x));
SPOOL_UNARY(Atan, floats, vector_atan(x));
SPOOL_UNARY(Sinh, floats, vector_sinh(x));
SPOOL_UNARY(Cosh, floats, vector_cosh(x));
SPOOL_UNARY(Tanh, floats, vector_tanh(x));
SPOOL_UNARY(Asinh, floats, vector_asinh(x));
SPOOL_UNARY(Acosh, floats, vector_acosh(x));
SPOOL_UNARY(Atanh, floats, vector_atanh(x));
SPOOL_UNARY(Floor, floats, hn::Floor(x));
SPOOL_UNARY(Ceil, floats, hn::Ceil(x));
SPOOL_UNARY(Round, floats, hn::Round(x));
SPOOL_UNARY(Trunc, floats, hn::Trunc(x));
SPOOL_UNARY(Sigmoid, floats, sigmoid(x));
SPOOL_UNARY(Relu, floats, hn::IfThenZeroElse(hn::Lt(x, number(x, 0)), x));
SPOOL_UNARY(Silu, floats, x / (number(x, 1) + vector_exp(hn::Neg(x))));
SPOOL_UNARY(Gelu, floats, x * normal_cdf(x));
SPOOL_UNARY(GeluTanh, floats, x * gelu_gate(x));
SPOOL_UNARY(Not, bools, hn::Xor(x, number(x, 1)));
SPOOL_UNARY(IsNan, floats, hn::Not(hn::Eq(x, x)));
SPOOL_UNARY(IsFinite, floats, hn::Lt(hn::Abs(x), number(x, math::infinity<double>)));

SPOOL_BINARY(Add, numbers, x + y);
SPOOL_BINARY(Sub, numbers, x - y);
SPOOL_BINARY(Mul, floats, x * y);
SPOOL_BINARY(Div, floats, x / y);
SPOOL_BINARY(Pow, floats, vector_pow(x, y));
SPOOL_BINARY(Maximum, numbers, larger(x, y));
SPOOL_BINARY(Minimum, numbers, smaller(x, y));
SPOOL_BINARY(Atan2, floats, vector_atan2(x, y));
SPOOL_BINARY(Hypot, floats, vector_hypot(x, y));
SPOOL_BINARY(And, bools, hn::And(x, y));
SPOOL_BINARY(Or, bools, hn::Or(x, y));
SPOOL_BINARY(Xor, bools, hn::Xor(x, y));
SPOOL_BINARY(LeakyRelu, floats, hn::IfThenElse(hn::Gt(x, number(x, 0)), x, x * y));
SPOOL_BINARY(Elu, floats, hn::IfThenElse(hn::Gt(x, number(x, 0)), x, y * vector_expm1(x)));
SPOOL_BINARY(Equal, numbers, hn::Eq(x, y));
SPOOL_BINARY(NotEqual, numbers, hn::Not(hn::Eq(x, y)));
SPOOL_BINARY(Less, numbers, hn::Lt(x, y));
SPOOL_BINARY(LessEqual, numbers, at_most(x, y));
SPOOL_BINARY(Greater, numbers, hn::Lt(y, x));
SPOOL_BINARY(GreaterEqual, numbers, at_most(y, x));

SPOOL_SIMD(Clamp, floats, (V x, V y, V z), smaller(larger(x, y), z));
SPOOL_SIMD(Where, numbers, (hn::Mask<hn::DFromV<V>> mask, V y, V z), hn::IfThenElse(mask, y, z));
SPOOL_SIMD(Lerp, floats, (V x, V y, V z),
           hn::IfThenElse(hn::Lt(hn::Abs(z), number(x, 0.5)), x + z * (y - x), y - (y - x) * (number(x, 1) - z)));
SPOOL_SIMD(Softplus, floats, (V x, V y, V z),
           hn::IfThenElse(hn::Gt(x * y, z), x, vector_log1p(vector_exp(x * y)) / y));

SPOOL_BINARY(ReluGrad, floats, hn::IfThenZeroElse(hn::Le(y, number(x, 0)), x));
SPOOL_BINARY(SigmoidGrad, floats, x * (number(x, 1) - y) * y);
SPOOL_BINARY(TanhGrad, floats, x * hn::NegMulAdd(y, y, number(x, 1)));
SPOOL_BINARY(SiluGrad, floats, x * gated_slope(y, sigmoid(y), number(x, 1)));
SPOOL_BINARY(GeluGrad, floats, x * hn::MulAdd(y, normal_pdf(y), normal_cdf(y)));
SPOOL_BINARY(GeluTanhGrad, floats,
             x * gated_slope(y, gelu_gate(y), hn::MulAdd(number(x, 3 * math::gelu_cubic) * y, y, number(x, math::gelu_linear))));
// clang-format on

#undef SPOOL_SIMD
#undef SPOOL_UNARY
#undef SPOOL_BINARY

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
