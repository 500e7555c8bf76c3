// Ops that copy a tensor into new memory.

#include <spool/autograd/history.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/support.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {

using namespace detail;

namespace {

/// Fills the new tensor `result` from `x`. The backward pass casts the gradient to x's dtype.
Tensor copied_into(const char* op, Tensor result, const Tensor& x) {
  launch_copy(op, result, x);
  if (is_tracked(x)) {
    auto rule = [](Step& step) { step.add_grad(0, step.take_grad()); };
    append_entry(op, {result}, {x}, {}, RuleRef(rule));
  }
  return result;
}

bool would_defer(const Tensor& x, DType dtype) {
  return x.numel() >= fusion::fewest_elements &&
         fusion::would_defer(nullptr, {x}, x.numel(), dtype);
}

Tensor result_like(const Tensor& x, DType dtype) {
  if (!would_defer(x, dtype)) return allocate_like(x, dtype);
  return allocate_lazily(shape_of(x), strides_like(impl_of(x)), dtype, x.device());
}

}  // namespace

Tensor clone(const Tensor& x) {
  const CalledOp called("clone");
  return copied_into("clone", result_like(x, x.dtype()), x);
}

Tensor contiguous(const Tensor& x) {
  const CalledOp called("contiguous");
  if (x.is_contiguous()) return x;
  constexpr const char* op = "contiguous";
  const Shape& shape = shape_of(x);
  return copied_into(op,
                     would_defer(x, x.dtype())
                         ? allocate_lazily(shape, contiguous_strides(shape), x.dtype(), x.device())
                         : allocate(op, shape, x.dtype(), x.device()),
                     x);
}

Tensor to(const Tensor& x, DType dtype) {
  const CalledOp called("to");
  return to(x, x.device(), dtype);
}

Tensor to(const Tensor& x, Device device) {
  const CalledOp called("to");
  return to(x, device, x.dtype());
}

Tensor to(const Tensor& x, Device device, DType dtype) {
  const CalledOp called("to");
  if (x.device() == device && x.dtype() == dtype) return x;
  return copied_into(
      "to", x.device() == device ? result_like(x, dtype) : empty_like(x, {dtype, device}), x);
}

Tensor detach(const Tensor& x) {
  const CalledOp called("detach");
  return x.detach();
}

Tensor Tensor::clone() const { return spool::clone(*this); }
Tensor Tensor::contiguous() const { return spool::contiguous(*this); }
Tensor Tensor::to(DType dtype) const { return spool::to(*this, dtype); }
Tensor Tensor::to(Device device) const { return spool::to(*this, device); }
Tensor Tensor::to(Device device, DType dtype) const { return spool::to(*this, device, dtype); }
Tensor Tensor::to(const TensorOptions& options) const {
  const CalledOp called("to");
  if (options.requires_grad)
    fail("to: it cannot set requires_grad; call requires_grad_() on its result");
  return to(options.device.value_or(device()), options.dtype.value_or(dtype()));
}

}  // namespace spool
