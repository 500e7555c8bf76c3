// Elementwise ops of two operands, and their operators.

#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <utility>

namespace spool {
namespace {

using namespace detail;
using enum Typing;
using V = const Values&;
namespace f = formula;

constexpr unsigned uses_both = uses_a | uses_b;
constexpr unsigned wide_both = uses_both | uses_float32;
constexpr unsigned compares = uses_both | uses_comparison;

Tensor pow_base_rule(Tensor grad, V v) {
  if (!v.b.is_tensor() && !v.b.scalar().is_complex()) {
    const auto exponent = v.b.scalar().to<double>();
    return std::move(grad) * (exponent == 2 ? v.x * 2 : exponent * pow(v.x, exponent - 1));
  }
  // x^0 is constant, even at 0 and NaN, where x^-1 is not finite.
  const Tensor exponent = as_tensor(v.b, grad);
  const Tensor is_constant = exponent == 0;
  const Tensor base = where(is_constant & ~(abs(v.x) > 0), 1, v.x);
  return std::move(grad) * (exponent * pow(base, exponent - 1));
}

Tensor pow_exponent_rule(Tensor grad, V v) {
  const Tensor base = as_tensor(v.a, grad);
  if (!v.a.is_tensor() && v.a.scalar().to<Complex<float>>() != Complex<float>(0)) {
    return std::move(grad) * (v.result * log(base));
  }
  // 0^y is constant for y >= 0, where log(0) would make it NaN.
  const Tensor exponent = v.b.tensor().real();
  return std::move(grad) * (v.result * log(where((base == 0) & (exponent >= 0), 1, base)));
}

Tensor fmod_divisor_rule(Tensor grad, V v) {
  // trunc(a / b) could round up to the next integer, and so disagree with the result.
  const Tensor a = as_tensor(v.a, grad).detach();
  const Tensor b = as_tensor(v.b, grad).detach();
  const Tensor ratio = a / b;
  const Tensor quotient = copysign(floor_divide(abs(a), abs(b)), ratio);
  return -std::move(grad) * where(isinf(ratio), ratio, quotient);
}

/// The gradient of one operand of a maximum: zero where the other is chosen, and half on a tie.
Tensor share(const Tensor& grad, const Tensor& loses, const Tensor& ties) {
  return where(loses, 0, where(ties, grad * 0.5, grad));
}

/// `numerator` / (a^2 + b^2), and 0 at the origin.
Tensor over_squared_length(const Tensor& grad, const Operand& numerator, V v) {
  const Tensor length = square(as_tensor(v.a, grad)) + square(as_tensor(v.b, grad));
  return grad * numerator / where(length == 0, 1, length);
}

Tensor copysign_rule(Tensor grad, V v) {
  return std::move(grad) * where(v.x == 0, 0, v.result.detach() / v.x.detach());
}

/// xlogy(0, y) is 0 even where y has no logarithm, and so are both of its gradients.
Tensor xlogy_factor_rule(Tensor grad, V v) {
  const Tensor y = as_tensor(v.b, grad);
  return xlogy(std::move(grad), where((v.a == 0) & (y <= 0), 1, y));
}

#define SPOOL_RULE(uses, ...)                                                  \
  Derivative {                                                                 \
    uses, [](Tensor g, [[maybe_unused]] V v) -> Tensor { return __VA_ARGS__; } \
  }

#define SPOOL_FUSED(Formula, uses, ...)                                              \
  Derivative {                                                                       \
    uses, [](Tensor g, V v) -> Tensor { return __VA_ARGS__; }, &fused_op<f::Formula> \
  }

// Each rule is an expression of the result's gradient g and the Values v.
// clang-format off
constexpr Pointwise add_op = pointwise<f::Add>("add", same, passes, passes);
constexpr Pointwise sub_op = pointwise<f::Sub>("sub", numeric, passes,
    SPOOL_RULE(uses_nothing, -std::move(g)));
constexpr Pointwise mul_op = pointwise<f::Mul>("mul", same,
    SPOOL_RULE(uses_b, std::move(g) * v.b),
    SPOOL_RULE(uses_a, std::move(g) * v.a));
constexpr Pointwise div_op = pointwise<f::Div>("div", floating,
    SPOOL_RULE(uses_b, std::move(g) / v.b),
    SPOOL_FUSED(DivisorGrad, wide_both, -std::move(g) * (v.a / v.b / v.b)));
constexpr Pointwise pow_op = pointwise<f::Pow>("pow", same,
    {wide_both, pow_base_rule},
    {wide_both | wide_result, pow_exponent_rule});
constexpr Pointwise remainder_op = pointwise<f::Remainder>("remainder", numeric, passes,
    SPOOL_RULE(wide_both, -std::move(g) * floor_divide(v.a, v.b)));
constexpr Pointwise fmod_op = pointwise<f::Fmod>("fmod", numeric, passes,
    {wide_both, fmod_divisor_rule, &fused_op<f::FmodDivisorGrad>});
constexpr Pointwise floor_divide_op = pointwise<f::FloorDivide>("floor_divide", numeric, is_flat, is_flat);
constexpr Pointwise maximum_op = pointwise<f::Maximum>("maximum", same,
    SPOOL_FUSED(MaximumGrad, compares, share(g, v.a < v.b, v.a == v.b)),
    SPOOL_FUSED(MaximumGrad, compares | uses_swapped, share(g, v.b < v.a, v.a == v.b)));
constexpr Pointwise minimum_op = pointwise<f::Minimum>("minimum", same,
    SPOOL_FUSED(MinimumGrad, compares, share(g, v.a > v.b, v.a == v.b)),
    SPOOL_FUSED(MinimumGrad, compares | uses_swapped, share(g, v.b > v.a, v.a == v.b)));
constexpr Pointwise atan2_op = pointwise<f::Atan2>("atan2", floating,
    SPOOL_RULE(wide_both, over_squared_length(g, v.b, v)),
    SPOOL_RULE(wide_both, -over_squared_length(g, v.a, v)));
constexpr Pointwise hypot_op = pointwise<f::Hypot>("hypot", floating,
    SPOOL_RULE(uses_a | wide_result, std::move(g) * (v.a / where(v.result == 0, 1, v.result))),
    SPOOL_RULE(uses_b | wide_result, std::move(g) * (v.b / where(v.result == 0, 1, v.result))));
constexpr Pointwise logaddexp_op = pointwise<f::LogAddExp>("logaddexp", floating,
    SPOOL_RULE(wide_both, std::move(g) * sigmoid(v.a - v.b)),
    SPOOL_RULE(wide_both, std::move(g) * sigmoid(v.b - v.a)));
constexpr Pointwise copysign_op = pointwise<f::CopySign>("copysign", floating,
    {uses_a | uses_result, copysign_rule}, is_flat);
constexpr Pointwise xlogy_op = pointwise<f::Xlogy>("xlogy", floating,
    {wide_both, xlogy_factor_rule},
    SPOOL_RULE(wide_both, g * (v.a / where((as_tensor(v.a, g) == 0) & (v.b == 0), 1, v.b))));
// clang-format on
#undef SPOOL_FUSED
#undef SPOOL_RULE

constexpr Pointwise eq_op = pointwise<f::Equal>("eq", comparison);
constexpr Pointwise ne_op = pointwise<f::NotEqual>("ne", comparison);
constexpr Pointwise lt_op = pointwise<f::Less>("lt", comparison);
constexpr Pointwise le_op = pointwise<f::LessEqual>("le", comparison);
constexpr Pointwise gt_op = pointwise<f::Greater>("gt", comparison);
constexpr Pointwise ge_op = pointwise<f::GreaterEqual>("ge", comparison);
constexpr Pointwise logical_and_op = pointwise<f::And>("logical_and", logical);
constexpr Pointwise logical_or_op = pointwise<f::Or>("logical_or", logical);
constexpr Pointwise logical_xor_op = pointwise<f::Xor>("logical_xor", logical);
constexpr Pointwise bitwise_and_op = pointwise<f::And>("bitwise_and", same);
constexpr Pointwise bitwise_or_op = pointwise<f::Or>("bitwise_or", same);
constexpr Pointwise bitwise_xor_op = pointwise<f::Xor>("bitwise_xor", same);
constexpr Pointwise bitwise_left_shift_op = pointwise<f::ShiftLeft>("bitwise_left_shift", numeric);
constexpr Pointwise bitwise_right_shift_op =
    pointwise<f::ShiftRight>("bitwise_right_shift", numeric);

// The logical ops on two tensors of one dtype or on complex operands, which need no conversion to
// bool.
constexpr Pointwise direct_and_op = pointwise<f::LogicalAnd>("logical_and", comparison);
constexpr Pointwise direct_or_op = pointwise<f::LogicalOr>("logical_or", comparison);
constexpr Pointwise direct_xor_op = pointwise<f::LogicalXor>("logical_xor", comparison);

/// pow with a number as its exponent.
template <class F>
constexpr Pointwise pow_as = pointwise<F>("pow", same, {wide_both, pow_base_rule});
constexpr Pointwise second_power_op =
    pointwise<f::Square>("pow", same, {wide_both, pow_base_rule, &fused_op<f::SquareGrad>});
constexpr Pointwise zeroth_power_op = pointwise<f::One>("pow", same, is_flat);

const Pointwise& choose_pow(const Tensor& base, const Scalar& number) {
  if (number.is_complex()) return pow_as<f::Pow>;
  const auto exponent = number.to<double>();
  if (exponent < 0 && !is_differentiable(base.dtype()) && !number.is_floating_point()) {
    fail("pow: {} to the power {} is no integer; use a floating base or exponent", base.dtype(),
         exponent);
  }
  if (exponent == 2) return second_power_op;
  if (exponent == 3) return pow_as<f::Cube>;
  if (exponent == 4) return pow_as<f::FourthPower>;
  if (exponent == 0.5) return pow_as<f::Sqrt>;
  if (exponent == -0.5) return pow_as<f::Rsqrt>;
  if (exponent == -1) return pow_as<f::Reciprocal>;
  if (exponent == -2) return pow_as<f::InverseSquare>;
  if (exponent == 1) return pow_as<f::Identity>;
  return exponent == 0 ? zeroth_power_op : pow_as<f::Pow>;
}

bool is_complex_operand(const Operand& x) {
  return x.is_tensor() ? x.tensor().is_complex() : x.scalar().is_complex();
}

/// The op to run for these operands, which may be a cheaper one.
[[gnu::always_inline]] inline const Pointwise& choose(const Pointwise& op, const Operand& a,
                                                      const Operand& b) {
  if (&op == &pow_op && a.is_tensor() && !b.is_tensor()) return choose_pow(a.tensor(), b.scalar());
  if (op.typing == logical &&
      ((a.is_tensor() && b.is_tensor() && a.tensor().dtype() == b.tensor().dtype()) ||
       is_complex_operand(a) || is_complex_operand(b))) {
    return &op == &logical_and_op  ? direct_and_op
           : &op == &logical_or_op ? direct_or_op
                                   : direct_xor_op;
  }
  return op;
}

/// The in-place and _out forms, of which the user called `form`.
Tensor write_result(const char* form, const Tensor& out, const Pointwise& op, const Operand& a,
                    const Operand& b) {
  const CalledOp called(form);
  return evaluate_into(out, choose(op, a, b), borrowed(a), borrowed(b));
}

}  // namespace

#define SPOOL_DEFINE(name)                                                                     \
  Tensor name(Operand a, Operand b) {                                                          \
    const CalledOp called(#name);                                                              \
    return evaluate(choose(name##_op, a, b), a, b);                                            \
  }                                                                                            \
  Tensor name##_out(const Tensor& out, const Operand& a, const Operand& b) {                   \
    return write_result(#name "_out", out, name##_op, a, b);                                   \
  }                                                                                            \
  Tensor name##_(const Tensor& a, const Operand& b) {                                          \
    return write_result(#name "_", a, name##_op, a, b);                                        \
  }                                                                                            \
  Tensor Tensor::name(const Operand& other) const& {                                           \
    const CalledOp called(#name);                                                              \
    return evaluate(choose(name##_op, *this, other), *this, borrowed(other));                  \
  }                                                                                            \
  Tensor Tensor::name(const Operand& other)&& { return spool::name(std::move(*this), other); } \
  Tensor Tensor::name##_(const Operand& other) const { return spool::name##_(*this, other); }
SPOOL_BINARY_OPS(SPOOL_DEFINE)
#undef SPOOL_DEFINE

#define SPOOL_OPERATOR(symbol, name)             \
  Tensor operator symbol(Operand a, Operand b) { \
    const CalledOp called(#name);                \
    return evaluate(name##_op, a, b);            \
  }
#define SPOOL_ARITHMETIC(symbol, compound, name)             \
  SPOOL_OPERATOR(symbol, name)                               \
  Tensor& Tensor::operator compound(const Operand& other)& { \
    const CalledOp called(#name "_");                        \
    evaluate_into(*this, name##_op, *this, borrowed(other)); \
    return *this;                                            \
  }
// clang-format off
SPOOL_ARITHMETIC(+, +=, add)
SPOOL_ARITHMETIC(-, -=, sub)
SPOOL_ARITHMETIC(*, *=, mul)
SPOOL_ARITHMETIC(/, /=, div)
SPOOL_ARITHMETIC(%, %=, remainder)
SPOOL_ARITHMETIC(&, &=, bitwise_and)
SPOOL_ARITHMETIC(|, |=, bitwise_or)
SPOOL_ARITHMETIC(^, ^=, bitwise_xor)
SPOOL_OPERATOR(==, eq)
SPOOL_OPERATOR(!=, ne)
SPOOL_OPERATOR(<, lt)
SPOOL_OPERATOR(<=, le)
SPOOL_OPERATOR(>, gt)
SPOOL_OPERATOR(>=, ge)
// clang-format on
#undef SPOOL_ARITHMETIC
#undef SPOOL_OPERATOR

}  // namespace spool
