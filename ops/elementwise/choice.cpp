// Elementwise ops that choose or blend between operands, and the tests of closeness.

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

constexpr Pointwise where_named(const char* name) {
  return pointwise<f::Where>(name, same, {},
                             {uses_a, [](Tensor g, V v) { return where(v.x, std::move(g), 0); }},
                             {uses_a, [](Tensor g, V v) { return where(v.x, 0, std::move(g)); }});
}
constexpr Pointwise where_op = where_named("where");
constexpr Pointwise masked_fill_op = where_named("masked_fill");

Tensor winning_share(const Tensor& grad, const Tensor& wins, const Tensor& ties) {
  return where(wins, grad, where(ties, grad * 0.5, 0));
}

Tensor clamp_rule(Tensor g, V v) {
  const Tensor ties = ((v.a == v.b) | (v.a == v.c)) & (v.b < v.c);
  return winning_share(g, ~((v.a < v.b) | (v.a > v.c) | ties), ties);
}

Tensor lower_bound_rule(Tensor g, V v) {
  return winning_share(g, (v.a < v.b) & (v.b <= v.c), (v.a == v.b) & (v.b < v.c));
}

Tensor upper_bound_rule(Tensor g, V v) {
  return winning_share(g, (v.a > v.c) | (v.c < v.b), (v.a == v.c) & (v.b < v.c));
}

constexpr unsigned uses_ab = uses_a | uses_b;
constexpr unsigned uses_all = uses_ab | uses_c;

// As in PyTorch, x on a bound gets no gradient if that is a number, and half if it is a tensor.
// clang-format off
constexpr Pointwise min_number_op = pointwise<f::Maximum>("clamp", same,
    {uses_ab | uses_comparison, [](Tensor g, V v) { return where(v.a > v.b, std::move(g), 0); },
     &fused_op<f::ClampMinGrad>});
constexpr Pointwise max_number_op = pointwise<f::Minimum>("clamp", same,
    {uses_ab | uses_comparison, [](Tensor g, V v) { return where(v.a < v.b, std::move(g), 0); },
     &fused_op<f::ClampMaxGrad>});
constexpr Pointwise numbers_op = pointwise<f::Clamp>("clamp", same,
    {uses_all | uses_comparison,
     [](Tensor g, V v) { return where((v.a > v.b) & (v.a < v.c), std::move(g), 0); },
     &fused_op<f::ClampGrad>});
constexpr Pointwise min_tensor_op = pointwise<f::Maximum>("clamp", same,
    {uses_ab, [](Tensor g, V v) { return winning_share(g, ~(v.a <= v.b), v.a == v.b); }},
    {uses_ab, [](Tensor g, V v) { return winning_share(g, ~(v.a >= v.b), v.a == v.b); }});
constexpr Pointwise max_tensor_op = pointwise<f::Minimum>("clamp", same,
    {uses_ab, [](Tensor g, V v) { return winning_share(g, ~(v.a >= v.b), v.a == v.b); }},
    {uses_ab, [](Tensor g, V v) { return winning_share(g, ~(v.a <= v.b), v.a == v.b); }});
constexpr Pointwise tensors_op = pointwise<f::Clamp>("clamp", same,
    {uses_all, clamp_rule}, {uses_all, lower_bound_rule}, {uses_all, upper_bound_rule});
// clang-format on

const Pointwise& clamp_min_op(const Operand& min) {
  return min.is_tensor() ? min_tensor_op : min_number_op;
}

const Pointwise& clamp_max_op(const Operand& max) {
  return max.is_tensor() ? max_tensor_op : max_number_op;
}

const Pointwise& clamp_op(const Operand& min, const Operand& max) {
  return min.is_tensor() || max.is_tensor() ? tensors_op : numbers_op;
}

constexpr Pointwise lerp_op = pointwise<f::Lerp>(
    "lerp", floating, {uses_c, [](Tensor g, V v) { return g * (1 - as_tensor(v.c, g)); }},
    {uses_c, [](Tensor g, V v) { return std::move(g) * v.c; }},
    {uses_ab, [](Tensor g, V v) { return g * (as_tensor(v.b, g) - v.a); }});

constexpr Pointwise isclose_op = pointwise<f::IsClose>("isclose", comparison);

void check_mask(const char* op, const Tensor& mask) {
  if (mask.dtype() == bool_) return;
  fail("{}: the mask must be bool, not {}; make one with a comparison such as x != 0", op,
       mask.dtype());
}

/// The value in the dtype of `x`, since filling never promotes.
Operand filler_for(const Tensor& x, const Operand& value) {
  if (value.is_tensor()) return value.tensor().to(x.dtype());
  check_holds("masked_fill", x.dtype(), value.scalar());
  if (x.dtype() == bool_) return value.scalar().to<bool>();
  return is_differentiable(x.dtype()) ? value.scalar() : Scalar(value.scalar().to<int64_t>());
}

[[noreturn]] void refuse_unbounded_clamp() {
  fail("clamp: min and max are both none; give at least one");
}

}  // namespace

Tensor where(const Tensor& condition, Operand a, Operand b) {
  const CalledOp called("where");
  check_mask("where", condition);
  return evaluate(where_op, condition, a, b);
}

Tensor where_out(const Tensor& out, const Tensor& condition, const Operand& a, const Operand& b) {
  const CalledOp called("where_out");
  check_mask("where", condition);
  return evaluate_into(out, where_op, condition, borrowed(a), borrowed(b));
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  const CalledOp called("masked_fill");
  check_mask("masked_fill", mask);
  return evaluate(masked_fill_op, mask, filler_for(x, value), x);
}

Tensor masked_fill_(const Tensor& x, const Tensor& mask, const Operand& value) {
  const CalledOp called("masked_fill_");
  check_mask("masked_fill", mask);
  return evaluate_into(x, masked_fill_op, mask, filler_for(x, value), x);
}

bool detail::is_true(const Tensor& predicate) {
  const CalledOp called("cond");
  if (predicate.numel() != 1) {
    fail(
        "cond: the predicate has shape {}; give one element, as from any() or all(), or choose for "
        "each element with where",
        predicate.shape());
  }
  return predicate.item<bool>();
}

Tensor clamp_min(Tensor x, const Operand& min) {
  const CalledOp called("clamp_min");
  return evaluate(clamp_min_op(min), std::move(x), borrowed(min));
}

Tensor clamp_max(Tensor x, const Operand& max) {
  const CalledOp called("clamp_max");
  return evaluate(clamp_max_op(max), std::move(x), borrowed(max));
}

Tensor clamp(Tensor x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  const CalledOp called("clamp");
  if (min && max)
    return evaluate(clamp_op(*min, *max), std::move(x), borrowed(*min), borrowed(*max));
  if (!min && !max) refuse_unbounded_clamp();
  return min ? clamp_min(std::move(x), *min) : clamp_max(std::move(x), *max);
}

Tensor clamp_(const Tensor& x, const std::optional<Operand>& min,
              const std::optional<Operand>& max) {
  const CalledOp called("clamp_");
  if (min && max) return evaluate_into(x, clamp_op(*min, *max), x, borrowed(*min), borrowed(*max));
  if (!min && !max) refuse_unbounded_clamp();
  return evaluate_into(x, min ? clamp_min_op(*min) : clamp_max_op(*max), x,
                       borrowed(min ? *min : *max));
}

Tensor lerp(const Operand& start, const Operand& end, const Operand& weight) {
  const CalledOp called("lerp");
  return evaluate(lerp_op, borrowed(start), borrowed(end), borrowed(weight));
}

Tensor lerp_(const Tensor& start, const Operand& end, const Operand& weight) {
  const CalledOp called("lerp_");
  return evaluate_into(start, lerp_op, start, borrowed(end), borrowed(weight));
}

Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options) {
  const CalledOp called("isclose");
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    fail("isclose: rtol is {} and atol is {}; both must be 0 or more", options.rtol, options.atol);
  }
  Tensor close = evaluate(isclose_op, borrowed(a), borrowed(b), options.rtol, options.atol);
  if (!options.equal_nan) return close;
  const auto is_nan = [&](const Operand& x) -> Operand {
    if (x.is_tensor()) return isnan(x.tensor());
    const auto number = x.scalar().to<Complex<double>>();
    return std::isnan(number.re) || std::isnan(number.im);
  };
  return close | (is_nan(a) & is_nan(b));
}

bool allclose(const Tensor& a, const Tensor& b, const CloseOptions& options) {
  const CalledOp called("allclose");
  return isclose(a, b, options).all().item<bool>();
}

bool equal(const Tensor& a, const Tensor& b) {
  const CalledOp called("equal");
  return shape_of(a) == shape_of(b) && (a == b).all().item<bool>();
}

Tensor Tensor::clamp(const std::optional<Operand>& min, const std::optional<Operand>& max) const {
  return spool::clamp(*this, min, max);
}
Tensor Tensor::clamp_(const std::optional<Operand>& min, const std::optional<Operand>& max) const {
  return spool::clamp_(*this, min, max);
}
Tensor Tensor::clamp_min(const Operand& min) const { return spool::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const Operand& max) const { return spool::clamp_max(*this, max); }
Tensor Tensor::lerp_(const Operand& end, const Operand& weight) const {
  return spool::lerp_(*this, end, weight);
}
Tensor Tensor::masked_fill(const Tensor& mask, const Operand& value) const {
  return spool::masked_fill(*this, mask, value);
}
Tensor Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  return spool::masked_fill_(*this, mask, value);
}
Tensor Tensor::lerp(const Operand& end, const Operand& weight) const {
  return spool::lerp(*this, end, weight);
}

}  // namespace spool
