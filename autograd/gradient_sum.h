#pragma once

// Note [Sums of half gradients]
// The gradients that reach a float16 or bfloat16 tensor are summed in float32, and rounded once,
// when a rule, a hook or `grad()` takes the sum. Views and writes only move a gradient, so it
// passes through their entries unrounded. One contribution is never widened, and neither are two
// whole ones, as at a residual connection, since a single addition rounds once already.

#include <spool/autograd/gradient_math.h>
#include <spool/tensor/dispatch.h>

#include <utility>

namespace spool::detail {

/// The gradient that a pass has accumulated so far for `output`, which is the same in every call.
class GradientSum {
 public:
  /// `grad` has been through `fit_gradient`.
  void add(const Output& output, Tensor&& grad) {
    if (!total_.defined()) {
      total_ = std::move(grad);
    } else if (is_half(output.dtype)) {
      add_to_half(std::move(grad));
    } else {
      add_gradient(total_, std::move(grad));
    }
  }
  /// Adds to a `window` of the sum, which is then laid out with `strides`.
  void add_to_window(const Output& output, const Shape& strides, const Window& window,
                     const Tensor& grad);
  /// The sum with these `strides`, for one more contribution to be added in place.
  const Tensor& writable(const Output& output, const Shape& strides);

  /// Undefined before the first contribution. For a half it may lack the second.
  const Tensor& so_far() const { return total_; }

  /// These two empty the sum. The first gives a half's in float32, unless that gains nothing.
  Tensor take_unrounded() {
    if (second_.defined()) widen();
    return std::move(total_);
  }
  Tensor take_rounded(const Output& output) {
    if (second_.defined()) add_gradient(total_, std::move(second_));
    return rounded(std::move(total_), output.dtype);
  }

 private:
  void add_to_half(Tensor grad);
  void widen();
  /// `dtype` is that of the zeros that the sum starts from, if it is empty.
  void own(const Output& output, const Shape& strides, DType dtype);

  Tensor total_;
  /// A half contribution that waits to be added to a half `total_`.
  Tensor second_;
};

}  // namespace spool::detail
