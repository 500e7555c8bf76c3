#pragma once

// Gradients that reach only a part of a tensor, at a cost in proportion to that part.

#include <spool/autograd/record.h>
#include <spool/tensor/layout.h>

namespace spool::detail {

/// The rule of a view that is the `window` of a tensor with its input's shape and these `strides`.
/// A pass knows it by its type, and can so take a window of a window straight to the source.
struct WindowRule {
  Shape strides;
  Window window;

  void operator()(Step& step) const { step.give_part(0, strides, window, step.take_grad()); }
};

/// The gradient gathered so far for a wanted `input`, for a rule to add to in place. The rule must
/// let go of it before it gives anything.
Tensor gradient_so_far(Step& step, size_t input);

/// The same, but only if there is one that nothing else can see and no graph is being made, so that
/// a kernel may add to it unrecorded. Otherwise null.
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
