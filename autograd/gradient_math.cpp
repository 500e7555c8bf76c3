#include <spool/autograd/gradient_math.h>
#include <spool/autograd/history.h>
#include <spool/backends/launch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

namespace spool::detail {
namespace {

constexpr const char* backward_op = "backward";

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

/// The axis along which to take an overlapping window apart in the fewest pieces.
int64_t axis_to_split(const Window& window) {
  int64_t best = -1;
  bool best_suffices = false;
  for (int64_t axis = 0; axis < window.shape.size(); ++axis) {
    if (window.shape[axis] == 1) continue;
    Shape piece = window.shape;
    piece[axis] = 1;
    const bool suffices = !overlaps_itself(piece, window.strides);
    if (best < 0 || suffices > best_suffices ||
        (suffices == best_suffices && window.shape[axis] < window.shape[best])) {
      best = axis;
      best_suffices = suffices;
    }
  }
  return best;
}

void add_in_pieces(const Tensor& total, const Window& window, const Tensor& grad) {
  if (!overlaps_itself(window.shape, window.strides)) {
    view_window(total, window).add_(grad);
    return;
  }
  const int64_t axis = axis_to_split(window);
  Window piece = window;
  piece.shape[axis] = 1;
  if (window.strides[axis] == 0) return add_in_pieces(total, piece, grad.sum(axis, true));
  for (int64_t i = 0; i < window.shape[axis]; ++i, piece.offset += window.strides[axis]) {
    add_in_pieces(total, piece, grad.narrow(axis, i, 1));
  }
}

}  // namespace

Tensor constant_gradient(const Output& output, double value) {
  Tensor grad = allocate(backward_op, output.shape, output.dtype, output.device);
  launch_fill(backward_op, grad, value);
  return grad;
}

Tensor fit_gradient(const char* op, Tensor grad, const Output& output) {
  if (impl_of(grad).shape != output.shape) grad = sum_to(op, grad, output.shape);
  if (grad.dtype() == output.dtype && grad.device() == output.device) return grad;
  return grad.to(output.device, output.dtype);
}

void add_gradient(Tensor& total, Tensor grad) {
  if (!total.defined()) {
    total = std::move(grad);
  } else if (!grad_enabled && is_sole_owner(total)) {
    total += grad;
  } else {
    total = std::move(grad).add(total);
  }
}

Tensor owned_with_strides(Tensor grad, const Shape& strides) {
  const TensorImpl& impl = impl_of(grad);
  const bool keeps_no_history = !grad_enabled && current(grad).entry;
  if (is_sole_owner(grad) && same_strides(impl.shape, impl.strides, strides) && !keeps_no_history) {
    unlink_view(grad);
    return grad;
  }
  return allocate_strided(backward_op, impl.shape, strides, impl.dtype, impl.device).copy_(grad);
}

void own_total(Tensor& total, const Output& output, const Shape& strides) {
  if (total.defined()) {
    total = owned_with_strides(std::move(total), strides);
  } else {
    total = allocate_strided(backward_op, output.shape, strides, output.dtype, output.device);
    launch_fill(backward_op, total, 0);
  }
}

void add_to_window(Tensor& total, const Output& output, const Shape& strides, const Window& window,
                   const Tensor& grad) {
  // A window that is the whole tensor, its axes reordered at most, needs no copy.
  if (!total.defined() && !grad_enabled && window.offset == 0 &&
      grad.numel() == checked_numel(backward_op, output.shape) && is_dense(impl_of(grad)) &&
      same_strides(window.shape, window.strides, impl_of(grad).strides)) {
    total = alias(grad, {output.shape, strides});
    return;
  }
  own_total(total, output, strides);
  if (grad.numel() != 0) add_in_pieces(total, window, grad);
}

std::optional<Window> window_through(const Window& outer, const Shape& strides,
                                     const Window& inner) {
  const Shape& sizes = outer.shape;
  if (checked_numel(backward_op, inner.shape) == 0 || overlaps_itself(sizes, outer.strides)) {
    return std::nullopt;
  }
  if (same_strides(sizes, strides, outer.strides)) {
    return Window{inner.shape, inner.strides, outer.offset + inner.offset};
  }
  if (!same_strides(sizes, strides, dense_strides_like(sizes, strides))) return std::nullopt;

  Window result{inner.shape, Shape::filled(inner.shape.size(), 0), outer.offset};
  for (int64_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const auto position = [&](int64_t offset) { return offset / strides[axis] % sizes[axis]; };
    const int64_t start = position(inner.offset);
    Shape steps = Shape::filled(inner.shape.size(), 0);
    for (int64_t k = 0; k < steps.size(); ++k) {
      if (inner.shape[k] > 1) steps[k] = position(inner.offset + inner.strides[k]) - start;
      result.strides[k] += steps[k] * outer.strides[axis];
    }
    // A window that runs on from one row into the next, as after a reshape, has no even strides.
    const Reach reach = reach_of(inner.shape, steps);
    if (start + reach.lowest < 0 || start + reach.highest >= sizes[axis]) return std::nullopt;
    result.offset += start * outer.strides[axis];
  }
  return result;
}

Tensor cut_window(const Tensor& grad, const Window& window) {
  const Tensor part = view_window(grad, window);
  Tensor copy = part.clone();
  part.zero_();
  return copy;
}

void deposit(GradSlot& slot, Tensor grad) {
  const std::lock_guard lock(slot.mutex);
  if (!slot.is_wanted) return;
  if (!slot.grad.defined()) {
    slot.grad = owned_with_strides(std::move(grad), slot.strides);
  } else if (grad_enabled || slot.grad.requires_grad() || !is_dense(impl_of(slot.grad))) {
    slot.grad = slot.grad.add(grad);
  } else {
    slot.grad += grad;
  }
}

}  // namespace spool::detail
