// Elementwise ops of one tensor.

#include <spool/autograd/complex_views.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

namespace spool {
namespace {

using namespace detail;
using enum Typing;
using V = const Values&;
namespace f = formula;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Tensor silu_slope(const Tensor& x) {
  const Tensor gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

Tensor gelu_slope(const Tensor& x) {
  return 0.5 * (1 + erf(x * math::sqrt_half)) + x * math::normal_peak * exp(-0.5 * x * x);
}

Tensor gelu_tanh_slope(const Tensor& x) {
  const Tensor cubic = math::gelu_cubic * x * x;
  const Tensor gate = sigmoid(x * (math::gelu_linear + cubic));
  return gate * (1 + x * (1 - gate) * (math::gelu_linear + 3 * cubic));
}

Tensor logit_rule(const Tensor& grad, V v) {
  const auto eps = v.b.scalar().to<double>();
  const Tensor nearer = minimum(v.x.detach(), 1 - v.x.detach());
  if (eps < 0) return where(nearer < 0, not_a_number, grad / (v.x * (1 - v.x)));
  // The inner `where` keeps a division by 0 on the unused side out of the second derivative.
  const Tensor is_held = ~(nearer >= eps);
  return where(is_held, 0, grad / where(is_held, 1, v.x * (1 - v.x)));
}

constexpr double ln2 = std::numbers::ln2;
constexpr double ln10 = std::numbers::ln10;
constexpr double erf_peak = 2 * std::numbers::inv_sqrtpi;

/// The factorial of this still fits a long double.
constexpr int64_t max_polygamma_order = 1000;

constexpr unsigned wide_x = uses_x | uses_float32;

// A row is: the name, the formula, the typing, what the derivative uses, and the derivative, as an
// expression of the result's gradient g and the Values v. A fused row also has a formula for its
// derivative, which is named after the op's.
#define SPOOL_ROW(name, Formula, typing, uses, fused, ...) \
  constexpr Pointwise name##_op = pointwise<f::Formula>(   \
      #name, typing,                                       \
      {uses, [](Tensor g, [[maybe_unused]] V v) -> Tensor { return __VA_ARGS__; }, fused})
#define SPOOL_OP(name, Formula, typing, uses, ...) \
  SPOOL_ROW(name, Formula, typing, uses, nullptr, __VA_ARGS__)
#define SPOOL_FUSED(name, Formula, typing, uses, ...) \
  SPOOL_ROW(name, Formula, typing, uses, &fused_op<f::Formula##Grad>, __VA_ARGS__)

// clang-format off
SPOOL_FUSED(abs,        Abs,        numeric,  uses_x,       std::move(g) * sign(v.x));
SPOOL_OP(neg,           Neg,        numeric,  uses_nothing, -std::move(g));
SPOOL_FUSED(square,     Square,     same,     uses_x,       std::move(g) * v.x * 2);
SPOOL_FUSED(sqrt,       Sqrt,       floating, uses_result,  std::move(g) / (2 * v.result));
SPOOL_FUSED(rsqrt,      Rsqrt,      floating, wide_result,  std::move(g) * -0.5 * (square(v.result) * v.result));
SPOOL_OP(reciprocal,    Reciprocal, floating, wide_result,  -std::move(g) * square(v.result));
SPOOL_OP(exp,           Exp,        floating, uses_result,  std::move(g) * v.result);
SPOOL_OP(expm1,         Expm1,      floating, wide_result,  std::move(g) * (v.result + 1));
SPOOL_OP(log,           Log,        floating, uses_x,       std::move(g) / v.x);
SPOOL_OP(log1p,         Log1p,      floating, wide_x,       std::move(g) / (v.x + 1));
SPOOL_OP(log2,          Log2,       floating, wide_x,       std::move(g) / (v.x * ln2));
SPOOL_OP(log10,         Log10,      floating, wide_x,       std::move(g) / (v.x * ln10));
SPOOL_OP(erf,           Erf,        floating, wide_x,       std::move(g) * (erf_peak * exp(-square(v.x))));
SPOOL_OP(erfc,          Erfc,       floating, wide_x,       std::move(g) * (-erf_peak * exp(-square(v.x))));
SPOOL_OP(erfinv,        Erfinv,     floating, wide_x,       std::move(g) * (exp(square(erfinv(v.x))) / erf_peak));
SPOOL_OP(lgamma,        Lgamma,     floating, wide_x,       std::move(g) * digamma(v.x));
SPOOL_OP(digamma,       Digamma,    floating, wide_x,       std::move(g) * polygamma(1, v.x));
SPOOL_OP(polygamma,     Polygamma,  floating, wide_x | uses_b, std::move(g) * polygamma(v.b.scalar().to<int64_t>() + 1, v.x));
SPOOL_OP(logit,         Logit,      floating, wide_x | uses_b, logit_rule(g, v));
SPOOL_OP(sin,           Sin,        floating, wide_x,       std::move(g) * cos(v.x));
SPOOL_OP(cos,           Cos,        floating, wide_x,       std::move(g) * -sin(v.x));
SPOOL_OP(tan,           Tan,        floating, wide_result,  std::move(g) * (1 + square(v.result)));
SPOOL_OP(asin,          Asin,       floating, wide_x,       std::move(g) * rsqrt(1 - square(v.x)));
SPOOL_OP(acos,          Acos,       floating, wide_x,       std::move(g) * -rsqrt(1 - square(v.x)));
SPOOL_OP(atan,          Atan,       floating, wide_x,       std::move(g) / (1 + square(v.x)));
SPOOL_OP(sinh,          Sinh,       floating, uses_x,       std::move(g) * cosh(v.x));
SPOOL_OP(cosh,          Cosh,       floating, uses_x,       std::move(g) * sinh(v.x));
SPOOL_FUSED(tanh,       Tanh,       floating, uses_result,  std::move(g) * (1 - square(v.result)));
SPOOL_OP(asinh,         Asinh,      floating, wide_x,       std::move(g) * rsqrt(square(v.x) + 1));
SPOOL_OP(acosh,         Acosh,      floating, wide_x,       std::move(g) * rsqrt(square(v.x) - 1));
SPOOL_OP(atanh,         Atanh,      floating, wide_x,       std::move(g) / (1 - square(v.x)));
SPOOL_FUSED(sigmoid,    Sigmoid,    floating, uses_result,  std::move(g) * (1 - v.result) * v.result);
SPOOL_FUSED(relu,       Relu,       numeric,  uses_result,  where(v.result <= 0, 0, std::move(g)));

SPOOL_FUSED(silu,       Silu,       floating_only, uses_x,  std::move(g) * silu_slope(v.x));
SPOOL_FUSED(gelu,       Gelu,       floating_only, uses_x,  std::move(g) * gelu_slope(v.x));
SPOOL_FUSED(gelu_tanh,  GeluTanh,   floating_only, uses_x,  std::move(g) * gelu_tanh_slope(v.x));
SPOOL_FUSED(leaky_relu, LeakyRelu,  floating_only, uses_x | uses_b, where(v.x > 0, g, g * v.b));
// The inner `where` keeps an overflow on the unused side out of the second derivative.
SPOOL_FUSED(elu,        Elu,        floating_only, uses_x | uses_b, where(v.x > 0, g, g * v.b * exp(where(v.x > 0, 0, v.x))));
SPOOL_FUSED(softplus,   Softplus,   floating_only, wide_x | uses_b | uses_c, where(v.x * v.b > v.c, g, g * sigmoid(v.x * v.b)));
SPOOL_OP(nan_to_num,    NanToNum,   floating_only, uses_x,  std::move(g) * isfinite(v.x));
// clang-format on
#undef SPOOL_FUSED
#undef SPOOL_OP
#undef SPOOL_ROW

constexpr Pointwise sign_op = pointwise<f::Sign>("sign", same, is_flat);
constexpr Pointwise floor_op = pointwise<f::Floor>("floor", numeric, is_flat);
constexpr Pointwise ceil_op = pointwise<f::Ceil>("ceil", numeric, is_flat);
constexpr Pointwise round_op = pointwise<f::Round>("round", numeric, is_flat);
constexpr Pointwise trunc_op = pointwise<f::Trunc>("trunc", numeric, is_flat);
constexpr Pointwise isnan_op = pointwise<f::IsNan>("isnan", comparison);
constexpr Pointwise isinf_op = pointwise<f::IsInf>("isinf", comparison);
constexpr Pointwise isfinite_op = pointwise<f::IsFinite>("isfinite", comparison);
constexpr Pointwise logical_not_op = pointwise<f::IsZero>("logical_not", comparison);
constexpr Pointwise bitwise_not_op = pointwise<f::Not>("bitwise_not", same);

double largest_finite(DType dtype) {
  return dispatch<FloatingTypes>("nan_to_num", dtype, []<class T>() -> double {
    if constexpr (std::is_same_v<T, Float16>) {
      return 65504;
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return 0x1.FEp127;
    } else {
      return std::numeric_limits<T>::max();
    }
  });
}

template <class Input>
Tensor new_result(const Pointwise& op, Input&& x) {
  const CalledOp called(op.name);
  return evaluate(op, std::forward<Input>(x));
}

/// The in-place and _out forms, of which the user called `form`.
Tensor write_result(const char* form, const Tensor& out, const Pointwise& op, const Tensor& x) {
  const CalledOp called(form);
  return evaluate_into(out, op, x);
}

}  // namespace

#define SPOOL_DEFINE(name)                                                             \
  Tensor name(Tensor x) { return new_result(name##_op, std::move(x)); }                \
  Tensor name##_out(const Tensor& out, const Tensor& x) {                              \
    return write_result(#name "_out", out, name##_op, x);                              \
  }                                                                                    \
  Tensor name##_(const Tensor& x) { return write_result(#name "_", x, name##_op, x); } \
  Tensor Tensor::name() const& { return new_result(name##_op, *this); }                \
  Tensor Tensor::name()&& { return spool::name(std::move(*this)); }                    \
  Tensor Tensor::name##_() const { return spool::name##_(*this); }
SPOOL_UNARY_OPS(SPOOL_DEFINE)
#undef SPOOL_DEFINE

Tensor operator-(Tensor x) { return neg(std::move(x)); }

Tensor operator~(Tensor x) { return bitwise_not(std::move(x)); }

Tensor gelu(Tensor x, GeluApproximation approximate) {
  const CalledOp called("gelu");
  return evaluate(approximate == GeluApproximation::tanh ? gelu_tanh_op : gelu_op, std::move(x));
}

Tensor polygamma(int64_t n, Tensor x) {
  const CalledOp called("polygamma");
  if (n < 0 || n > max_polygamma_order) {
    fail("polygamma: the order n must be from 0 to {}, but is {}", max_polygamma_order, n);
  }
  if (n == 0) return evaluate(digamma_op, std::move(x));
  const auto order = static_cast<long double>(n);
  const auto scale = static_cast<double>(std::pow(std::tgamma(order + 1), 1 / (order + 1)));
  return evaluate(polygamma_op, std::move(x), n, scale);
}

Tensor logit(Tensor x, std::optional<double> eps) {
  const CalledOp called("logit");
  if (eps && !(*eps <= 1)) fail("logit: eps must be at most 1, but is {}", *eps);
  if (eps > 0.5) {
    // The bounds have crossed, and as in PyTorch the lower is tested first.
    x = where(x < *eps, *eps, where(x >= *eps, 1 - *eps, x));
    eps.reset();
  }
  return evaluate(logit_op, std::move(x), eps && *eps >= 0 ? *eps : -math::infinity<double>);
}

Tensor Tensor::logit(std::optional<double> eps) const { return spool::logit(*this, eps); }

// The parameters below must not promote an integer tensor to a floating dtype.

Tensor leaky_relu(Tensor x, double negative_slope) {
  const CalledOp called("leaky_relu");
  check_floating("leaky_relu", x);
  return evaluate(leaky_relu_op, std::move(x), negative_slope);
}

Tensor elu(Tensor x, double alpha) {
  const CalledOp called("elu");
  check_floating("elu", x);
  return evaluate(elu_op, std::move(x), alpha);
}

Tensor softplus(Tensor x, double beta, double threshold) {
  const CalledOp called("softplus");
  check_floating("softplus", x);
  return evaluate(softplus_op, std::move(x), beta, threshold);
}

Tensor nan_to_num(Tensor x, const NanToNumOptions& options) {
  const CalledOp called("nan_to_num");
  if (x.is_complex()) return as_complex(nan_to_num(as_real(x), options));
  if (!x.is_floating_point()) return x.clone();
  const double largest = largest_finite(x.dtype());
  return evaluate(nan_to_num_op, std::move(x), options.nan, options.posinf.value_or(largest),
                  options.neginf.value_or(-largest));
}

}  // namespace spool
