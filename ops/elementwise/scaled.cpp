// Sums with a scaled term. They are composed of other ops, which fusion joins into one pass.

#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace {

using namespace detail;

/// What is added to `x`, and the dtype of the sum.
struct ScaledTerm {
  Tensor values;
  DType dtype;
};

/// The term is computed in the dtype of the sum, or in float32 for halves, since that of `a` alone
/// may be too narrow for it.
ScaledTerm scaled_term(const Tensor& x, const Scalar& scale, const Operand& a, const Operand& b) {
  Operand operands[] = {x, borrowed(a), borrowed(b), scale};
  const std::array all = {&operands[0], &operands[1], &operands[2], &operands[3]};
  const DType dtype = result_type(std::span(all).first(3));
  if (const DType with_scale = result_type(all); with_scale != dtype && with_scale != int64) {
    fail("{}: operands of {} cannot be scaled by the {} number {}; convert them with to({})",
         called_op, dtype, scale.dtype(), to_string(scale), with_scale);
  }
  const DType wide = is_half(dtype) ? float32 : dtype;
  const Tensor factor =
      a.is_tensor() ? to(a.tensor(), wide) : full({}, a.scalar(), {wide, x.device()});
  return {to(factor * scale, wide), dtype};
}

ScaledTerm multiple(const Tensor& x, const Operand& other, const Scalar& alpha) {
  return scaled_term(x, alpha, other, other);
}

ScaledTerm scaled_product(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  auto [values, dtype] = scaled_term(x, value, a, b);
  const DType wide = values.dtype();
  return {std::move(values) * to(b, wide), dtype};
}

ScaledTerm scaled_quotient(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  auto [values, dtype] = scaled_term(x, value, a, b);
  if (!is_differentiable(dtype)) {
    fail("{}: the operands are {}; convert them with to(float32)", called_op, dtype);
  }
  const DType wide = values.dtype();
  return {std::move(values) / to(b, wide), dtype};
}

Tensor plus(const Tensor& x, ScaledTerm term) { return to(x + std::move(term.values), term.dtype); }

}  // namespace

Tensor add(const Tensor& x, const Operand& other, const Scalar& alpha) {
  const CalledOp called("add");
  return plus(x, multiple(x, other, alpha));
}
Tensor add_(const Tensor& x, const Operand& other, const Scalar& alpha) {
  const CalledOp called("add_");
  return add_(x, multiple(x, other, alpha).values);
}

Tensor sub(const Tensor& x, const Operand& other, const Scalar& alpha) {
  const CalledOp called("sub");
  auto [values, dtype] = multiple(x, other, alpha);
  return to(x - std::move(values), dtype);
}
Tensor sub_(const Tensor& x, const Operand& other, const Scalar& alpha) {
  const CalledOp called("sub_");
  return sub_(x, multiple(x, other, alpha).values);
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  const CalledOp called("addcmul");
  return plus(x, scaled_product(x, a, b, value));
}
Tensor addcmul_(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  const CalledOp called("addcmul_");
  return add_(x, scaled_product(x, a, b, value).values);
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  const CalledOp called("addcdiv");
  return plus(x, scaled_quotient(x, a, b, value));
}
Tensor addcdiv_(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value) {
  const CalledOp called("addcdiv_");
  return add_(x, scaled_quotient(x, a, b, value).values);
}

Tensor Tensor::add(const Operand& other, const Scalar& alpha) const {
  return spool::add(*this, other, alpha);
}
Tensor Tensor::add_(const Operand& other, const Scalar& alpha) const {
  return spool::add_(*this, other, alpha);
}
Tensor Tensor::sub(const Operand& other, const Scalar& alpha) const {
  return spool::sub(*this, other, alpha);
}
Tensor Tensor::sub_(const Operand& other, const Scalar& alpha) const {
  return spool::sub_(*this, other, alpha);
}
Tensor Tensor::addcmul(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return spool::addcmul(*this, a, b, value);
}
Tensor Tensor::addcmul_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return spool::addcmul_(*this, a, b, value);
}
Tensor Tensor::addcdiv(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return spool::addcdiv(*this, a, b, value);
}
Tensor Tensor::addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return spool::addcdiv_(*this, a, b, value);
}

}  // namespace spool
