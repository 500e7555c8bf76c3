#pragma once

// The tensor math that a backward pass does for itself. It is recorded under create_graph.

#include <spool/autograd/entry.h>
#include <spool/tensor/layout.h>

namespace spool::detail {

inline constexpr const char* backward_op = "backward";

/// A gradient for `output` with every element `value`.
Tensor constant_gradient(const Output& output, double value);
inline bool fits(const Tensor& grad, const Output& output) {
  const TensorImpl& impl = impl_of(grad);
  return impl.shape == output.shape && impl.dtype == output.dtype && impl.device == output.device;
}
/// `grad` summed over broadcast axes and converted, to fit `output`. `op` is the op whose rule
/// computed it. For a half it stays in float32 or float64: see Note [Sums of half gradients].
Tensor fit_gradient(const char* op, Tensor grad, const Output& output);
inline Tensor rounded(Tensor grad, DType dtype) {
  if (grad.dtype() == dtype) return grad;
  return grad.to(dtype);
}
/// `total` may be undefined.
void add_gradient(Tensor& total, Tensor grad);
/// `grad` itself if it is the sole owner of its memory and it has these strides, and otherwise such
/// a copy.
Tensor owned_with_strides(Tensor grad, const Shape& strides);
/// Returns a copy of a window of `grad`, and zeroes it there.
Tensor extract_window(const Tensor& grad, const Window& window);
/// Adds to a tensor's `grad()`. `grad` may be of a wider dtype, and the sum is rounded once.
void accumulate_grad(GradSlot& slot, Tensor grad);

}  // namespace spool::detail
