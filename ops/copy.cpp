#include <spool/autograd/history.h>
#include <spool/autograd/write.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/overwrite.h>
#include <spool/ops/support.h>

namespace spool {
namespace detail {
namespace {

/// Fills the new tensor `result` from `x`. The pass converts the gradient back.
Tensor copied_into(const char* op, Tensor result, const Tensor& x) {
  launch_copy(op, result, x);
  if (is_tracked(x)) {
    auto rule = [](Step& step) { step.give(0, step.take_grad()); };
    append_entry(op, {result}, {x}, {}, RuleRef(rule));
  }
  return result;
}

}  // namespace

void check_floating(const char* op, const Tensor& x) {
  if (x.is_floating_point()) return;
  fail("{}: needs a floating dtype, not {}; convert with to(float32)", op, x.dtype());
}

const Tensor& needed_by(const Tensor& user, const Tensor& x) {
  static const Tensor undefined;
  return user.defined() && is_tracked(user) ? x : undefined;
}

void check_out(const char* op, const Tensor& out, const Shape& shape, DType dtype) {
  if (shape_of(out) != shape) {
    fail(
        "{}: the result has shape {} and cannot be written to a target of shape {}; give a target "
        "of the result's shape, or use the out-of-place op",
        op, shape, shape_of(out));
  }
  if ((is_floating_point(dtype) && !out.is_floating_point()) ||
      (dtype != bool_ && out.dtype() == bool_)) {
    fail(
        "{}: the result is {} and cannot be written to a target of {}; convert the target with "
        "to(), or use the out-of-place op",
        op, dtype, out.dtype());
  }
}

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

  // What made the old values gets zeros, so that its leaves do get a gradient. A view's base sees
  // to that for itself.
  const Tensor old = computed_from_target || impl_of(target).base ? Tensor() : target;
  auto rule = [](Step& step) {
    Tensor grad = step.take_grad();
    if (step.wants(1)) step.give(1, zeros({}, options_of(grad)).expand(shape_of(grad)));
    step.give(0, std::move(grad));
  };
  record_write(op, target, {source, old}, {}, RuleRef(rule));
}

void assign(const char* op, const Tensor& target, const Operand& value) {
  overwrite(op, target, value, false);
}

}  // namespace detail

Tensor clone(const Tensor& x) {
  return detail::copied_into("clone", detail::allocate_like(x, x.dtype()), x);
}

Tensor contiguous(const Tensor& x) {
  if (x.is_contiguous()) return x;
  constexpr const char* op = "contiguous";
  return detail::copied_into(
      op, detail::allocate(op, detail::impl_of(x).shape, x.dtype(), x.device()), x);
}

Tensor to(const Tensor& x, DType dtype) { return to(x, x.device(), dtype); }

Tensor to(const Tensor& x, Device device) { return to(x, device, x.dtype()); }

Tensor to(const Tensor& x, Device device, DType dtype) {
  if (x.device() == device && x.dtype() == dtype) return x;
  return detail::copied_into("to", empty_like(x, {dtype, device}), x);
}

Tensor detach(const Tensor& x) { return x.detach(); }

Tensor copy_(const Tensor& target, const Tensor& source) {
  detail::assign("copy_", target, source);
  return target;
}

Tensor fill_(const Tensor& target, const Operand& value) {
  if (value.is_tensor() && value.tensor().ndim() != 0) {
    detail::fail("fill_: the value has shape {}; give a number or a 0-d tensor, or use copy_",
                 value.tensor().shape());
  }
  detail::assign("fill_", target, value);
  return target;
}

Tensor zero_(const Tensor& target) {
  detail::assign("zero_", target, 0);
  return target;
}

Tensor Tensor::clone() const { return spool::clone(*this); }
Tensor Tensor::contiguous() const { return spool::contiguous(*this); }
Tensor Tensor::to(DType dtype) const { return spool::to(*this, dtype); }
Tensor Tensor::to(Device device) const { return spool::to(*this, device); }
Tensor Tensor::to(Device device, DType dtype) const { return spool::to(*this, device, dtype); }
Tensor Tensor::copy_(const Tensor& source) const { return spool::copy_(*this, source); }
Tensor Tensor::fill_(const Operand& value) const { return spool::fill_(*this, value); }
Tensor Tensor::zero_() const { return spool::zero_(*this); }

}  // namespace spool
