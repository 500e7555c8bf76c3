#pragma once

// Gradients that reach only a part of a tensor, at a cost in proportion to that part.

#include <spool/autograd/record.h>
#include <spool/tensor/layout.h>

#include <optional>

namespace spool::detail {

/// `inner` is a window of a tensor that has the shape of `outer` and these `strides`. This is where
/// those elements lie when that tensor is `outer`, if they form a window there.
std::optional<Window> window_through(const Window& outer, const Shape& strides,
                                     const Window& inner);

/// What the rules of views have in common. It lets a pass take the gradient of a part of a view
/// straight to the view's source, and make none for the view itself.
struct ViewRule {
  /// The strides of the gradient of the source, which has this shape.
  virtual Shape gradient_strides(const Shape& source) const = 0;
  /// Where the view, of this `shape`, lies when its source lies at `source`, if it is a window
  /// there.
  virtual std::optional<Window> window_in(const Window& source, const Shape& shape) const = 0;

 protected:
  ~ViewRule() = default;
};

/// The rule of a view that is the `window` of a tensor with its input's shape and these `strides`.
struct WindowRule final : ViewRule {
  WindowRule(const Shape& strides, const Window& window) : strides(strides), window(window) {}

  void operator()(Step& step) const {
    step.add_grad_to_window(0, strides, window, step.take_grad());
  }
  Shape gradient_strides(const Shape&) const override { return strides; }
  std::optional<Window> window_in(const Window& source, const Shape&) const override {
    return window_through(source, strides, window);
  }

  Shape strides;
  Window window;
};

/// The shape of an `input` that needs a gradient.
const Shape& input_shape(const Step& step, size_t input);

/// The gradient accumulated so far for an `input` that needs one, for a rule to add to in place.
/// The rule must release it before it passes on any gradient. It may be float32 for a half, and for
/// an input made by `expand` or `unfold` it may be a view whose elements share memory.
Tensor gradient_so_far(Step& step, size_t input);

/// The same, but only if it exists and is not shared, the input is not a half and create_graph is
/// off, so that a kernel may add to it unrecorded. Otherwise null.
const Tensor* private_gradient_so_far(Step& step, size_t input);

/// The elements of a tensor as a `window` of `whole`, whose gradient has these `strides`.
struct Placement {
  Tensor whole;
  Shape strides;
  Window window;
};

/// Places a view in its base, and any other tensor in itself.
Placement placement_of(const Tensor& x);

}  // namespace spool::detail
