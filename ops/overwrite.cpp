// Writes that replace all the values of an existing tensor.

#include <spool/autograd/write.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/overwrite.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace detail {

Tensor write_out(const char* op, const Tensor& out, const Tensor& result) {
  check_out(op, out, shape_of(result), result.dtype());
  if (out.device() != result.device()) {
    fail("{}: the operands are on {} and {}; move one with to(device)", op, out.device(),
         result.device());
  }
  assign(op, out, result);
  return out;
}

void overwrite(const char* op, const Tensor& target, const Operand& value,
               bool computed_from_target) {
  const Tensor& source = value.tensor();
  if (source.defined() && !broadcasts_to(shape_of(source), shape_of(target))) {
    fail("{}: a value of shape {} does not broadcast to the target's shape {}; reshape it to fit",
         op, shape_of(source), shape_of(target));
  }
  const bool is_recorded = begin_write(op, target, {source});
  if (source.defined()) {
    launch_copy(op, target, source);
  } else {
    launch_fill(op, target, value.scalar());
  }
  if (!is_recorded) return;

  // The old values get a zero gradient, so that the leaves behind them still get a defined one. For
  // a view, the entry recorded on its base does that.
  const Tensor old = computed_from_target || impl_of(target).base ? Tensor() : target;
  auto rule = [](Step& step) {
    Tensor grad = step.take_grad();
    if (step.needs_grad(1)) step.add_grad(1, zeros({}, grad.options()).expand(shape_of(grad)));
    step.add_grad(0, std::move(grad));
  };
  record_write(op, target, {source, old}, {}, RuleRef(rule));
}

void assign(const char* op, const Tensor& target, const Operand& value) {
  overwrite(op, target, value, false);
}

}  // namespace detail

Tensor copy_(const Tensor& target, const Tensor& source) {
  const detail::CalledOp called("copy_");
  detail::assign("copy_", target, source);
  return target;
}

Tensor fill_(const Tensor& target, const Operand& value) {
  const detail::CalledOp called("fill_");
  if (value.is_tensor() && value.tensor().ndim() != 0) {
    detail::fail("fill_: the value has shape {}; give a number or a 0-d tensor, or use copy_",
                 value.tensor().shape());
  }
  detail::assign("fill_", target, value);
  return target;
}

Tensor zero_(const Tensor& target) {
  const detail::CalledOp called("zero_");
  detail::assign("zero_", target, 0);
  return target;
}

Tensor Tensor::copy_(const Tensor& source) const { return spool::copy_(*this, source); }
Tensor Tensor::fill_(const Operand& value) const { return spool::fill_(*this, value); }
Tensor Tensor::zero_() const { return spool::zero_(*this); }

}  // namespace spool
