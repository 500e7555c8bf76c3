#include <spool/autograd/complex_views.h>
#include <spool/autograd/gradient_math.h>
#include <spool/autograd/gradient_sum.h>
#include <spool/autograd/history.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/make.h>

namespace spool::detail {
namespace {

/// The axis along which to split an overlapping window into the fewest pieces.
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

void GradientSum::add_to_window(const Output& output, const Shape& strides, const Window& window,
                                const Tensor& grad) {
  if (is_complex(output.dtype) && !grad.is_complex()) {
    // The window lies in the real view: see Note [Complex gradients].
    own(output, strides, output.dtype);
    if (grad.numel() != 0) add_in_pieces(as_real(total_), window, grad);
    return;
  }
  // A window that is the whole tensor, its axes reordered at most, needs no copy.
  if (!total_.defined() && !grad_enabled && window.offset == 0 &&
      grad.numel() == checked_numel(backward_op, output.shape) && is_dense(impl_of(grad)) &&
      same_strides(window.shape, window.strides, impl_of(grad).strides)) {
    total_ = alias(grad, {output.shape, strides});
    return;
  }
  const bool overlaps = overlaps_itself(window.shape, window.strides);
  DType dtype = output.dtype;
  if (is_half(dtype) && (!is_half(grad.dtype()) || overlaps)) dtype = float32;
  if (!total_.defined() && !grad_enabled && !overlaps) {
    // The first contribution is copied, and needs zeros only if it leaves something out.
    total_ = allocate_strided(backward_op, output.shape, strides, dtype, output.device);
    if (grad.numel() != total_.numel()) launch_fill(backward_op, total_, 0);
    if (grad.numel() != 0) launch_copy(backward_op, alias(total_, window), grad);
    return;
  }
  own(output, strides, dtype);
  if (grad.numel() != 0) add_in_pieces(total_, window, grad);
}

const Tensor& GradientSum::writable(const Output& output, const Shape& strides) {
  own(output, strides, output.dtype);
  return total_;
}

void GradientSum::add_to_half(Tensor grad) {
  if (!second_.defined() && is_half(total_.dtype()) && is_half(grad.dtype())) {
    second_ = std::move(grad);
    return;
  }
  widen();
  add_gradient(total_, std::move(grad));
}

void GradientSum::widen() {
  if (is_half(total_.dtype())) total_ = total_.to(float32);
  if (second_.defined()) add_gradient(total_, std::move(second_));
}

void GradientSum::own(const Output& output, const Shape& strides, DType dtype) {
  if (total_.defined()) {
    if (is_half(output.dtype)) widen();
    total_ = owned_with_strides(std::move(total_), strides);
  } else {
    total_ = allocate_strided(backward_op, output.shape, strides, dtype, output.device);
    launch_fill(backward_op, total_, 0);
  }
}

}  // namespace spool::detail
