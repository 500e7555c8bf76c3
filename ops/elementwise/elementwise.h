#pragma once

// Ops that work on each element by itself. Operands broadcast, and promote as in PyTorch.

#include <spool/tensor/index.h>
#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

// The ops named in tensor/op_names.h. The in-place and _out forms return the tensor they wrote.
#define SPOOL_DECLARE(name)        \
  Tensor name(Tensor x);           \
  Tensor name##_(const Tensor& x); \
  Tensor name##_out(const Tensor& out, const Tensor& x);
SPOOL_UNARY_OPS(SPOOL_DECLARE)
#undef SPOOL_DECLARE

#define SPOOL_DECLARE(name)                          \
  Tensor name(Operand a, Operand b);                 \
  Tensor name##_(const Tensor& a, const Operand& b); \
  Tensor name##_out(const Tensor& out, const Operand& a, const Operand& b);
SPOOL_BINARY_OPS(SPOOL_DECLARE)
#undef SPOOL_DECLARE

Tensor operator-(Tensor x);
Tensor operator~(Tensor x);
Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
/// True division: integers give float32.
Tensor operator/(Operand a, Operand b);
/// `remainder`, which has the divisor's sign as in Python.
Tensor operator%(Operand a, Operand b);
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator^(Operand a, Operand b);
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);

/// x + alpha * other.
Tensor add(const Tensor& x, const Operand& other, const Scalar& alpha);
Tensor add_(const Tensor& x, const Operand& other, const Scalar& alpha);
/// x - alpha * other.
Tensor sub(const Tensor& x, const Operand& other, const Scalar& alpha);
Tensor sub_(const Tensor& x, const Operand& other, const Scalar& alpha);
/// x + value * a * b.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);
Tensor addcmul_(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);
/// x + value * a / b.
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);
Tensor addcdiv_(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);

/// `a` where `condition` is true and `b` elsewhere. Both are computed; see `cond`.
Tensor where(const Tensor& condition, Operand a, Operand b);
Tensor where_out(const Tensor& out, const Tensor& condition, const Operand& a, const Operand& b);
/// `x` with `value` where the bool `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);
Tensor masked_fill_(const Tensor& x, const Tensor& mask, const Operand& value);

namespace detail {
bool is_true(const Tensor& predicate);
}  // namespace detail

/// Calls `if_true` or `if_false`, as a `predicate` of one element says, and returns its result.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false)
    -> std::common_type_t<decltype(if_true()), decltype(if_false())> {
  if (detail::is_true(predicate)) return if_true();
  return if_false();
}

/// `x` held between `min` and `max`, either of which may be `none`.
Tensor clamp(Tensor x, const std::optional<Operand>& min, const std::optional<Operand>& max);
Tensor clamp_(const Tensor& x, const std::optional<Operand>& min,
              const std::optional<Operand>& max);
Tensor clamp_min(Tensor x, const Operand& min);
Tensor clamp_max(Tensor x, const Operand& max);

/// start + weight * (end - start).
Tensor lerp(const Operand& start, const Operand& end, const Operand& weight);
Tensor lerp_(const Tensor& start, const Operand& end, const Operand& weight);

struct NanToNumOptions {
  double nan = 0;
  /// Unset, these are the dtype's largest and lowest finite values.
  std::optional<double> posinf = {};
  std::optional<double> neginf = {};
};
/// Replaces NaN and the infinities.
Tensor nan_to_num(Tensor x, const NanToNumOptions& options = {});

/// The derivative of `digamma` of order `n`, which is from 0 to 1000.
Tensor polygamma(int64_t n, Tensor x);
/// log(x / (1 - x)), the inverse of `sigmoid`, with x first held between `eps` and 1 - `eps`.
Tensor logit(Tensor x, std::optional<double> eps = {});

enum class GeluApproximation { none, tanh };
/// x times the normal distribution's CDF at x.
Tensor gelu(Tensor x, GeluApproximation approximate = GeluApproximation::none);
/// x where it is positive, and `negative_slope` * x elsewhere.
Tensor leaky_relu(Tensor x, double negative_slope = 0.01);
/// x where it is positive, and `alpha` * (exp(x) - 1) elsewhere.
Tensor elu(Tensor x, double alpha = 1);
/// log(1 + exp(`beta` * x)) / `beta`, and x itself where `beta` * x exceeds `threshold`.
Tensor softplus(Tensor x, double beta = 1, double threshold = 20);

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};
/// Where |a - b| <= atol + rtol * |b|.
Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options = {});
/// Whether `isclose` holds everywhere.
bool allclose(const Tensor& a, const Tensor& b, const CloseOptions& options = {});
/// Whether the shapes and all the values are the same.
bool equal(const Tensor& a, const Tensor& b);

}  // namespace spool
