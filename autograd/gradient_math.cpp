#include <spool/autograd/gradient_math.h>
#include <spool/autograd/history.h>
#include <spool/backends/kernels/complex.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

namespace spool::detail {
namespace {

Tensor sum_to(const char* op, const Tensor& grad, const Shape& shape) {
  const Shape& given = impl_of(grad).shape;
  if (!broadcasts_to(shape, given)) {
    fail("backward: {} gave a gradient of shape {} for a tensor of shape {}; give that shape", op,
         given, shape);
  }
  const int64_t leading = given.size() - shape.size();
  Dims axes;
  for (int64_t axis = 0; axis < given.size(); ++axis) {
    if (axis < leading || shape[axis - leading] != given[axis]) axes.push_back(axis);
  }
  Tensor total = grad.sum(axes, leading == 0);
  return impl_of(total).shape == shape ? total : total.reshape(shape);
}

/// An unrecorded `total += grad`, without the checks, which two gradients of one tensor always
/// pass.
void add_in_place(const Tensor& total, const Tensor& grad) {
  const DType compute = compute_type(promote_types(total.dtype(), grad.dtype()));
  const kernel::Map add{formula::id<formula::Add>, compute};
  if (is_complex(compute)) return launch("add", kernel::ComplexMap{add}, {total}, {total, grad});
  launch("add", add, {total}, {total, grad});
}

/// Like `is_sole_owner`, but the elements may have gaps between them, as those of a base may.
bool is_unshared(const Tensor& grad) {
  const TensorImpl& impl = impl_of(grad);
  if (impl.base) return is_sole_owner(grad);
  return impl.owners() == 1 && !impl.grad_owner && !impl.storage->is_borrowed() &&
         impl.storage->owners() == 1;
}

}  // namespace

Tensor constant_gradient(const Output& output, double value) {
  Tensor grad = allocate(backward_op, output.shape, output.dtype, output.device);
  launch_fill(backward_op, grad, value);
  return grad;
}

Tensor fit_gradient(const char* op, Tensor grad, const Output& output) {
  if (grad.is_complex() && !is_complex(output.dtype)) grad = grad.real();
  if (impl_of(grad).shape != output.shape) grad = sum_to(op, grad, output.shape);
  if (grad.dtype() == output.dtype && grad.device() == output.device) return grad;
  const bool is_wider = is_half(output.dtype) && grad.is_floating_point() && !is_half(grad.dtype());
  return grad.to(output.device, is_wider ? grad.dtype() : output.dtype);
}

void add_gradient(Tensor& total, Tensor grad) {
  if (!total.defined()) {
    total = std::move(grad);
  } else if (!grad_enabled && is_sole_owner(total)) {
    add_in_place(total, grad);
  } else {
    total = std::move(grad).add(total);
  }
}

Tensor owned_with_strides(Tensor grad, const Shape& strides) {
  const TensorImpl& impl = impl_of(grad);
  const bool must_drop_history = !grad_enabled && current(grad).entry;
  if (is_unshared(grad) && same_strides(impl.shape, impl.strides, strides) && !must_drop_history) {
    unlink_view(grad);
    return grad;
  }
  return allocate_strided(backward_op, impl.shape, strides, impl.dtype, impl.device).copy_(grad);
}

Tensor extract_window(const Tensor& grad, const Window& window) {
  const Tensor part = view_window(grad, window);
  Tensor copy = part.clone();
  part.zero_();
  return copy;
}

void accumulate_grad(GradSlot& slot, Tensor grad) {
  const detail::CalledOp called("backward");
  const std::lock_guard lock(slot.mutex);
  if (!slot.requires_grad) return;
  if (!slot.grad.defined()) {
    slot.grad = owned_with_strides(rounded(std::move(grad), slot.dtype), slot.strides);
  } else if (grad_enabled || slot.grad.requires_grad() || !is_dense(impl_of(slot.grad))) {
    slot.grad = rounded(slot.grad.add(grad), slot.dtype);
  } else {
    add_in_place(slot.grad, grad);
  }
}

}  // namespace spool::detail
